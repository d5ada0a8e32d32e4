//! Requests as each kind of webhook sender makes them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Method;
use ring::hmac;
use serde_json::{Value, json};

use super::{Cluster, Reply, Server};

/// It suits every sender: Standard Webhooks needs this form.
pub const SECRET: &str = "whsec_cmlnaHQtc2VjcmV0";
pub const WRONG_SECRET: &str = "whsec_d3Jvbmctc2VjcmV0";

pub fn hmac_sha256(key: impl AsRef<[u8]>, message: impl AsRef<[u8]>) -> hmac::Tag {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_ref()), message.as_ref())
}

/// An entry of `receivers` with [`SECRET`], for the controller `apps` unless `settings` names another.
pub fn receiver(cluster: &Cluster, name: &str, sender: &str, mut settings: Value) -> Value {
    (settings["name"], settings["sender"]) = (json!(name), json!(sender));
    settings["secretFile"] = json!(cluster.write(&format!("{name}.secret"), format!("{SECRET}\n")));
    settings.as_object_mut().unwrap().entry("controller").or_insert(json!("apps"));
    settings
}

/// A configuration from [`controllers`](super::controllers), with more top-level settings.
pub fn with_settings(config: String, settings: Value) -> String {
    let mut config: Value = config.parse().unwrap();
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    config.to_string()
}

pub struct Webhook<'a> {
    pub receiver: &'a str,
    pub sender: &'a str,
    pub secret: &'a str,
    pub event: &'a str,
    pub id: String,
    pub body: Value,
}

impl<'a> Webhook<'a> {
    /// An authentic `push` with an id of its own.
    pub fn new(receiver: &'a str, sender: &'a str, body: Value) -> Self {
        Self { receiver, sender, secret: SECRET, event: "push", id: fastrand::u64(..).to_string(), body }
    }

    pub async fn send(&self, server: &Server) -> Reply {
        Reply::to(self.request(server)).await
    }

    pub fn request(&self, server: &Server) -> reqwest::RequestBuilder {
        let Self { receiver, sender, secret, event, id, .. } = self;
        let mut body = self.body.clone();
        match *sender {
            "harbor" | "standard-webhooks" => body["type"] = json!(event),
            "grafana" | "bearer" => body["status"] = json!(event),
            _ => {}
        }
        let body = body.to_string();
        let signature = hex::encode(hmac_sha256(secret, &body));
        let headers = match *sender {
            "github" => format!(
                "X-GitHub-Event: {event}\nX-GitHub-Delivery: {id}\nX-Hub-Signature-256: sha256={signature}"
            ),
            "gitlab" => format!("X-Gitlab-Event: {event}\nIdempotency-Key: {id}\nX-Gitlab-Token: {secret}"),
            "gitea" => {
                format!("X-Gitea-Event: {event}\nX-Gitea-Delivery: {id}\nX-Gitea-Signature: {signature}")
            }
            "bitbucket" => {
                format!("X-Event-Key: {event}\nX-Request-UUID: {id}\nX-Hub-Signature: sha256={signature}")
            }
            "harbor" => format!("Authorization: {secret}"),
            "grafana" => format!("X-Grafana-Alerting-Signature: {signature}"),
            "standard-webhooks" => self.standard_headers(&body),
            "gitlab-signing" => format!("X-Gitlab-Event: {event}\n{}", self.standard_headers(&body)),
            "cloudevents" => {
                format!(
                    "Authorization: Bearer {secret}\nce-specversion: 1.0\nce-source: /ci\nce-id: {id}\nce-type: {event}"
                )
            }
            "hmac" => format!("X-Signature: sha256={signature}"),
            "bearer" => format!("Authorization: Bearer {secret}"),
            "url-token" => String::new(),
            other => panic!("no test speaks as {other}"),
        };
        let query = if *sender == "url-token" { format!("?token={secret}") } else { String::new() };
        let request = server.request(Method::POST, &format!("/webhooks/{receiver}{query}"));
        let headers = headers.lines().filter_map(|line| line.split_once(": "));
        let request = headers.fold(request, |request, (name, value)| request.header(name, value));
        request.header("content-type", "application/json").body(body)
    }

    fn standard_headers(&self, body: &str) -> String {
        let (id, now) = (&self.id, jiff::Timestamp::now().as_second());
        let key = BASE64.decode(self.secret.trim_start_matches("whsec_")).unwrap();
        let signature = BASE64.encode(hmac_sha256(key, format!("{id}.{now}.{body}")));
        format!("webhook-id: {id}\nwebhook-timestamp: {now}\nwebhook-signature: v1,{signature}")
    }
}

impl Server {
    /// The names of the objects that a webhook triggered, once all have succeeded.
    pub async fn triggered_by(&self, answer: Reply) -> Vec<String> {
        let answer = answer.expect(202);
        let id = self.receipt_of(&answer).await;
        let receipt = self.get(&format!("/v1/receipts/{id}?wait=100s")).await.expect(200);
        assert_eq!(receipt["state"], "succeeded", "{receipt}");
        receipt["objects"]
            .as_array()
            .unwrap()
            .iter()
            .map(|object| object["name"].as_str().unwrap().into())
            .collect()
    }

    /// The receipt that an answer names, or that its delivery comes to have.
    pub async fn receipt_of(&self, answer: &Value) -> String {
        let id = answer["id"].as_str().unwrap();
        if !id.starts_with("delivery-") {
            return id.into();
        }
        super::eventually_some("the delivery has a receipt", async || {
            for receiver in self.get("/v1/receivers").await.expect(200)["items"].as_array()? {
                let deliveries = self.deliveries(receiver["name"].as_str()?).await;
                if let Some(delivery) = deliveries.iter().find(|delivery| delivery["id"] == id) {
                    return delivery["receipt"].as_str().map(String::from);
                }
            }
            None
        })
        .await
    }

    pub async fn deliveries(&self, receiver: &str) -> Vec<Value> {
        self.get(&format!("/v1/receivers/{receiver}/deliveries")).await.expect(200)["items"]
            .as_array()
            .unwrap()
            .clone()
    }
}
