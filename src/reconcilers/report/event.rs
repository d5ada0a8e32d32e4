//! A Warning Event for a failed run, so that `kubectl describe` shows it.

use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Reporter, timestamp};
use crate::cache::ApiError;
use crate::reconcilers::parent::Parent;
use crate::reconcilers::{Failure, field_manager, memo};

/// A failure that lasts is recorded again this often, because Events expire after an hour.
const REPEAT_SECONDS: i64 = 600;
/// The API server's limit for a message.
const MAX_MESSAGE_BYTES: usize = 1024;

impl Reporter {
    /// One failure is one Event, however often it is retried. Not being able to record it fails nothing.
    pub(super) async fn record_event(&self, parent: Parent<'_>, failure: &Failure) {
        let situation = (&failure.message, Timestamp::now().as_second() / REPEAT_SECONDS);
        if self.announced.knows(parent.uid(), &situation) {
            return;
        }
        self.announced.note(parent.uid(), &situation);
        if let Err(error) = self.send_event(parent, failure).await {
            tracing::warn!(%error, "cannot record an Event");
        }
    }

    async fn send_event(&self, parent: Parent<'_>, failure: &Failure) -> Result<Value, ApiError> {
        // The same name each time, so that a restart or another replica finds the Event again.
        let name =
            format!("doorbell.{:016x}", memo::hash(&(parent.uid(), &self.controller, &failure.message)));
        let events = format!("/api/v1/namespaces/{}/events", parent.namespace().unwrap_or("default"));
        let (now, component) = (timestamp(), field_manager(&self.controller));
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": parent.kind.api_version,
                "kind": parent.kind.kind,
                "namespace": parent.namespace(),
                "name": parent.key().name(),
                "uid": parent.uid(),
            },
            "type": "Warning",
            "reason": failure.reason,
            "message": failure.message[..failure.message.floor_char_boundary(MAX_MESSAGE_BYTES)],
            "source": {"component": component},
            "reportingComponent": component,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        });
        match self.api.write(Method::POST, &events, "application/json", &event).await {
            Err(error) if error.code() == Some(409) => {
                let patch = json!({"lastTimestamp": now});
                self.api.write(Method::PATCH, &format!("{events}/{name}"), super::MERGE_PATCH, &patch).await
            }
            answer => answer,
        }
    }
}
