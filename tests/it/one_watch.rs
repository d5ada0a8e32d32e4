//! One watch: all who ask for a kind, scope and mode share it.

use doorbell::{Error, Scope, Store};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::api::PartialObjectMeta;
use serde_json::json;

use crate::support::{Operator, eventually, eventually_eq};

#[tokio::test]
async fn controllers_stores_and_rest_readers_share_one_list_and_one_copy() {
    let operator = Operator::new().await;
    operator.cluster.apply::<ConfigMap>("map", json!({"metadata": {"labels": {"a": "1", "b": "2"}}})).await;
    let scope = |labels| operator.scope().labels(labels);
    operator.record(operator.apps("first").owns::<ConfigMap>(scope("a=1,b")));
    operator.record(operator.apps("second").watches_named::<ConfigMap>(scope("b, a in (1)"), |_| vec![]));
    let store: Store<ConfigMap> = operator.bell.cache(scope("a==1,b")).unwrap();
    let http = operator.serve().await;

    assert_eq!(
        http.get("/v1/caches/configmaps/objects").await.expect(200)["items"][0]["metadata"]["name"],
        "map"
    );
    assert_eq!(store.len(), 1);
    let caches = http.get("/v1/caches").await.expect(200);
    let users: Vec<_> =
        caches["items"].as_array().unwrap().iter().map(|it| json!([it["name"], it["usedBy"]])).collect();
    assert_eq!(
        users,
        [json!(["apps.example.com", ["first", "second"]]), json!(["configmaps", ["first", "second"]])]
    );

    eventually("the watch is open", async || !operator.tap.calls(&["/configmaps?", "watch=true"]).is_empty())
        .await;
    let calls = operator.tap.calls(&["/configmaps?"]);
    assert!(calls[0].contains("limit=500") && !calls[0].contains("resourceVersion"), "{calls:?}");
    assert!(calls[1].contains("watch=true"), "{calls:?}");
    // A later watch is the renewal of that one, which a check of the revision comes before.
    assert!(
        calls.windows(2).all(|pair| pair[0].contains("watch=true") != pair[1].contains("watch=true")),
        "{calls:?}"
    );
}

#[tokio::test]
async fn another_mode_is_another_cache_and_another_scope_needs_a_name() {
    let operator = Operator::new().await;
    let bell = &operator.bell;
    bell.cache::<ConfigMap>(operator.scope()).unwrap();
    bell.cache::<PartialObjectMeta<ConfigMap>>(operator.scope()).unwrap();
    let narrower = operator.scope().labels("tier=web");
    assert!(matches!(bell.cache::<ConfigMap>(narrower.clone()), Err(Error::InvalidScope { .. })));
    assert!(matches!(
        bell.cache::<ConfigMap>(narrower.clone().named("configmaps")),
        Err(Error::DuplicateName(_))
    ));
    bell.cache::<ConfigMap>(narrower.named("web")).unwrap();

    let caches = operator.serve().await.get("/v1/caches").await.expect(200);
    let names: Vec<_> =
        caches["items"].as_array().unwrap().iter().map(|cache| cache["name"].clone()).collect();
    assert_eq!(names, ["configmaps", "configmaps-metadata", "web"]);
}

#[tokio::test]
async fn a_cache_that_is_asked_for_after_the_start_fills_too() {
    let operator = Operator::new().await;
    let http = operator.serve().await;
    let own = Scope::all().fields(format!("metadata.name={}", operator.cluster.namespace));
    let namespaces: Store<Namespace> = operator.bell.standalone_cache(own).unwrap();
    eventually_eq("the cache's size", 1, async || namespaces.len()).await;
    namespaces.wait_until_ready().await;
    assert_eq!(http.get("/v1/caches/namespaces/objects/-/$NS").await.expect(200)["kind"], "Namespace");
}
