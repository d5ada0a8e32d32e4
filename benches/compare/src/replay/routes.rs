//! As much of the Kubernetes API as it takes to list and watch Pods.

use std::convert::Infallible;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::stream;
use http::{StatusCode, header};
use serde::Deserialize;
use serde_json::json;

use super::Pods;
use super::history::{PodId, PodState};

const EXPIRED: &str = r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","message":"too old resource version","reason":"Expired","code":410}}
"#;

pub(super) fn all(pods: Pods) -> Router {
    let resources = json!({"kind": "APIResourceList", "groupVersion": "v1", "resources": [
        {"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": true, "verbs": ["get", "list", "watch"]},
    ]});
    Router::new()
        .route("/api", get(Json(json!({"kind": "APIVersions", "versions": ["v1"]}))))
        .route("/apis", get(Json(json!({"kind": "APIGroupList", "groups": []}))))
        .route("/api/v1", get(Json(resources)))
        .route("/api/v1/pods", get(collection))
        .route("/api/v1/namespaces/{namespace}/pods/{name}", get(original))
        .with_state(pods)
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Options {
    watch: bool,
    send_initial_events: bool,
    resource_version: String,
    limit: Option<usize>,
    r#continue: String,
}

async fn collection(State(pods): State<Pods>, Query(options): Query<Options>) -> Response {
    match options {
        // client-go then falls back to a list, as it does with the real control plane.
        Options { send_initial_events: true, .. } => StatusCode::BAD_REQUEST.into_response(),
        Options { watch: true, .. } => {
            json(watch(pods, options.resource_version.parse().unwrap_or_default()))
        }
        _ => json(page(&pods, &options).into()),
    }
}

/// Only the recorded Pods can be got by name, not their copies.
async fn original(
    State(pods): State<Pods>,
    Path((_, name)): Path<(String, String)>,
) -> Result<Response, StatusCode> {
    let index = pods.recording.iter().position(|pod| pod.name == name).ok_or(StatusCode::NOT_FOUND)?;
    let id = PodId { rollout: 0, index };
    let state = *pods.history.borrow().pods.get(&id).ok_or(StatusCode::NOT_FOUND)?;
    Ok(json(pods.render_with_kind(id, state).into()))
}

/// Nothing changes while a client lists, so a position is enough of a `continue` token.
fn page(pods: &Pods, options: &Options) -> Vec<u8> {
    let history = pods.history.borrow();
    let first = options.r#continue.parse().unwrap_or(0);
    let limit = options.limit.unwrap_or(history.pods.len());
    let mut metadata = json!({"resourceVersion": history.version().to_string()});
    if first + limit < history.pods.len() {
        metadata["continue"] = json!((first + limit).to_string());
    }
    let items: Vec<_> =
        history.pods.iter().skip(first).take(limit).map(|(&id, &state)| pods.render(id, state)).collect();
    let head = format!(r#"{{"kind":"PodList","apiVersion":"v1","metadata":{metadata},"items":["#);
    [head.as_bytes(), &items.join(&b','), b"]}"].concat()
}

fn watch(pods: Pods, from: u64) -> Body {
    let lines = stream::unfold((pods, Some(from)), |(pods, seen)| async move {
        let seen = seen?;
        let event = pods
            .history
            .subscribe()
            .wait_for(|history| history.version() > seen)
            .await
            .ok()?
            .event_after(seen);
        let line = match event {
            Some(event) => {
                let head = format!(r#"{{"type":"{}","object":"#, event.kind);
                [head.as_bytes(), &pods.render_with_kind(event.id, event.state), b"}\n"].concat()
            }
            None => EXPIRED.into(),
        };
        Some((Ok::<_, Infallible>(line), (pods, event.map(|event| event.state.version))))
    });
    Body::from_stream(lines)
}

fn json(body: Body) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

impl Pods {
    fn render(&self, id: PodId, state: PodState) -> Vec<u8> {
        self.recording[id.index].render(id.rollout, state.version, state.restarts)
    }

    /// A list's items have no kind; a Pod on its own has.
    fn render_with_kind(&self, id: PodId, state: PodState) -> Vec<u8> {
        [br#"{"kind":"Pod","apiVersion":"v1","#, &self.render(id, state)[1..]].concat()
    }
}
