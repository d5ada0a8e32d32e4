//! Pods as a real API server sent them, and copies of them that look like later rollouts.

use anyhow::{Context, Result};
use fastrand::Rng;
use http::Request;
use kube::Client;
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Hashes, digests and the last part of a UID have at least this many hex digits; words and times do not.
const SHORTEST_HASH: usize = 10;

pub struct Recorded {
    pub name: String,
    version: String,
    json: String,
}

pub async fn record(client: &Client) -> Result<Vec<Recorded>> {
    #[derive(Deserialize)]
    struct List<'a> {
        #[serde(borrow)]
        items: Vec<&'a RawValue>,
    }
    #[derive(Deserialize)]
    struct Item {
        metadata: ObjectMeta,
    }
    let text = client.request_text(Request::get("/api/v1/pods").body(Vec::new())?).await?;
    let recorded = |item: &RawValue| {
        let Item { metadata } = serde_json::from_str(item.get())?;
        let (name, version) = metadata.name.zip(metadata.resource_version).context("a Pod with no name")?;
        Ok(Recorded { name, version, json: item.get().to_owned() })
    };
    serde_json::from_str::<List>(&text)?.items.into_iter().map(recorded).collect()
}

impl Recorded {
    /// The Pod's JSON. Each rollout after 0 has its own name, UID, template hash and digests.
    pub fn render(&self, rollout: u64, version: u64, restarts: u32) -> Vec<u8> {
        let field = |key: &str, value: &str| format!(r#""{key}":"{value}""#);
        let mut json = self
            .json
            .replacen(
                &field("resourceVersion", &self.version),
                &field("resourceVersion", &version.to_string()),
                1,
            )
            .replacen(r#""restartCount":0"#, &format!(r#""restartCount":{restarts}"#), 1);
        if rollout == 0 {
            return json.into_bytes();
        }
        json =
            json.replacen(&field("name", &self.name), &field("name", &format!("{}-{rollout}", self.name)), 1);
        let mut json = json.into_bytes();
        for hash in json.split_mut(|byte| !matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
            if hash.len() >= SHORTEST_HASH {
                rehash(hash, rollout);
            }
        }
        json
    }
}

/// Equal hashes stay equal within a rollout, so replicas still share what they did.
fn rehash(hash: &mut [u8], rollout: u64) {
    let seed = hash.iter().fold(rollout, |seed, &digit| seed.wrapping_mul(31).wrapping_add(digit.into()));
    let mut rng = Rng::with_seed(seed);
    hash.fill_with(|| rng.digit(16) as u8);
}
