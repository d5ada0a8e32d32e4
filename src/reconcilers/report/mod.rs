//! Telling a parent's owner how a run went: status, a Ready condition, and an Event on failure.
//!
//! Status is written by merge patch. Server-side apply would fail outright on a CRD whose schema lacks
//! one of the fields, where a patch has that field dropped.

mod event;
mod status;

use http::Method;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use self::status::{Statement, merge_patch};
use super::memo::Memo;
use super::objects::Objects;
use super::parent::{Parent, is_custom, uid_of};
use super::secrets::SecretValues;
use super::{Failure, field_manager};
use crate::cache::{ApiClient, ApiError, Kind};
use crate::text;

const MERGE_PATCH: &str = "application/merge-patch+json";
/// A parent that changes more often than this while its status is being written fails the run.
const ATTEMPTS: usize = 5;

/// What a run that did not fail has to report.
#[derive(Default)]
pub(crate) struct Success {
    /// Fields of the status. One that an earlier run set, and this one does not, is removed.
    /// `None` keeps them all.
    pub(crate) status: Option<Map<String, Value>>,
    /// What is not done yet. If there is anything, the parent is not Ready.
    pub(crate) waiting: Vec<String>,
}

/// How a controller writes a status.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    /// Add a Ready condition.
    pub(crate) ready: bool,
    pub(crate) observed_generation: bool,
    /// A run's fields replace the status, other writers' fields included.
    pub(crate) whole: bool,
    /// A run's fields were worked out from the status that it saw, so must not overwrite a later one.
    pub(crate) yields: bool,
}

impl Style {
    /// Keeps other writers' fields. `report_status` is the controller's setting.
    pub(crate) fn merged(primary: &Kind, report_status: Option<bool>) -> Self {
        let automatic = report_status.unwrap_or(is_custom(primary));
        Self { ready: automatic, observed_generation: automatic, whole: false, yields: false }
    }
}

pub(crate) struct Reporter {
    controller: String,
    /// The other controllers of the same kind.
    peers: Vec<String>,
    pub(crate) style: Style,
    api: ApiClient,
    primary: Objects,
    /// Statuses that do not look like their statement, but are all that it gives.
    settled: Memo,
    announced: Memo,
}

impl Reporter {
    pub(crate) fn new(
        controller: &str,
        peers: Vec<String>,
        style: Style,
        api: ApiClient,
        primary: Objects,
    ) -> Self {
        Self {
            controller: controller.to_owned(),
            // Two that each replaced the whole status would undo each other for ever.
            style: Style { whole: style.whole && peers.is_empty(), ..style },
            peers,
            api,
            primary,
            settled: Memo::default(),
            announced: Memo::default(),
        }
    }

    /// Reports a run's result, and gives it back with the values of Secrets hidden.
    pub(crate) async fn report(
        &self,
        parent: Parent<'_>,
        result: Result<Success, Failure>,
        secrets: &SecretValues,
    ) -> Result<(), Failure> {
        let result = match result {
            Ok(Success { status, waiting }) => {
                let unready = (!waiting.is_empty()).then(|| ("Waiting", secrets.hide(waiting.join("; "))));
                self.write_status(parent, status, unready, secrets).await
            }
            Err(failure) => Err(failure),
        };
        let Err(failure) = result else {
            self.announced.forget(parent.uid());
            return Ok(());
        };
        Err(self.report_failure(parent, failure, None, secrets).await)
    }

    /// As [`Self::report`], for a failed run that may still have a `status` to write.
    pub(crate) async fn report_failure(
        &self,
        parent: Parent<'_>,
        mut failure: Failure,
        status: Option<Map<String, Value>>,
        secrets: &SecretValues,
    ) -> Failure {
        failure.message = text::clipped(secrets.hide(failure.message));
        if !failure.is_parent_gone() {
            let unready = Some((failure.reason, failure.message.clone()));
            if let Err(error) = self.write_status(parent, status, unready, secrets).await {
                tracing::debug!(%error, "cannot put the failure in the status");
            }
            self.record_event(parent, &failure).await;
        }
        failure
    }

    /// With no `fields`, those of earlier runs stay.
    async fn write_status(
        &self,
        parent: Parent<'_>,
        fields: Option<Map<String, Value>>,
        unready: Option<(&str, String)>,
        secrets: &SecretValues,
    ) -> Result<(), Failure> {
        let resource = self.primary.resource()?;
        let has_fields = fields.as_ref().is_some_and(|fields| !fields.is_empty());
        let Style { ready, observed_generation, whole, .. } = self.style;
        let can_have_status = resource.has_status || is_custom(&resource.kind);
        let restates = fields.is_some() && can_have_status && (whole || observed_generation);
        if !has_fields && !ready && !restates {
            return Ok(());
        }
        if !can_have_status {
            return Err(Failure::new("NoStatus", format!("a {} has no status to write", resource.kind.kind)));
        }
        // Without the subresource, writing the generation would raise it, for ever.
        let generation = parent.object["metadata"]["generation"].as_i64().filter(|_| resource.has_status);
        let tidy = fields.is_some();
        let statement = Statement {
            fields: fields.unwrap_or_default(),
            ready: ready.then(|| self.ready_condition(unready, generation)),
            observed_generation: generation.filter(|_| observed_generation),
            whole: whole && tidy,
        };
        let path = resource.object_path(&parent.key());
        let patched = self.patch_status(parent, &statement, tidy, &path, resource.has_status).await;
        match patched {
            Ok(true) => Ok(()),
            Err(error) if error.code() != Some(404) => {
                Err(Failure::request("write the status", &error, secrets.any()))
            }
            _ => Err(Failure::parent_gone()),
        }
    }

    fn ready_condition(&self, unready: Option<(&str, String)>, generation: Option<i64>) -> Value {
        let (status, reason, message) = match unready {
            Some((reason, why)) => ("False", reason, text::clipped(format!("{}: {why}", self.controller))),
            None => ("True", "Reconciled", String::new()),
        };
        let mut ready = json!({"type": "Ready", "status": status, "reason": reason, "message": message});
        if let Some(generation) = generation {
            ready["observedGeneration"] = json!(generation);
        }
        ready
    }

    /// False if the parent has been replaced by a namesake.
    async fn patch_status(
        &self,
        parent: Parent<'_>,
        statement: &Statement,
        tidy: bool,
        path: &str,
        subresource: bool,
    ) -> Result<bool, ApiError> {
        let status = &parent.object["status"];
        if self.settled.knows(parent.uid(), &(statement, status)) {
            return Ok(true);
        }
        // Only `managedFields`, which the cache lacks, tells another writer's field from a stale one of ours.
        let has_others =
            status.as_object().is_some_and(|status| !status.keys().all(|key| statement.covers(key)));
        let mut read = self.primary.selection().metadata_only || (tidy && has_others && !statement.whole);
        let manager = field_manager(&self.controller);
        let target = format!("{path}{}?fieldManager={manager}", if subresource { "/status" } else { "" });
        let (mut attempts, mut conflict) = (1..ATTEMPTS, None);
        let yields = tidy && self.style.yields && !self.primary.selection().metadata_only;
        loop {
            let live: Option<Value> = if read { Some(self.api.get(path).await?) } else { None };
            let object = live.as_ref().unwrap_or(parent.object);
            if uid_of(object) != parent.uid() {
                return Ok(false);
            }
            if let Some(conflict) = conflict.take().filter(|_| yields && object["status"] != *status) {
                return Err(conflict);
            }
            let mut stale = if tidy { written_by(&manager, object) } else { Vec::new() };
            stale.retain(|field| !statement.covers(field));
            let before = object.get("status").cloned().unwrap_or_else(|| json!({}));
            let after = statement.applied_to(&before, &stale, &self.peers, &timestamp());
            let stored = match merge_patch(&before, &after) {
                None => before,
                Some(patch) => {
                    let pins = json!({"uid": parent.uid(), "resourceVersion": object["metadata"]["resourceVersion"]});
                    let patch = json!({"metadata": pins, "status": patch});
                    match self.api.write::<Value>(Method::PATCH, &target, MERGE_PATCH, &patch).await {
                        Err(error) if error.code() == Some(409) && attempts.next().is_some() => {
                            (read, conflict) = (true, Some(error));
                            continue;
                        }
                        answer => answer?.get_mut("status").map(Value::take).unwrap_or_default(),
                    }
                }
            };
            if read || stored != after {
                self.settled.note(parent.uid(), &(statement, &stored));
            } else {
                self.settled.forget(parent.uid());
            }
            return Ok(true);
        }
    }
}

/// The fields of the status that `manager` was the last to set.
fn written_by(manager: &str, object: &Value) -> Vec<String> {
    let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
    let ours = entries.filter(|entry| entry["manager"] == manager);
    let fields = ours.filter_map(|entry| entry["fieldsV1"]["f:status"].as_object()).flat_map(Map::keys);
    fields.filter_map(|field| field.strip_prefix("f:").map(str::to_owned)).collect()
}

fn timestamp() -> String {
    format!("{:.0}", Timestamp::now())
}
