//! Common mistakes get errors that name them.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn a_kind_that_is_not_served_gets_advice_that_fits_it() {
    let cluster = Cluster::shared().await;
    let kinds = [
        ("v1", "Configmap", "did you mean `ConfigMap`?"),
        ("v1", "Deployment", "is its apiVersion right?"),
        ("absent.example.com/v1", "Thing", "is its CRD installed?"),
    ];
    let caches = kinds.map(|(version, kind, _)| json!({"name": kind, "apiVersion": version, "kind": kind}));
    let server = Server::builder(&cluster, &json!({"caches": caches}).to_string()).listening().await;
    for (_, kind, advice) in kinds {
        server.cache(kind).failing(advice).await;
    }
}

#[tokio::test]
async fn a_wrong_namespace_cache_body_or_answer_of_a_source_is_named() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let child = manifest::<ConfigMap>("a", json!({"data": {"a": "${sources.flags.a}"}}));
    let template = json!({"sources": {"flags": {"url": format!("{}/", source.url)}}, "children": [child]});
    let owns = [resource::<ConfigMap>()];
    let server = Server::start(&cluster, &controllers([json!({"owns": owns, "template": template})])).await;
    cluster.apply_app("shop", json!({})).await;

    assert_has(server.post("/v1/reconcile/apps/elsewhere/shop").await.text, "that namespace is not watched");
    assert_has(server.get("/v1/caches/apps/objects").await.text, "did you mean `apps.example.com`?");
    let names = server.post_json("/v1/reconcile/apps", json!({"objects": ["default/shop"]})).await;
    assert_has(names.text, "expected an object with `namespace` and `name`");

    let ring = format!("/v1/reconcile/apps/{}/shop?wait=100s", cluster.namespace);
    for (answer, cause) in [
        ("<h1>Sign in</h1>", "of type string; the source `flags` answered with text"),
        (r#"{"a": 5}"#, "must be text there"),
    ] {
        source.set("*", 200, "text/html", answer);
        assert_has(server.post(&ring).await.expect(424)["detail"].to_string(), cause);
    }
}
