//! A reader of the paged change feed.

use super::Server;
use super::served_cache::{Objects, comparable};

/// Keeps what replaying the feed gives, and checks that each change fits it.
pub struct FeedReader {
    path: String,
    pub cursor: Option<String>,
    pub objects: Objects,
}

impl FeedReader {
    /// Reads the present objects.
    pub async fn start(server: &Server, cache: &str) -> Self {
        let mut reader =
            Self { path: server.cache(cache).path("changes"), cursor: None, objects: Objects::new() };
        reader.catch_up(server).await;
        reader
    }

    /// The request for its next page.
    pub fn next_page(&self) -> String {
        let after = self.cursor.as_ref().map(|cursor| format!("&after={cursor}")).unwrap_or_default();
        format!("{}?limit=100{after}", self.path)
    }

    /// Gives each change as `TYPE name`.
    pub async fn catch_up(&mut self, server: &Server) -> Vec<String> {
        let mut changes = Vec::new();
        loop {
            let page = server.get(&self.next_page()).await.expect(200);
            for item in page["items"].as_array().unwrap() {
                let (kind, (key, object)) =
                    (item["type"].as_str().unwrap(), comparable(item["object"].clone()));
                changes.push(format!("{kind} {}", object["metadata"]["name"].as_str().unwrap()));
                let had = if kind == "DELETED" {
                    self.objects.remove(&key)
                } else {
                    self.objects.insert(key, object)
                };
                assert_eq!(had.is_none(), kind == "ADDED", "{changes:?}");
            }
            self.cursor = Some(page["cursor"].as_str().unwrap().to_owned());
            if page["caughtUp"] == true {
                return changes;
            }
        }
    }
}
