//! A server's cache as a REST reader sees it, and its comparison with the cluster.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Cluster, Server, eventually_eq, eventually_some};

/// Objects by `namespace/name`, without the fields that differ by how they were fetched.
pub type Objects = BTreeMap<String, Value>;

pub struct ServedCache<'a> {
    server: &'a Server,
    name: &'a str,
}

impl Server {
    pub fn cache<'a>(&'a self, name: &'a str) -> ServedCache<'a> {
        ServedCache { server: self, name }
    }
}

impl ServedCache<'_> {
    pub fn path(&self, rest: &str) -> String {
        format!("/v1/caches/{}/{rest}", self.name)
    }

    pub async fn bookmark(&self) -> Value {
        self.server.get(&self.path("bookmark")).await.expect(200)
    }

    /// One of the bookmark's counts, such as `lists`.
    pub async fn count(&self, field: &str) -> u64 {
        self.bookmark().await[field].as_u64().unwrap()
    }

    /// `doorbell_cache_{name}`.
    pub async fn metric(&self, name: &str) -> f64 {
        let labels = format!("cache=\"{}\"", self.name);
        self.server.metric(&format!("doorbell_cache_{name}"), &labels).await.expect(name)
    }

    /// Waits until it is retrying with an error that contains `cause`, and gives that bookmark.
    pub async fn failing(&self, cause: &str) -> Value {
        eventually_some(&format!("{} is retrying because of {cause:?}", self.name), async || {
            Some(self.bookmark().await).filter(|bookmark| {
                let error = bookmark["lastError"].as_str();
                bookmark["state"] == "retrying" && error.is_some_and(|error| error.contains(cause))
            })
        })
        .await
    }

    pub async fn watching(&self) {
        eventually_eq(
            &format!("the state and error of {}", self.name),
            json!(["watching", null]),
            async || {
                let bookmark = self.bookmark().await;
                json!([bookmark["state"], bookmark["lastError"]])
            },
        )
        .await;
    }

    /// Asks for a relist, and waits until one has been made.
    pub async fn relist(&self) {
        let before = self.count("lists").await;
        self.server.post(&self.path("relist")).await.expect(202);
        eventually_eq("a list was made", true, async || self.count("lists").await > before).await;
    }

    pub async fn objects(&self) -> Objects {
        let (mut objects, mut query) = (Objects::new(), String::new());
        loop {
            let reply = self.server.get(&self.path(&format!("objects{query}"))).await;
            assert_eq!(reply.status, 200, "{}", reply.text);
            let (page, next) = read_list(&reply.text);
            objects.extend(page);
            let Some(token) = next else { return objects };
            query = format!("?continue={token}");
        }
    }

    /// Waits until it is watching, and holds just what fresh lists of these API paths do.
    pub async fn equals(&self, cluster: &Cluster, paths: &[String]) {
        self.watching().await;
        self.has_objects_of(cluster, paths).await;
    }

    /// As [`equals`](Self::equals), for a cache that may be polling after a rewind.
    pub async fn has_objects_of(&self, cluster: &Cluster, paths: &[String]) {
        eventually_eq(&format!("what differs in {}", self.name), Ok(Vec::new()), async || {
            let mut fresh = Objects::new();
            for path in paths {
                let request = http::Request::get(path).body(Vec::new()).unwrap();
                fresh.extend(
                    read_list(&cluster.client.request_text(request).await.map_err(|e| e.to_string())?).0,
                );
            }
            if self.name.ends_with("-metadata") {
                fresh.values_mut().for_each(|object| *object = json!({"metadata": object["metadata"]}));
            }
            let held = self.objects().await;
            let differing = held.keys().chain(fresh.keys()).filter(|key| held.get(*key) != fresh.get(*key));
            Ok::<_, String>(
                differing
                    .take(3)
                    .map(|key| json!({"held": held.get(key), "listed": fresh.get(key)}))
                    .collect::<Vec<_>>(),
            )
        })
        .await;
    }
}

/// An object's entry in [`Objects`].
pub fn comparable(mut object: Value) -> (String, Value) {
    object.as_object_mut().unwrap().retain(|field, _| field != "kind" && field != "apiVersion");
    let metadata = object["metadata"].as_object_mut().unwrap();
    metadata.remove("managedFields");
    let text = |field| metadata.get(field).and_then(Value::as_str).unwrap_or("-");
    (format!("{}/{}", text("namespace"), text("name")), object)
}

fn read_list(json: &str) -> (Objects, Option<String>) {
    #[derive(Deserialize)]
    struct List {
        metadata: Value,
        items: Vec<Box<RawValue>>,
    }
    type Fields = BTreeMap<String, Box<RawValue>>;

    let list: List = serde_json::from_str(json).unwrap();
    // What is too deep for a `Value` is compared as text.
    let shallow = |json: &str| {
        let fields: Fields = serde_json::from_str(json).unwrap();
        let value = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| json!(raw.get()));
        Value::Object(fields.into_iter().map(|(name, raw)| (name, value(&raw))).collect())
    };
    let read = |item: &RawValue| {
        let mut object = shallow(item.get());
        if let Some(metadata) = object["metadata"].as_str() {
            object["metadata"] = shallow(metadata);
        }
        comparable(object)
    };
    let next = list.metadata["continue"].as_str().filter(|token| !token.is_empty()).map(Into::into);
    (list.items.iter().map(|item| read(item)).collect(), next)
}

/// The one checkpoint in a state folder.
pub fn checkpoint_in(state_dir: &std::path::Path) -> std::path::PathBuf {
    let files = std::fs::read_dir(state_dir).unwrap().map(|file| file.unwrap().path());
    let found: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "checkpoint")).collect();
    assert_eq!(found.len(), 1, "{found:?}");
    found[0].clone()
}
