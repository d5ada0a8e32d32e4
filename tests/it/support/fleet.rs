//! Replicas of `doorbell serve` that share a Lease.

use http::Method;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

use super::{Cluster, Reply, Server, ServerBuilder, Source, eventually, eventually_eq};

/// Outlasts every wait of a test, so that only a release can explain a hand-over.
pub const LONG_LEASE: &str = "leaseDuration: 1h";
pub const SHORT_LEASE: &str = "leaseDuration: 6s";

/// The controller `apps` gives each App a ConfigMap with the source's colour. The source's requests
/// name the replica that made them.
pub struct Fleet {
    pub cluster: Cluster,
    pub source: Source,
    /// Appended to each replica's configuration: more controllers, then any other keys.
    pub more: String,
}

impl Fleet {
    pub async fn new(apps: &[&str]) -> Self {
        Self::on(Cluster::shared().await, apps).await
    }

    pub async fn on(cluster: Cluster, apps: &[&str]) -> Self {
        for name in apps {
            cluster.apply_app(name, json!({})).await;
        }
        cluster.write("peer-key", "a key that the replicas share\n");
        let fleet = Self { cluster, source: Source::start().await, more: String::new() };
        fleet.paint("red");
        fleet
    }

    pub fn paint(&self, colour: &str) {
        self.source.set_json("*", json!({"colour": colour}));
    }

    pub fn builder(&self, name: &str, election: &str) -> ServerBuilder {
        Server::builder(&self.cluster, &self.config(name, election)).env("HOSTNAME", name)
    }

    /// `election` holds more keys of `leaderElection`.
    pub fn config(&self, name: &str, election: &str) -> String {
        let (key, source, more) = (self.cluster.path("peer-key"), &self.source.url, &self.more);
        format!(
            r#"
leaderElection: {{lease: bell, namespace: $NAMESPACE, peerKeyFile: {key:?}, {election}}}
controllers:
  - name: apps
    primary: {{apiVersion: example.com/v1, kind: App, namespaces: [$NAMESPACE]}}
    owns: [{{apiVersion: v1, kind: ConfigMap, namespaces: [$NAMESPACE]}}]
    concurrency: 2
    template:
      sources:
        flags: {{url: "{source}/{name}/${{object.metadata.name}}", timeout: 60s}}
      children:
        - apiVersion: v1
          kind: ConfigMap
          metadata: {{name: "${{object.metadata.name}}"}}
          data: {{colour: "${{sources.flags.colour}}"}}
{more}"#
        )
    }

    /// Waits until the replica is ready and has read the Lease.
    pub async fn start(&self, name: &str, election: &str) -> Server {
        let server = self.builder(name, election).start().await;
        server.wait_for_log("the Lease has a new holder").await;
        server
    }

    /// How many runs a replica has begun.
    pub fn runs_of(&self, name: &str) -> usize {
        let by_it = |path: &str| path.starts_with(&format!("/{name}/"));
        self.source.requests().iter().filter(|request| by_it(request.uri.path())).count()
    }

    pub fn trigger_path(&self, app: &str) -> String {
        format!("/v1/reconcile/apps/{}/{app}", self.cluster.namespace)
    }

    pub async fn colour_of(&self, child: &str) -> Option<String> {
        self.cluster.api::<ConfigMap>().get(child).await.ok()?.data?.remove("colour")
    }

    pub async fn turns(&self, child: &str, colour: &str) {
        eventually_eq(child, Some(colour.to_owned()), async || self.colour_of(child).await).await;
    }
}

impl Server {
    pub async fn leads(&self) -> bool {
        self.get("/v1/leader").await.expect(200)["isLeader"] == true
    }

    pub async fn holder(&self) -> Value {
        self.get("/v1/leader").await.expect(200)["holder"].take()
    }

    /// Waits until nothing runs or is queued here.
    pub async fn comes_to_rest(&self) {
        all_idle(async || self.get("/v1/controllers").await).await;
    }

    pub async fn send_as(&self, token: &str, method: Method, path: &str) -> Reply {
        Reply::to(self.request(method, path).bearer_auth(token)).await
    }
}

/// Waits until every one of a list of controllers has run, and has nothing running or queued.
pub async fn all_idle(controllers: impl AsyncFn() -> Reply) {
    eventually("the controllers are idle", async || {
        let is_idle = |item: &Value| item["runs"] != 0 && item["queued"] == 0 && item["running"] == 0;
        controllers().await.expect(200)["items"].as_array().unwrap().iter().all(is_idle)
    })
    .await;
}
