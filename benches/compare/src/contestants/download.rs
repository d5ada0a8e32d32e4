//! The least that filling a cache can cost: page through the Pods with kube's client and keep nothing.

use anyhow::{Result, ensure};
use axum::Router;
use http::Request;
use http_body_util::BodyExt;
use kube::Client;

/// A page's metadata comes before its items, well within this many bytes.
const HEAD: usize = 1024;

pub async fn run(client: Client) -> Result<()> {
    let mut token = Some(String::new());
    while let Some(from) = token {
        let request =
            Request::get(format!("/api/v1/pods?limit=500&continue={from}")).body(Vec::new().into())?;
        let response = client.send(request).await?;
        ensure!(response.status().is_success(), "listing Pods: {}", response.status());
        let (mut body, mut head) = (response.into_body(), Vec::new());
        while let Some(frame) = body.frame().await {
            head.extend(frame?.data_ref().into_iter().flatten().take(HEAD - head.len()));
        }
        token = continue_token(&String::from_utf8_lossy(&head));
    }
    super::serve(Router::new()).await
}

fn continue_token(head: &str) -> Option<String> {
    let (token, _) = head.split_once(r#""continue":""#)?.1.split_once('"')?;
    Some(token.to_owned())
}
