//! Every write is on record, and can be seen before it is made.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Secret};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::*;

/// `shop` has a Deployment of the source's image, and a ConfigMap for each of its `maps`.
fn from_source(source: &Source) -> Value {
    let maps = manifest::<ConfigMap>("${item}", json!({"$forEach": "sources.site.maps", "data": {"a": "1"}}));
    json!({
        "owns": [resource::<Deployment>(), resource::<ConfigMap>()],
        "template": {"sources": {"site": {"url": source.url}}, "children": [deployment("shop", "${sources.site.image}"), maps]},
    })
}

async fn settled_shop() -> (Cluster, Source, Server) {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"image": "web:1", "maps": ["old", "kept"]}));
    cluster.apply_app("shop", json!({})).await;
    let server = Server::start(&cluster, &controllers([from_source(&source)])).await;
    server.run_succeeds(&cluster, "shop").await;
    server.comes_to_rest().await;
    (cluster, source, server)
}

async fn events(cluster: &Cluster) -> Vec<String> {
    let events = cluster.api::<Event>().list(&Default::default()).await.unwrap().items;
    events.into_iter().filter_map(|event| event.message).collect()
}

#[tokio::test]
async fn a_run_tells_its_changes_in_its_receipt_its_history_the_log_and_an_event() {
    let (cluster, source, server) = settled_shop().await;
    source.set_json("*", json!({"image": "web:2", "maps": ["kept", "new"]}));
    let object = server.ring(&cluster, "shop", "wait=100s").await.object(200);
    let expected = ["updated Deployment shop", "created ConfigMap new", "deleted ConfigMap old"];
    assert_eq!(changes(&object["changes"]), expected);
    assert_eq!(object["changes"][0]["fields"], json!(["spec.template.spec.containers[name=web].image"]));
    assert_eq!(
        changes(&object["earlierChanges"]),
        ["created Deployment shop", "created ConfigMap old", "created ConfigMap kept"]
    );
    let deletion = format!("deleted ConfigMap {}/old", cluster.namespace);
    assert_eq!(
        server.logs().lines().filter(|line| line.contains(&deletion) && line.contains("INFO")).count(),
        1
    );
    assert_eq!(events(&cluster).await, [deletion]);

    for _ in 0..12 {
        server.run_succeeds(&cluster, "shop").await;
    }
    let history = server.history(&cluster, "shop").await;
    assert!(
        history["runs"].as_array().unwrap().iter().any(|run| changes(&run["changes"]) == expected),
        "{history}"
    );
    cluster.apply_app("shop", json!({"another": "generation"})).await;
    assert_eq!(server.ring(&cluster, "shop", "wait=100s").await.object(200)["earlierChanges"], json!([]));
}

#[tokio::test]
async fn a_dry_run_shows_a_clean_diff_and_leaves_no_trace() {
    let (cluster, source, server) = settled_shop().await;
    source.set_json("*", json!({"image": "web:2", "maps": ["kept", "new"]}));
    let state = async || {
        let receipts = server.get("/v1/receipts").await.json;
        let (app, child) = (cluster.json::<App>("shop").await, cluster.json::<Deployment>("shop").await);
        json!([
            app,
            child,
            cluster.names::<ConfigMap>().await,
            events(&cluster).await,
            server.history(&cluster, "shop").await["runs"],
            receipts
        ])
    };
    let before = state().await;
    let receipt = server.ring(&cluster, "shop", "dryRun=true").await.expect(200);
    let planned = &receipt["objects"][0]["changes"];
    assert_eq!((&receipt["dryRun"], &receipt["state"]), (&json!(true), &json!("succeeded")));
    assert_eq!(
        changes(planned),
        ["updated Deployment shop", "created ConfigMap new", "deleted ConfigMap old"]
    );
    let lines = |index: usize, sign: char| {
        let lines =
            planned[index]["diff"].as_str().unwrap().lines().filter_map(|line| line.strip_prefix(sign));
        lines.map(|line| line.trim_start_matches([' ', '-']).replace('"', "")).collect::<Vec<_>>()
    };
    assert_eq!([lines(0, '-'), lines(0, '+')], [["image: web:1"], ["image: web:2"]]);
    assert!(
        lines(1, '+').contains(&"name: new".to_owned()) && lines(2, '-').contains(&"name: old".to_owned()),
        "{planned}"
    );
    for noise in ["ownerReferences", "doorbell.dev", "imagePullPolicy", "resourceVersion", "uid"] {
        assert!(!planned.to_string().contains(noise), "{noise} is in {planned}");
    }

    source.set("*", 500, "text/plain", "down");
    assert_eq!(server.ring(&cluster, "shop", "dryRun=true").await.object(424)["reason"], "SourceFailed");
    assert_eq!(state().await, before);
}

#[tokio::test]
async fn a_secrets_values_are_in_no_change_and_a_diff_needs_the_right_to_read() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"password": "first-password"}));
    cluster.apply_app("shop", json!({})).await;
    let secret = manifest::<Secret>(
        "shop",
        json!({"stringData": {"password": "${sources.vault.password}", "user": "shopkeeper"}}),
    );
    let template = json!({"sources": {"vault": {"url": source.url}}, "children": [secret]});
    let mut config: Value =
        controllers([json!({"owns": [resource::<Secret>()], "template": template})]).parse().unwrap();
    let token = |name, allow| json!({"name": name, "file": cluster.write(name, format!("the-token-of-the-{name}")), "allow": allow});
    config["auth"] = json!({"tokens": [token("ringer", json!(["trigger"])), token("reviewer", json!(["trigger", "read"]))]});
    let server = Server::start(&cluster, &config.to_string()).await;
    let ring = async |name, query| {
        let path = format!("/v1/reconcile/apps/{}/shop?{query}", cluster.namespace);
        server.send_as(&format!("the-token-of-the-{name}"), Method::POST, &path).await
    };
    ring("ringer", "wait=100s").await.expect(200);
    all_idle(async || server.send_as("the-token-of-the-reviewer", Method::GET, "/v1/controllers").await)
        .await;

    source.set_json("*", json!({"password": "second-password"}));
    ring("ringer", "dryRun=true").await.expect(403);
    ring("reviewer", "confirmPrune=true").await.expect(403);
    let (preview, real) =
        (ring("reviewer", "dryRun=true").await.object(200), ring("ringer", "wait=100s").await.object(200));
    assert_has(preview["changes"][0]["diff"].as_str().unwrap(), "*** (after)");
    assert_eq!(real["changes"][0]["fields"], json!(["data.password"]));
    // The second of each pair is the start of its base64.
    for value in ["first-password", "Zmlyc3Q", "second-password", "c2Vjb25k", "shopkeeper", "c2hvcGtl"] {
        assert!(!format!("{preview} {real} {}", server.logs()).contains(value), "{value} is in {preview}");
    }
}

#[tokio::test]
async fn a_dry_run_of_annotate_lists_what_it_would_write() {
    let cluster = Cluster::shared().await;
    let before = json!(cluster.apply_app("shop", json!({})).await);
    let server =
        Server::start(&cluster, &controllers([json!({"annotate": {"preset": "flux", "until": "handled"}})]))
            .await;
    let object = server.post_json("/v1/reconcile/apps?dryRun=true", json!({"all": true})).await.object(200);
    assert_eq!(changes(&object["changes"]), ["updated App shop"]);
    assert_has(object["changes"][0]["diff"].as_str().unwrap(), "reconcile.fluxcd.io/requestedAt");
    assert_eq!(cluster.json::<App>("shop").await, before);
}
