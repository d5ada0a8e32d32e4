//! One undecodable object fails alone.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;

use doorbell::{Action, Doorbell, Scope};
use kube::ResourceExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tower::ServiceExt;

use crate::support::{App, Cluster, Runs, Server, eventually_eq};

fn named_in(bookmark: &Value) -> Vec<String> {
    let objects = bookmark["undecodable"].as_array().unwrap();
    objects.iter().map(|object| object["name"].as_str().unwrap().to_owned()).collect()
}

/// As text, since kube's client could not read the answer.
async fn create_deep_app(cluster: &Cluster, name: &str) {
    let spec = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
    let app = format!(
        r#"{{"apiVersion":"example.com/v1","kind":"App","metadata":{{"name":"{name}"}},"spec":{spec}}}"#
    );
    let request = http::Request::post(cluster.apps_path()).header("content-type", "application/json");
    cluster.client.request_text(request.body(app.into_bytes()).unwrap()).await.unwrap();
}

#[tokio::test]
async fn an_object_nested_200_deep_is_named_and_all_others_run() {
    let (cluster, mut runs) = (Cluster::shared().await, Runs::start().await);
    create_deep_app(&cluster, "deep-at-start").await;
    cluster.apply_apps(&["first"]).await;
    let metadata = json!({"apiVersion": "example.com/v1", "kind": "App", "namespaces": ["$NAMESPACE"], "metadataOnly": true});
    let config = json!({"controllers": [runs.controller()], "caches": [metadata]}).to_string();
    let start = async || Server::builder(&cluster, &config).state_dir(&cluster.path("state")).start().await;
    let server = start().await;
    let apps = server.cache("apps");
    runs.expect(&server, &["first"]).await;
    assert_eq!(named_in(&apps.bookmark().await), ["deep-at-start"]);

    create_deep_app(&cluster, "deep-later").await;
    cluster.apply_apps(&["second"]).await;
    runs.expect(&server, &["second"]).await;
    assert_eq!(named_in(&apps.bookmark().await), ["deep-at-start", "deep-later"]);
    assert_eq!((apps.metric("undecodable_objects").await, apps.count("lists").await), (2.0, 1));
    let trigger = server.post(&format!("/v1/reconcile/apps/{}/deep-later?wait=60s", cluster.namespace)).await;
    assert!(trigger.status == 424 && trigger.text.contains("levels deep"), "{trigger:?}");
    apps.equals(&cluster, &[cluster.apps_path()]).await;
    server.cache("apps.example.com-metadata").equals(&cluster, &[cluster.apps_path()]).await;

    server.terminate().await;
    let server = start().await;
    let apps = server.cache("apps");
    runs.expect(&server, &["first", "second"]).await;
    assert_eq!(apps.count("lists").await, 0, "a checkpoint holds them too");
    cluster.delete::<App>("deep-at-start").await;
    apps.equals(&cluster, &[cluster.apps_path()]).await;
    assert_eq!(named_in(&apps.bookmark().await), ["deep-later"]);
}

mod typed {
    use super::*;

    #[derive(Debug, Clone, Serialize, Deserialize, kube::CustomResource, schemars::JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "App", namespaced)]
    pub struct Spec {
        pub replicas: u32,
    }
}

#[tokio::test]
async fn an_object_that_does_not_fit_its_type_is_named_and_all_others_run() {
    let cluster = Cluster::shared().await;
    cluster.apply_app("odd-at-start", json!({"replicas": "many"})).await;
    cluster.apply_app("first", json!({"replicas": 1})).await;
    let (bell, ran) = (Doorbell::new(cluster.client.clone()), Arc::new(Mutex::new(BTreeSet::new())));
    let note = async |app: Arc<typed::App>, ran: Arc<Mutex<BTreeSet<String>>>| {
        ran.lock().insert(app.name_any());
        Ok::<_, Infallible>(Action::await_change())
    };
    let apps = bell
        .controller("apps", Scope::namespace(&cluster.namespace).named("apps"))
        .run(note, ran.clone())
        .unwrap();
    bell.start();
    let bookmark = async || -> Value {
        let request = http::Request::get("/v1/caches/apps/bookmark").header("host", "localhost");
        let response = bell
            .router(doorbell::Auth::loopback())
            .oneshot(request.body(String::new()).unwrap())
            .await
            .unwrap();
        serde_json::from_slice(&axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap())
            .unwrap()
    };
    let expect = async |fit: &[&str], odd: &[&str]| {
        eventually_eq("what has run", fit, async || Vec::from_iter(ran.lock().clone())).await;
        eventually_eq("what the status names", odd, async || named_in(&bookmark().await)).await;
    };
    expect(&["first"], &["odd-at-start"]).await;

    cluster.apply_app("odd-later", json!({"replicas": -1})).await;
    cluster.apply_app("second", json!({"replicas": 2})).await;
    expect(&["first", "second"], &["odd-at-start", "odd-later"]).await;
    let status = bookmark().await;
    assert!(status["undecodable"][0]["error"].as_str().unwrap().starts_with("spec.replicas"), "{status}");
    assert_eq!((apps.store().len(), apps.store().state().len()), (4, 2));

    cluster.apply_app("odd-at-start", json!({"replicas": 3})).await;
    cluster.delete::<App>("odd-later").await;
    expect(&["first", "odd-at-start", "second"], &[]).await;
    let stamp = |app: &typed::App| (app.name_any(), app.resource_version(), app.spec.replicas);
    let fresh = cluster.api::<typed::App>().list(&Default::default()).await.unwrap();
    assert!(apps.store().state().iter().map(|app| stamp(app)).eq(fresh.iter().map(stamp)));
    assert_eq!((apps.store().len(), &bookmark().await["lists"]), (3, &json!(1)));
}
