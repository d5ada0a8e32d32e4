//! The change feed has every change, in order, or says that it cannot.

use doorbell::{ChangeType, Doorbell, Scope};
use futures::StreamExt;
use serde_json::{Value, json};

use crate::support::{App, Cluster, DEADLINE, FeedReader, Server};

fn config(feed_history: &str) -> String {
    let apps = json!({
        "apiVersion": "example.com/v1",
        "kind": "App",
        "name": "apps",
        "namespaces": ["$NAMESPACE"],
        "feedHistory": feed_history,
    });
    json!({"caches": [apps]}).to_string()
}

#[tokio::test]
async fn a_cursor_outlives_a_clean_restart_and_after_a_crash_gets_410() {
    let cluster = Cluster::shared().await;
    let serve =
        async || Server::builder(&cluster, &config("1Mi")).state_dir(&cluster.path("state")).start().await;
    cluster.apply_apps(&["blog", "shop"]).await;
    let server = serve().await;
    let mut feed = FeedReader::start(&server, "apps").await;
    cluster.apply_apps(&["unread"]).await;
    server.cache("apps").equals(&cluster, &[cluster.apps_path()]).await;
    server.terminate().await;

    cluster.delete::<App>("blog").await;
    cluster.apply_app("shop", json!({"colour": "red"})).await;
    let server = serve().await;
    assert_eq!(feed.catch_up(&server).await, ["ADDED unread", "DELETED blog", "MODIFIED shop"]);
    assert_eq!(feed.objects, server.cache("apps").objects().await);

    server.kill().await;
    let server = serve().await;
    server.get(&feed.next_page()).await.expect(410);
    server.cache("apps").equals(&cluster, &[cluster.apps_path()]).await;
    assert_eq!(FeedReader::start(&server, "apps").await.objects, feed.objects);
}

#[tokio::test]
async fn a_slow_reader_gets_410_and_one_that_keeps_up_misses_nothing() {
    let cluster = Cluster::shared().await;
    cluster.apply_apps(&["shop"]).await;
    let server = Server::start(&cluster, &config("4Ki")).await;
    let (slow, mut quick) =
        (FeedReader::start(&server, "apps").await, FeedReader::start(&server, "apps").await);

    for round in 0..30 {
        cluster.apply_app("shop", json!({"round": round})).await;
        server.get(&format!("{}&wait=60s", quick.next_page())).await.expect(200);
        assert_eq!(quick.catch_up(&server).await, ["MODIFIED shop"]);
    }

    server.get(&slow.next_page()).await.expect(410);
    server.cache("apps").equals(&cluster, &[cluster.apps_path()]).await;
    assert_eq!(quick.objects, server.cache("apps").objects().await);
}

/// The lines of a streamed feed.
struct Lines(reqwest::Response, Vec<u8>);

impl Lines {
    async fn open(server: &Server, query: &str) -> Self {
        let request = server.request(http::Method::GET, &format!("/v1/caches/apps/changes{query}"));
        Self(request.header("accept", "application/x-ndjson").send().await.unwrap(), Vec::new())
    }

    async fn next(&mut self) -> Value {
        loop {
            if let Some(end) = self.1.iter().position(|byte| *byte == b'\n') {
                return serde_json::from_slice(self.1.drain(..=end).as_slice()).unwrap();
            }
            self.1.extend(self.0.chunk().await.unwrap().expect("the stream goes on"));
        }
    }

    /// The next change as `TYPE name`, and its cursor.
    async fn change(&mut self) -> (String, String) {
        loop {
            let line = self.next().await;
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            if line["type"] != "BOOKMARK" {
                let change = format!("{} {}", text(&line["type"]), text(&line["object"]["metadata"]["name"]));
                return (change, text(&line["cursor"]));
            }
        }
    }
}

#[tokio::test]
async fn a_stream_can_be_resumed_from_any_of_its_lines() {
    let cluster = Cluster::shared().await;
    cluster.apply_apps(&["blog", "shop"]).await;
    let server = Server::start(&cluster, &config("1Mi")).await;
    let mut stream = Lines::open(&server, "").await;
    let mut seen = vec![stream.change().await, stream.change().await];
    assert_eq!(stream.next().await["type"], "BOOKMARK");
    cluster.apply_app("shop", json!({"colour": "red"})).await;
    cluster.delete::<App>("blog").await;
    seen.extend([stream.change().await, stream.change().await]);

    let changes: Vec<_> = seen.iter().map(|(change, _)| change).collect();
    assert_eq!(changes, ["ADDED blog", "ADDED shop", "MODIFIED shop", "DELETED blog"]);
    for (index, (_, cursor)) in seen.iter().enumerate() {
        let mut resumed = Lines::open(&server, &format!("?after={cursor}")).await;
        for (expected, _) in &seen[index + 1..] {
            assert_eq!(resumed.change().await.0, *expected);
        }
    }
}

#[tokio::test]
async fn a_library_store_streams_its_changes_from_a_cursor() {
    let cluster = Cluster::shared().await;
    cluster.apply_apps(&["shop"]).await;
    let bell = Doorbell::new(cluster.client.clone());
    let apps = bell.cache::<App>(Scope::namespace(&cluster.namespace)).unwrap();
    bell.start();
    let first_after = async |cursor| {
        let mut changes = std::pin::pin!(apps.changes(cursor));
        tokio::time::timeout(DEADLINE, changes.next()).await.unwrap().unwrap().unwrap()
    };

    let added = first_after(None).await;
    cluster.delete::<App>("shop").await;
    let deleted = first_after(Some(added.cursor.to_string().parse().unwrap())).await;

    assert_eq!((added.change_type, deleted.change_type), (ChangeType::Added, ChangeType::Deleted));
    assert_eq!(deleted.object.unwrap().metadata.uid, added.object.unwrap().metadata.uid);
}
