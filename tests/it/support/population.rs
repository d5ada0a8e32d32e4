//! Filling a namespace, and naming its collections.

use futures::{StreamExt, stream};
use serde_json::json;

use super::Cluster;

impl Cluster {
    /// Makes Apps with these names and empty specs.
    pub async fn apply_apps(&self, names: &[&str]) {
        for name in names {
            self.apply_app(name, json!({})).await;
        }
    }

    /// Makes `count` Apps, each with 200 random characters, and gives their names.
    pub async fn apply_many_apps(&self, count: usize) -> Vec<String> {
        let names: Vec<_> = (0..count).map(|number| format!("app-{number:04}")).collect();
        let mut rng = fastrand::Rng::with_seed(1);
        let apply = |name| {
            let noise: String = std::iter::repeat_with(|| rng.alphanumeric()).take(200).collect();
            self.apply_app(name, json!({"noise": noise}))
        };
        stream::iter(names.iter().map(String::as_str)).map(apply).buffer_unordered(8).count().await;
        names
    }

    /// The API path of this namespace's Apps.
    pub fn apps_path(&self) -> String {
        format!("/apis/example.com/v1/namespaces/{}/apps", self.namespace)
    }

    /// The API path of this namespace's ConfigMaps.
    pub fn config_maps_path(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }
}
