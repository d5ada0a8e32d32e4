//! What a reload does to callers and senders.

use http::Method;
use k8s_openapi::api::core::v1::Secret;

use super::*;

fn auth(stage: &Stage, others: &[&str]) -> Value {
    let token = |name: &str, secret: &str, allow: &[&str]| json!({"name": name, "file": stage.cluster.write(name, secret), "allow": allow});
    let mut tokens = vec![token("admin", ADMIN, &["read", "trigger", "admin"])];
    for name in others {
        tokens.push(token(name, &name.repeat(8), &["read"]));
        tokens.last_mut().unwrap()["namespaces"] = json!(["$NAMESPACE"]);
    }
    json!({"tokens": tokens})
}

#[tokio::test]
async fn tokens_change_and_a_stream_lasts_only_while_its_cache_and_its_credential_do() {
    let stage = Stage::new(&[]).await;
    let (apps, secrets, maps) = (resource::<App>(), resource::<Secret>(), resource::<ConfigMap>());
    let server = stage
        .start(json!({"auth": auth(&stage, &["stays", "leaves"]), "caches": [apps, secrets, maps]}))
        .await;
    let open = async |name: &str, cache: &str| {
        let request =
            server.request(Method::GET, &format!("/v1/caches/{cache}/changes")).bearer_auth(name.repeat(8));
        request.header("accept", "application/x-ndjson").send().await.unwrap().error_for_status().unwrap()
    };
    let mut lasting = open("stays", "apps.example.com").await;
    let ending = [
        (open("leaves", "apps.example.com").await, "unauthenticated"),
        (open("stays", "secrets").await, "unknown-cache"),
        (open("stays", "configmaps").await, "not-exposed"),
    ];
    let hidden = resource_with::<ConfigMap>(json!({"expose": false}));
    stage.reload(&server, json!({"auth": auth(&stage, &["stays", "joins"]), "caches": [apps, hidden]})).await;
    stage.cluster.apply_app("news", json!({})).await;

    for (name, status) in [("stays", 200), ("joins", 200), ("leaves", 401)] {
        server.send_as(&name.repeat(8), Method::GET, "/v1/caches").await.expect(status);
    }
    for (stream, code) in ending {
        let lines = stream.text().await.unwrap();
        assert!(lines.lines().last().unwrap().contains(code) && !lines.contains("news"), "{lines}");
    }
    while !String::from_utf8_lossy(&lasting.chunk().await.unwrap().unwrap()).contains("news") {}

    assert_has(stage.offer(&server, "private: 1").await["error"].to_string(), "private");
    let narrow = server.send_as(&"stays".repeat(8), Method::GET, "/v1/config").await.expect(200);
    assert!(narrow["error"].as_str().is_some_and(|error| !error.contains("private")), "{narrow}");
}

#[tokio::test]
async fn a_watch_of_one_object_by_a_right_to_that_alone_outlasts_a_reload() {
    let stage = Stage::new(&[]).await;
    let account = Account::create(&stage.cluster, "watcher").await;
    let mut only_shop = rule("", &["configmaps"], &["watch"]);
    only_shop.resource_names = Some(vec!["shop".into()]);
    account.set_rights(Some(&stage.cluster.namespace), &[only_shop]).await;
    let config = |others| {
        let mut auth = auth(&stage, others);
        auth["kubernetes"] = json!({});
        json!({"auth": auth, "caches": [resource::<ConfigMap>()]})
    };
    let server = stage.start(config(&[])).await;
    let path = format!("/k8s{}/shop?watch=1", stage.cluster.config_maps_path());
    let request = server.request(Method::GET, &path).bearer_auth(account.token_for("doorbell").await);
    let mut watch = request.send().await.unwrap().error_for_status().unwrap();

    stage.reload(&server, config(&["joins"])).await;
    stage.cluster.apply::<ConfigMap>("shop", json!({})).await;
    assert_has(String::from_utf8_lossy(&watch.chunk().await.unwrap().unwrap()), r#"{"type":"ADDED""#);
}

#[tokio::test]
async fn receivers_come_and_go_and_a_changed_one_keeps_its_deliveries() {
    let stage = Stage::new(&["shop"]).await;
    let config = |colour, receivers: &[(&str, &str)]| {
        let entry = |(name, event): &(&str, &str)| {
            receiver(&stage.cluster, name, "github", json!({"events": [event]}))
        };
        json!({"controllers": [stage.controller("apps", colour)], "receivers": Vec::from_iter(receivers.iter().map(entry))})
    };
    let server = stage.start(config("red", &[("kept", "release"), ("removed", "push")])).await;
    let push = async |receiver| Webhook::new(receiver, "github", json!({})).send(&server).await;
    push("kept").await.expect(200);
    push("added").await.expect(404);
    stage.reload(&server, config("blue", &[("kept", "push"), ("added", "push")])).await;
    for receiver in ["kept", "added"] {
        assert_eq!(server.triggered_by(push(receiver).await).await, ["shop"]);
    }
    assert_eq!(stage.colour_of("shop-apps").await, "blue");
    assert_eq!(server.deliveries("kept").await.len(), 2);
    push("removed").await.expect(404);
}
