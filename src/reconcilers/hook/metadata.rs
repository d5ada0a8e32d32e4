//! A parent's finalizer, and the labels and annotations that a decorator sets.

use http::Method;
use serde_json::{Map, Value, json};

use super::answer::Edits;
use crate::cache::{ApiClient, News};
use crate::reconcilers::objects::Objects;
use crate::reconcilers::parent::{is_terminating, key_of, uid_of};
use crate::reconcilers::{Failure, field_manager};

/// A parent that changes more often than this while it is being written fails the run.
const ATTEMPTS: usize = 5;

pub(super) struct Editor {
    controller: String,
    finalizer: String,
    api: ApiClient,
    primary: Objects,
}

impl Editor {
    pub(super) fn new(controller: &str, finalizer: &str, api: ApiClient, primary: Objects) -> Self {
        warn_of_leavers(controller, finalizer, &primary);
        Self { controller: controller.to_owned(), finalizer: finalizer.to_owned(), api, primary }
    }

    pub(super) fn holds(&self, parent: &Value) -> bool {
        has_finalizer(parent, &self.finalizer)
    }

    pub(super) async fn set_finalizer(&self, parent: &mut Value, held: bool) -> Result<(), Failure> {
        let action = format!("{} the finalizer {}", if held { "add" } else { "remove" }, self.finalizer);
        let changes = |object: &Value| {
            if self.holds(object) == held {
                return Ok(Map::new());
            }
            if held && is_terminating(object) {
                return Err(Failure::parent_gone());
            }
            let others = finalizers(object).filter(|other| *other != self.finalizer);
            let all: Vec<_> = others.chain(held.then_some(self.finalizer.as_str())).collect();
            Ok(Map::from_iter([("finalizers".to_owned(), json!(all))]))
        };
        match self.patch(parent, &action, false, changes).await {
            Err(failure) if failure.is_parent_gone() && !held => Ok(()),
            result => result,
        }
    }

    /// The edits are `confidential` if they may hold a Secret's value.
    pub(super) async fn decorate(
        &self,
        parent: &mut Value,
        labels: &Edits,
        annotations: &Edits,
        confidential: bool,
    ) -> Result<(), Failure> {
        let changes = |object: &Value| {
            let differing =
                [("labels", labels), ("annotations", annotations)].into_iter().filter(|(field, edits)| {
                    edits
                        .iter()
                        .any(|(key, value)| object["metadata"][field][key].as_str() != value.as_deref())
                });
            Ok(differing.map(|(field, edits)| (field.to_owned(), json!(edits))).collect())
        };
        self.patch(parent, "write the labels and annotations", confidential, changes).await
    }

    /// Writes the metadata that `changes` gives, if any, to the very version that it was given.
    ///
    /// `parent` takes on the new finalizers and version. Nothing else is copied from the API server,
    /// whose answers hold more than a metadata-only controller may see.
    async fn patch(
        &self,
        parent: &mut Value,
        action: &str,
        confidential: bool,
        changes: impl Fn(&Value) -> Result<Map<String, Value>, Failure>,
    ) -> Result<(), Failure> {
        let path = self.primary.resource()?.object_path(&key_of(parent));
        let target = format!("{path}?fieldManager={}", field_manager(&self.controller));
        let failed = |error: crate::cache::ApiError| match error.code() {
            Some(404) => Failure::parent_gone(),
            _ => Failure::request(action, &error, confidential),
        };
        let mut live: Option<Value> = None;
        for _ in 0..ATTEMPTS {
            let object = live.as_ref().unwrap_or(&*parent);
            let mut metadata = changes(object)?;
            if metadata.is_empty() {
                return Ok(());
            }
            metadata.extend(
                ["uid", "resourceVersion"].map(|pin| (pin.to_owned(), object["metadata"][pin].clone())),
            );
            let patch = json!({"metadata": metadata});
            match self
                .api
                .write::<Value>(Method::PATCH, &target, "application/merge-patch+json", &patch)
                .await
            {
                Ok(written) => {
                    // After a conflict `parent` lacks someone's change, so its version has to stay behind too.
                    let fields =
                        ["finalizers"].into_iter().chain(live.is_none().then_some("resourceVersion"));
                    for field in fields {
                        parent["metadata"][field] = written["metadata"][field].clone();
                    }
                    return Ok(());
                }
                Err(error) if error.code() == Some(409) => {}
                Err(error) => return Err(failed(error)),
            }
            let now: Value = self.api.get(&path).await.map_err(&failed)?;
            if uid_of(&now) != uid_of(parent) {
                return Err(Failure::parent_gone());
            }
            live = Some(now);
        }
        Err(Failure::new("Conflict", format!("cannot {action}: the object keeps changing")))
    }
}

/// Whether the garbage collector has been told to delete the children first, or to keep them.
pub(super) fn children_are_spoken_for(parent: &Value) -> bool {
    has_finalizer(parent, "foregroundDeletion") || has_finalizer(parent, "orphan")
}

fn has_finalizer(object: &Value, name: &str) -> bool {
    finalizers(object).any(|finalizer| finalizer == name)
}

fn finalizers(object: &Value) -> impl Iterator<Item = &str> {
    object["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// A parent that leaves the selector is not finalized, so its deletion will wait. Someone has to know why.
fn warn_of_leavers(controller: &str, finalizer: &str, primary: &Objects) {
    let (controller, finalizer) = (controller.to_owned(), finalizer.to_owned());
    let cache = std::sync::Arc::downgrade(&primary.0.cache);
    primary.0.cache.observe(move |news| {
        if let News::Event(change) = news
            && change.deleted
            && change.object.finalizers > 0
            && let Some(last) = cache.upgrade().and_then(|cache| cache.decode::<Value>(&change.object).ok())
            && has_finalizer(&last, &finalizer)
            && !is_terminating(&last)
        {
            tracing::warn!(
                controller,
                object = ?change.object.key,
                finalizer,
                "an object left the selector but keeps the finalizer; deleting it will wait until it is back"
            );
        }
    });
}
