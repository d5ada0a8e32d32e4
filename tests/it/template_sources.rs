//! Fetching a template's sources.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::support::*;

/// Serves a template that copies its sources to the status of the App `shop`.
async fn serve(cluster: &Cluster, sources: Value) -> Server {
    let config = controllers([json!({"template": {"sources": sources, "status": {"got": "${sources}"}}})]);
    cluster.apply_app("shop", json!({"path": "a/b?c"})).await;
    Server::start(cluster, &config).await
}

async fn got(server: &Server, cluster: &Cluster) -> Value {
    server.run_succeeds(cluster, "shop").await;
    cluster.json::<App>("shop").await["status"]["got"].take()
}

async fn listen(routes: axum::Router) -> (String, AbortOnDropHandle<std::io::Result<()>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (url, AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())))
}

#[tokio::test]
async fn json_yaml_and_text_are_read_as_they_are_served() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set("/a%2Fb%3Fc", 200, "application/vnd.flags+json; charset=utf-8", "\u{feff}{\"n\": 1}");
    source.set("/values.yml", 200, "text/plain", "---\r\ncountry: no # Norway\r\n");
    source.set("/version", 200, "text/plain", "1.20");
    source.set("/forced", 200, "application/json", "[1]");
    let url = |path: &str| format!("{}/{path}", source.url);
    let sources = json!({
        "json": {"url": url("${object.spec.path}")},
        "yaml": {"url": url("values.yml")},
        "text": {"url": url("version")},
        "forced": {"url": url("forced"), "format": "text"},
        "absent": {"url": url("absent"), "optional": true},
    });
    let server = serve(&cluster, sources).await;
    let wanted = json!({"json": {"n": 1}, "yaml": {"country": "no"}, "text": "1.20", "forced": "[1]"});
    assert_eq!(got(&server, &cluster).await, wanted);
}

#[tokio::test]
async fn a_failed_source_changes_nothing_and_is_reported_once() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"n": 1}));
    let server =
        serve(&cluster, json!({"flags": {"url": source.url, "maxSize": "1Ki", "timeout": "5s"}})).await;
    let before = got(&server, &cluster).await;

    source.set("*", 500, "text/plain", "down");
    for _ in 0..3 {
        assert_has(server.run_fails(&cluster, "shop").await, "the answer was 500");
    }
    let events = cluster.api::<Event>().list(&Default::default()).await.unwrap().items;
    assert_eq!(
        events.iter().map(|event| event.reason.as_deref().unwrap()).collect::<Vec<_>>(),
        ["SourceFailed"]
    );
    let status = cluster.json::<App>("shop").await["status"].take();
    assert_eq!((&status["got"], &status["conditions"][0]["status"]), (&before, &json!("False")));

    source.set("*", 200, "application/json", "{\"n\":");
    assert_has(server.run_fails(&cluster, "shop").await, "is not JSON");
    source.set("*", 200, "text/plain", "x".repeat(1025));
    assert_has(server.run_fails(&cluster, "shop").await, "larger than 1024 bytes");
    source.hold();
    assert_has(server.run_fails(&cluster, "shop").await, "timed out after 5s");
}

#[tokio::test]
async fn a_secret_header_is_read_afresh_for_each_request() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({}));
    let file = cluster.write("token", "first\n");
    let flags = json!({"url": source.url, "bearerTokenFile": file, "headerFiles": {"X-Key": file}, "headers": {"Accept": "a/b"}});
    let server = serve(&cluster, json!({"flags": flags})).await;
    got(&server, &cluster).await;
    cluster.write("token", "second\n");
    got(&server, &cluster).await;
    let sent = source.requests().pop().unwrap().headers;
    assert_eq!([&sent["authorization"], &sent["x-key"], &sent["accept"]], ["Bearer second", "second", "a/b"]);
}

#[tokio::test]
async fn an_unchanged_source_is_not_sent_again() {
    let (cluster, version, sent) =
        (Cluster::shared().await, Arc::new(Mutex::new(1)), Arc::new(Mutex::new(0)));
    let (current, bodies) = (version.clone(), sent.clone());
    let answer = async move |headers: HeaderMap| {
        let version = *current.lock();
        let etag = format!("\"{version}\"");
        if headers.get("if-none-match").is_some_and(|known| *known == etag) {
            return StatusCode::NOT_MODIFIED.into_response();
        }
        *bodies.lock() += 1;
        ([("etag", etag)], axum::Json(version)).into_response()
    };
    let (url, _serving) = listen(axum::Router::new().route("/", get(answer))).await;
    let server = serve(&cluster, json!({"version": {"url": url}})).await;
    for wanted in [1, 1, 1, 2, 2] {
        *version.lock() = wanted;
        assert_eq!(got(&server, &cluster).await["version"], wanted);
    }
    assert_eq!(*sent.lock(), 2);
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_its_origin() {
    let (cluster, elsewhere) = (Cluster::shared().await, Source::start().await);
    let target = Arc::new(Mutex::new("/moved".to_owned()));
    let location = target.clone();
    let routes = axum::Router::new()
        .route("/", get(async move || Redirect::temporary(&location.lock())))
        .route("/moved", get(async || "here"));
    let (url, _serving) = listen(routes).await;
    let server = serve(&cluster, json!({"flags": {"url": url}})).await;
    assert_eq!(got(&server, &cluster).await["flags"], "here");

    *target.lock() = elsewhere.url.clone();
    assert_has(server.run_fails(&cluster, "shop").await, "redirects to another host");
    assert_eq!(elsewhere.count(), 0);
    *target.lock() = "/".to_owned();
    assert_has(server.run_fails(&cluster, "shop").await, "too many redirects");
}

#[tokio::test]
async fn a_run_that_outlasts_the_controllers_timeout_says_so_on_its_parent() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.hold();
    let template = json!({"sources": {"slow": {"url": source.url}}, "status": {"value": "${sources.slow}"}});
    let _server =
        Server::start(&cluster, &controllers([json!({"timeout": "200ms", "template": template})])).await;
    cluster.apply_app("shop", json!({})).await;

    let event = eventually_some("an Event", async || {
        cluster.api::<Event>().list(&Default::default()).await.unwrap().items.pop()
    });
    assert_eq!(event.await.message.unwrap(), "the run timed out after 200ms");
    assert_eq!(cluster.json::<App>("shop").await["status"]["conditions"][0]["reason"], "TimedOut");
}
