//! A controller that does nothing but tell the test which objects it ran.

use serde_json::{Value, json};

use super::{Server, Source, eventually};

/// Each run fetches its object's name from a source.
pub struct Runs {
    pub source: Source,
    /// How many requests have been accounted for.
    seen: usize,
}

impl Runs {
    pub async fn start() -> Self {
        let source = Source::start().await;
        source.set_json("*", json!({}));
        Self { source, seen: 0 }
    }

    /// An entry of `controllers`, named `apps`, for the Apps in `$NAMESPACE`. It writes nothing.
    pub fn controller(&self) -> Value {
        json!({
            "name": "apps",
            "primary": {"apiVersion": "example.com/v1", "kind": "App", "name": "apps", "namespaces": ["$NAMESPACE"]},
            "reportStatus": false,
            "template": {"sources": {"run": {"url": format!("{}/${{object.metadata.name}}", self.source.url), "timeout": "60s"}}},
        })
    }

    /// The names that have run since the last check, sorted, each once.
    pub fn names(&self) -> Vec<String> {
        let requests = self.source.requests();
        let mut names: Vec<_> =
            requests[self.seen..].iter().map(|run| run.uri.path()[1..].to_owned()).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Waits until these objects have run and the queue is empty, and checks that no other has.
    pub async fn expect(&mut self, server: &Server, names: &[impl AsRef<str>]) {
        let mut expected: Vec<_> = names.iter().map(|name| name.as_ref().to_owned()).collect();
        expected.sort();
        eventually(
            &format!("{} objects have run, {:?} first", expected.len(), expected.first()),
            async || {
                let ran = self.names();
                expected.iter().all(|name| ran.binary_search(name).is_ok())
            },
        )
        .await;
        eventually("the queue is empty", async || {
            let controller = server.get("/v1/controllers/apps").await.expect(200);
            controller["queued"] == 0 && controller["running"] == 0
        })
        .await;
        assert_eq!(self.names(), expected);
        self.forget();
    }

    pub fn forget(&mut self) {
        self.seen = self.source.count();
    }
}

/// A configuration with just this controller.
pub fn config_of(controller: &Value) -> String {
    json!({"controllers": [controller]}).to_string()
}
