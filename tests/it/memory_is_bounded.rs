//! What callers and sources send, and what readers leave unread, stays within the memory budget.

use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::support::*;

const LARGEST_BODY: usize = 25 << 20;

/// The chart's limit.
fn assert_fits(server: &Server) {
    #[cfg(target_os = "linux")]
    assert!(server.peak_memory() < 256, "it took {} MiB", server.peak_memory());
}

/// `{"repository": {"name": "shop"}, "commits": [item, …]}`, of just under `bytes`.
fn push_of(item: &Value, bytes: usize) -> String {
    let item = item.to_string();
    let items = vec![item.as_str(); (bytes - 100) / (item.len() + 1)].join(",");
    format!(r#"{{"commits":[{items}],"repository":{{"name":"shop"}}}}"#)
}

fn commit() -> Value {
    let person = json!({"name": "A Developer", "email": "developer@example.com", "username": "developer"});
    let id = "5d1c".repeat(10);
    json!({
        "id": id, "tree_id": id, "distinct": true, "message": "Change a few things in the shop",
        "timestamp": "2026-03-02T09:30:00Z", "url": format!("https://git.example.com/acme/shop/commit/{id}"),
        "author": person, "committer": person, "added": [], "removed": [], "modified": ["shop/main.rs"],
    })
}

async fn receiving(cluster: &Cluster, settings: Value) -> Server {
    cluster.apply_app("shop", json!({})).await;
    let receivers = json!({"receivers": [receiver(cluster, "git", "gitlab", settings)]});
    Server::start(cluster, &with_settings(controllers([json!({"template": {}})]), receivers)).await
}

async fn deliver(server: &Server, body: &str) -> Reply {
    let request = server.request(http::Method::POST, "/webhooks/git").header("x-gitlab-token", SECRET);
    Reply::to(request.header("content-type", "application/json").body(body.to_owned())).await
}

#[tokio::test]
async fn the_largest_pushes_are_matched_by_decoding_only_what_is_read() {
    let cluster = Cluster::shared().await;
    let when = "body.?commits.orValue([]).exists(commit, has(commit.modified))";
    let server =
        receiving(&cluster, json!({"when": when, "match": "object.metadata.name == body.repository.name"}))
            .await;
    let push = push_of(&commit(), LARGEST_BODY);
    assert_eq!(server.triggered_by(deliver(&server, &push).await).await, ["shop"]);
    assert_fits(&server);
}

#[tokio::test]
async fn four_of_the_largest_bodies_at_once_are_all_matched() {
    let cluster = Cluster::shared().await;
    let server = receiving(&cluster, json!({"match": "object.metadata.name == body.repository.name"})).await;
    let push = push_of(&commit(), LARGEST_BODY);
    for answer in join_all([(); 4].map(|()| deliver(&server, &push))).await {
        assert_eq!(server.triggered_by(answer).await, ["shop"]);
    }
    assert_fits(&server);
}

#[tokio::test]
async fn a_body_that_would_not_fit_once_decoded_is_refused() {
    let cluster = Cluster::shared().await;
    let server = receiving(&cluster, json!({"when": "toJson(body.commits) != ''"})).await;
    let refusal = deliver(&server, &push_of(&json!({"a": 0}), 4 << 20)).await.expect(413);
    assert_has(refusal["detail"].as_str().unwrap(), "limits.memory");
    assert_eq!(server.deliveries("git").await[0]["outcome"], "refused");
    assert_fits(&server);
}

#[tokio::test]
async fn of_an_answer_only_what_is_read_counts_and_one_that_would_not_fit_fails_its_run() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    let answer = push_of(&json!({"a": 0}), 4 << 20);
    source.set("/hook", 200, "application/json", answer.replace(r#"{"commits""#, r#"{"children""#));
    source.set("*", 200, "application/json", answer);
    cluster.apply_app("shop", json!({})).await;
    let reading = |name, expression| {
        let child = manifest::<ConfigMap>(name, json!({"data": {"read": expression}}));
        let template =
            json!({"sources": {"all": {"url": source.url, "timeout": "60s"}}, "children": [child]});
        json!({"name": name, "owns": [resource::<ConfigMap>()], "reportStatus": false, "template": template})
    };
    let config = controllers([
        reading("apps", "${sources.all.repository.name}"),
        reading("whole", "${hash(sources.all)}"),
        json!({"name": "hooked", "hook": {"url": format!("{}/hook", source.url)}}),
    ]);
    let server = Server::start(&cluster, &config).await;
    server.run_succeeds(&cluster, "shop").await;
    for controller in ["whole", "hooked"] {
        let path = format!("/v1/reconcile/{controller}/{}/shop?wait=100s", cluster.namespace);
        assert_has(server.post(&path).await.expect(424)["detail"].as_str().unwrap(), "limits.memory");
    }
    assert_fits(&server);
}

#[tokio::test]
async fn readers_that_never_read_share_a_bound_and_hold_up_no_other() {
    let cluster = Cluster::shared().await;
    let text = "x".repeat(100_000);
    for number in 0..64 {
        cluster.apply::<ConfigMap>(&format!("large-{number}"), json!({"data": {"text": text}})).await;
    }
    let server = Server::start(&cluster, &json!({"caches": [resource::<ConfigMap>()]}).to_string()).await;
    let mut stalled = Vec::new();
    for _ in 0..200 {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4096).unwrap();
        let mut stream = socket.connect(server.url["http://".len()..].parse().unwrap()).await.unwrap();
        let request =
            "GET /v1/caches/configmaps/changes HTTP/1.1\r\nhost: localhost\r\naccept: application/x-ndjson";
        stream.write_all(format!("{request}\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_exact(&mut [0; 1000]).await.unwrap();
        stalled.push(stream);
    }
    let list = server.get("/v1/caches/configmaps/objects").await.expect(200);
    let whole = list["items"].as_array().unwrap().iter().filter(|item| item["data"]["text"] == text);
    assert_eq!(whole.count(), 64);
    assert_fits(&server);
}

#[tokio::test]
async fn a_hooks_answer_counts_decoded_against_limits_memory_whose_default_follows_max_size() {
    let (cluster, hook) = (Cluster::shared().await, Source::start().await);
    cluster.apply_app("shop", json!({})).await;
    let config = |max_size: Value| {
        controllers([json!({"hook": {"url": hook.url, "timeout": "60s", "maxSize": max_size}})])
    };
    let mut with_bom = "\u{feff}".to_owned();
    with_bom += &push_of(&json!({"a": 0}), 64 << 10);
    let small = with_settings(config(Value::Null), json!({"limits": {"memory": "1Mi"}}));
    let server = Server::start(&cluster, &small).await;
    for too_much in [with_bom, " ".repeat(1 << 20) + "{}"] {
        hook.set("*", 200, "application/json", too_much);
        assert_has(server.run_fails(&cluster, "shop").await, "limits.memory");
    }
    // Each takes most of the budget, so each run must give its share back.
    hook.set("*", 200, "application/json", " ".repeat(700 << 10) + "{}");
    for _ in 0..3 {
        server.run_succeeds(&cluster, "shop").await;
    }
    server.terminate().await;

    hook.set("*", 200, "application/json", push_of(&json!({"a": 0}), 4 << 20));
    for (max_size, left) in
        [(Value::Null, "more than the 140.00 MiB"), (json!("16Mi"), "more than the 224.00 MiB")]
    {
        let server = Server::start(&cluster, &config(max_size)).await;
        assert_has(server.run_fails(&cluster, "shop").await, left);
        assert_fits(&server);
        server.terminate().await;
    }
}

#[tokio::test]
async fn a_dry_run_whose_diffs_are_too_large_is_refused_and_gives_its_share_back() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set_json("*", json!({"text": ""}));
    for name in ["a", "b", "c", "d", "e", "f"] {
        cluster.apply_app(name, json!({})).await;
    }
    let data =
        serde_json::Map::from_iter((0..10).map(|key| (key.to_string(), json!("${sources.site.text}"))));
    let child = manifest::<ConfigMap>("${object.metadata.name}", json!({"data": data}));
    let template = json!({"sources": {"site": {"url": source.url}}, "children": [child]});
    let config = controllers([json!({"owns": [resource::<ConfigMap>()], "template": template})]);
    let server = Server::start(&cluster, &with_settings(config, json!({"limits": {"memory": "1Mi"}}))).await;
    let all =
        async |query| server.post_json(&format!("/v1/reconcile/apps?{query}"), json!({"all": true})).await;
    all("wait=100s").await.expect(200);
    server.comes_to_rest().await;

    source.set_json("*", json!({"text": "x".repeat(10_000)}));
    // It gets 503 if its own runs are slow to give their answers back.
    let refusal = eventually_some("it is refused for good", async || {
        Some(all("dryRun=true").await).filter(|reply| reply.status != 503)
    });
    assert_has(refusal.await.expect(400)["detail"].as_str().unwrap(), "preview fewer objects");
    for _ in 0..6 {
        let object = server.ring(&cluster, "a", "dryRun=true").await.object(200);
        assert!(object["changes"][0]["diff"].as_str().unwrap().len() > 100_000);
    }
}

#[tokio::test]
async fn an_answer_that_does_not_fit_beside_what_is_decoded_from_it_is_too_large() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set("*", 200, "text/plain", "x".repeat(1 << 20));
    cluster.apply_app("shop", json!({})).await;
    let template =
        json!({"sources": {"all": {"url": source.url}}, "status": {"size": "${size(sources.all)}"}});
    let config =
        with_settings(controllers([json!({"template": template})]), json!({"limits": {"memory": "2Mi"}}));
    assert_has(
        Server::start(&cluster, &config).await.run_fails(&cluster, "shop").await,
        "it needs more than the 1.75 MiB that `limits.memory` allows one request or run: at least 2.00 MiB",
    );
}

#[tokio::test]
async fn kept_answers_make_room_for_a_webhook() {
    let (cluster, source) = (Cluster::shared().await, Source::start().await);
    source.set("*", 200, "application/json", push_of(&commit(), 160 << 10));
    cluster.apply_app("shop", json!({})).await;
    let sources = json!({"all": {"url": source.url, "maxAge": "1h"}});
    let template = json!({"sources": sources, "status": {"name": "${sources.all.repository.name}"}});
    let matching = json!({"match": "object.metadata.name == body.repository.name"});
    let settings =
        json!({"limits": {"memory": "1Mi"}, "receivers": [receiver(&cluster, "git", "gitlab", matching)]});
    let server =
        Server::start(&cluster, &with_settings(controllers([json!({"template": template})]), settings)).await;
    server.comes_to_rest().await;
    assert_eq!(server.triggered_by(deliver(&server, &push_of(&commit(), 800 << 10)).await).await, ["shop"]);
}
