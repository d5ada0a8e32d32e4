//! Secrets stay in: their values reach no REST answer, error, Event or log.

use k8s_openapi::api::core::v1::{ConfigMap, Event, Secret};
use serde_json::json;

use crate::support::*;

const VALUE: &str = "hunter2 & co!";
/// The value as it is, in base64, in capitals and in a URL all hold one of these.
const TRACES: [&str; 3] = ["hunter2", "aHVudGVyMi", "HUNTER2"];

/// Stops the server, and checks all that it has shown or left behind.
async fn assert_nothing_leaked(server: Server, cluster: &Cluster, mut seen: String) {
    let namespace = &cluster.namespace;
    let history = format!("/v1/controllers/apps/objects/{namespace}/shop");
    for path in
        ["/v1/caches/secrets/objects", "/v1/caches/secrets/changes", "/v1/caches", &history, "/metrics"]
    {
        let reply = server.get(path).await;
        assert_eq!(reply.status, 200, "{path}");
        seen += &reply.text;
    }
    server.terminate().await;
    seen += &server.logs();
    seen += &json!(cluster.api::<Event>().list(&Default::default()).await.unwrap().items).to_string();
    seen += &cluster.json::<App>("shop").await["status"].to_string();
    for trace in TRACES {
        let leak = seen.lines().find(|line| line.contains(trace));
        assert_eq!(leak, None);
    }
}

async fn serve(cluster: &Cluster, controller: serde_json::Value) -> Server {
    Server::builder(cluster, &controllers([controller])).env("RUST_LOG", "debug").start().await
}

#[tokio::test]
async fn no_error_repeats_a_value_read_from_a_secret() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    cluster.apply::<Secret>("db", json!({"stringData": {"password": VALUE}})).await;
    let password = "string(base64.decode(watched.Secret.db.data.password))";
    let when = |case: &str, name: &str, mut fields: serde_json::Value| {
        fields["$if"] = json!(format!("object.spec.case == '{case}'"));
        manifest::<ConfigMap>(name, fields)
    };
    let url = format!("{}/${{object.spec.case == 'url' ? {password} : 'fine'}}", source.url);
    source.set_json("/fine", json!({}));
    let server = serve(&cluster, json!({
        "owns": [resource::<ConfigMap>()],
        "watches": [resource_with::<Secret>(json!({"names": "['db']"}))],
        "template": {"sources": {"flags": {"url": url}}, "children": [
            when("label", "a", json!({"metadata": {"labels": {"a": format!("${{{password}.upperAscii()}}")}}})),
            when("name", &format!("${{{password}}}"), json!({})),
            when("type", "a", json!({"immutable": format!("${{{password}}}")})),
            when("cel", "a", json!({"data": {"a": format!("${{int({password})}}")}})),
        ]},
    })).await;
    let mut errors = String::new();
    for case in ["label", "name", "type", "cel", "url"] {
        cluster.apply_app("shop", json!({"case": case})).await;
        errors += &(server.run_fails(&cluster, "shop").await + "\n");
    }
    assert_has(&errors, "metadata.labels: Invalid value");
    assert_has(&errors, ".immutable: expected boolean");
    assert_nothing_leaked(server, &cluster, errors).await;
}

#[tokio::test]
async fn a_secret_child_shows_neither_its_values_nor_a_hash_of_them() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let url = source.url.replace("//", "//user:hunter2@") + "/vault?token=hunter2";
    source.set_json("/vault", json!({"data": {"password": VALUE}}));
    let server = serve(&cluster, json!({"owns": [resource::<Secret>()], "template": {
        "sources": {"vault": {"url": url}},
        "children": [manifest::<Secret>("db", json!({"stringData": "${sources.vault.data}", "type": "${sources.vault.?type}"}))],
    }})).await;
    cluster.apply_app("shop", json!({})).await;
    server.run_succeeds(&cluster, "shop").await;
    let first = cluster.json::<Secret>("db").await;

    source.set_json("/vault", json!({"data": {"password": format!("{VALUE}2")}}));
    server.run_succeeds(&cluster, "shop").await;
    let second = cluster.json::<Secret>("db").await;
    assert_ne!(first["data"], second["data"]);
    assert_eq!(first["metadata"]["annotations"], second["metadata"]["annotations"]);

    source.set_json(
        "/vault",
        json!({"type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": VALUE}}),
    );
    let mut errors = server.run_fails(&cluster, "shop").await;
    source.set("/vault", 200, "application/yaml", format!("{VALUE}: 1\n{VALUE}: 2"));
    errors += &server.run_fails(&cluster, "shop").await;
    source.set("/vault", 403, "text/plain", VALUE);
    errors += &server.run_fails(&cluster, "shop").await;
    assert_has(&errors, &format!("GET {}/vault: the answer was 403", source.url));
    assert_nothing_leaked(server, &cluster, errors).await;
}
