//! The requests that bring children in line with a plan.
//!
//! Each write carries a precondition, so it lands only on the very object whose owner was checked, or
//! where there is none. When that fails the child is read live and judged again.

use http::Method;
use serde_json::{Value, json};

use super::manifest::Manifest;
use super::{Brood, Plan, Update, diff};
use crate::cache::{ApiError, ObjectKey};
use crate::reconcilers::parent::{is_terminating, uid_of};
use crate::reconcilers::{Failure, field_manager, memo};

/// A child that changes more often than this while it is being written fails the run.
const ATTEMPTS: usize = 8;
/// No object has this version. An apply that asks for it conflicts with any that exists, yet still creates.
const NO_SUCH_VERSION: &str = "1";

enum Step {
    Unchanged,
    Written(Value),
    /// What was known of the child is stale, or too little.
    Read,
    /// Its namespace is being deleted, which can take days, and must not hold up children elsewhere.
    Homeless,
}

impl Brood<'_> {
    /// Creates and updates in order, and stops at the first failure. Gives the children that it changed.
    pub(crate) async fn apply(&mut self, plan: &Plan) -> Result<Vec<String>, Failure> {
        self.terminating.clear();
        self.homeless.clear();
        let mut changed = Vec::new();
        for (position, wanted) in &plan.wanted {
            if self.sync(*position, wanted).await? {
                changed.push(wanted.to_string());
            }
        }
        Ok(changed)
    }

    /// Deletes the observed children that the plan does not have, and gives them.
    pub(crate) async fn prune(&mut self, plan: &Plan) -> Result<Vec<String>, Failure> {
        let unwanted =
            self.observed.iter().filter(|(id, child)| !plan.spared.contains(id) && !is_terminating(child));
        let unwanted: Vec<_> = unwanted.map(|(id, _)| id.clone()).collect();
        let mut pruned = Vec::new();
        for id in unwanted {
            let Some(child) = self.observed.remove(&id) else { continue };
            pruned.push(self.prune_one(id.0, &id.1, child).await?);
        }
        Ok(pruned)
    }

    async fn prune_one(&self, position: usize, key: &ObjectKey, mut child: Value) -> Result<String, Failure> {
        let name = format!("{} {key}", self.children.owned[position].objects.kind().kind);
        for _ in 0..ATTEMPTS {
            if self.delete(position, key, &child).await? {
                return Ok(name);
            }
            let ours = |live: &Value| {
                self.parent.controls(live) && Manifest::controller_on(live) == Some(&self.children.controller)
            };
            match self.read(position, key).await?.filter(ours) {
                Some(live) => child = live,
                None => return Ok(name),
            }
        }
        Err(contended(name))
    }

    async fn sync(&mut self, position: usize, wanted: &Manifest) -> Result<bool, Failure> {
        let (id, objects) = ((position, wanted.key.clone()), &self.children.owned[position].objects);
        let (mut found, mut live) = (self.observed.get(&id).cloned(), false);
        for _ in 0..ATTEMPTS {
            let step = match &found {
                None => self.create(position, wanted).await?,
                Some(child) if is_terminating(child) => {
                    self.terminating.push(wanted.to_string());
                    Step::Unchanged
                }
                Some(child) => self.update(position, wanted, child, live).await?,
            };
            match step {
                Step::Read => (found, live) = (self.read_own(position, wanted).await?, true),
                Step::Homeless => {
                    self.homeless.push(wanted.to_string());
                    return Ok(false);
                }
                Step::Unchanged => {
                    self.observed.extend(found.filter(|_| live).map(|child| (id, objects.as_cached(child))));
                    return Ok(false);
                }
                Step::Written(child) => {
                    let version = |child: &Value| child["metadata"]["resourceVersion"].clone();
                    let changed = found.is_none_or(|before| version(&before) != version(&child));
                    let child = objects.as_cached(child);
                    if !diff::plainly_same(wanted, &child) {
                        self.note_rewritten(position, wanted, &child);
                    }
                    self.observed.insert(id, child);
                    tracing::debug!(child = %self.secrets.hide(wanted.to_string()), changed, "applied");
                    return Ok(changed);
                }
            }
        }
        Err(contended(wanted.to_string()))
    }

    async fn create(&mut self, position: usize, wanted: &Manifest) -> Result<Step, Failure> {
        self.confirm_parent().await?;
        self.write(position, wanted, &json!({"resourceVersion": NO_SUCH_VERSION})).await
    }

    async fn update(
        &mut self,
        position: usize,
        wanted: &Manifest,
        child: &Value,
        live: bool,
    ) -> Result<Step, Failure> {
        let strategy = self.children.owned[position].update;
        if strategy == Update::OnDelete {
            return Ok(Step::Unchanged);
        }
        if diff::same_manifest(wanted, child) {
            if !live {
                let known = diff::plainly_same(wanted, child)
                    || self.children.rewritten.knows(uid_of(child), &self.situation(position, wanted, child));
                return Ok(if known { Step::Unchanged } else { Step::Read });
            }
            let drifted = diff::drifted(wanted, child, &field_manager(&self.children.controller));
            if !drifted || (strategy == Update::Recreate && self.would_stay(position, wanted, child).await?) {
                self.note_rewritten(position, wanted, child);
                return Ok(Step::Unchanged);
            }
        }
        if strategy == Update::InPlace {
            return self.write(position, wanted, &preconditions(child)).await;
        }
        self.confirm_parent().await?;
        if !self.is_creatable(position, wanted).await? {
            return Ok(Step::Homeless);
        }
        match self.delete(position, &wanted.key, child).await? {
            true => self.create(position, wanted).await,
            false => Ok(Step::Read),
        }
    }

    /// The cache can be behind, and the garbage collector quick: a child's absence may be the first
    /// news of its parent's deletion.
    async fn confirm_parent(&mut self) -> Result<(), Failure> {
        if !self.parent_confirmed {
            let live = self.children.primary.get_live(&self.parent.key()).await;
            let live = live.map_err(|error| Failure::request("read the parent", &error, false))?;
            self.parent_confirmed = live.is_some_and(|live| {
                uid_of(&live) == self.parent.uid()
                    && is_terminating(&live) == is_terminating(self.parent.object)
            });
        }
        self.parent_confirmed.then_some(()).ok_or_else(Failure::parent_gone)
    }

    async fn write(
        &self,
        position: usize,
        wanted: &Manifest,
        preconditions: &Value,
    ) -> Result<Step, Failure> {
        match self.send(position, wanted, preconditions, "").await? {
            Ok(child) => Ok(Step::Written(child)),
            Err(error) if error.code() == Some(409) => Ok(Step::Read),
            Err(error) if is_namespace_terminating(&error) => Ok(Step::Homeless),
            Err(error) => Err(self.failed("apply", wanted, &error)),
        }
    }

    /// Deleting cannot be undone, so the API server is asked whether applying would change anything.
    async fn would_stay(&self, position: usize, wanted: &Manifest, live: &Value) -> Result<bool, Failure> {
        match self.send(position, wanted, &json!({"uid": uid_of(live)}), "&dryRun=All").await? {
            Ok(after) => Ok(content(&after) == content(live)),
            Err(error) if matches!(error.code(), Some(409 | 422)) => Ok(false),
            Err(error) => Err(self.failed("apply", wanted, &error)),
        }
    }

    /// A child is not deleted for a replacement that the API server would refuse. False if the reason is
    /// that its namespace is being deleted.
    async fn is_creatable(&self, position: usize, wanted: &Manifest) -> Result<bool, Failure> {
        let collection =
            self.children.owned[position].objects.resource()?.collection_path(wanted.key.namespace());
        let path = format!("{collection}?dryRun=All&fieldValidation=Strict");
        match self.children.api.write::<Value>(Method::POST, &path, "application/json", &wanted.body).await {
            // The old child still holds its name, its ports and its share of a quota.
            Err(ApiError::Refused { code, message, .. })
                if code == 409
                    || message.contains("already allocated")
                    || message.contains("exceeded quota") =>
            {
                Ok(true)
            }
            Err(error) if is_namespace_terminating(&error) => Ok(false),
            answer => answer.map(|_| true).map_err(|error| self.failed("recreate", wanted, &error)),
        }
    }

    async fn send(
        &self,
        position: usize,
        wanted: &Manifest,
        preconditions: &Value,
        options: &str,
    ) -> Result<Result<Value, ApiError>, Failure> {
        let manager = field_manager(&self.children.controller);
        let path =
            format!("{}?fieldManager={manager}&force=true{options}", self.path(position, &wanted.key)?);
        let mut body = wanted.body.clone();
        for (field, value) in preconditions.as_object().into_iter().flatten() {
            body["metadata"][field] = value.clone();
        }
        Ok(self.children.api.write(Method::PATCH, &path, "application/apply-patch+yaml", &body).await)
    }

    /// False if the child has changed since it was read.
    async fn delete(&self, position: usize, key: &ObjectKey, child: &Value) -> Result<bool, Failure> {
        let options = json!({"preconditions": preconditions(child), "propagationPolicy": "Background"});
        let path = self.path(position, key)?;
        self.children.rewritten.forget(uid_of(child));
        match self.children.api.write::<Value>(Method::DELETE, &path, "application/json", &options).await {
            Err(error) if error.code() == Some(409) => Ok(false),
            Err(error) if error.code() != Some(404) => {
                let kind = &self.children.owned[position].objects.kind().kind;
                Err(Failure::request(format_args!("delete {kind} {key}"), &error, self.secrets.any()))
            }
            _ => Ok(true),
        }
    }

    /// Reads a child live, whatever the cache's selectors, and fails if it is someone else's.
    pub(super) async fn read_own(
        &self,
        position: usize,
        wanted: &Manifest,
    ) -> Result<Option<Value>, Failure> {
        let found = self.read(position, &wanted.key).await?;
        found.as_ref().map_or(Ok(()), |found| self.check_ours(wanted, found))?;
        Ok(found)
    }

    async fn read(&self, position: usize, key: &ObjectKey) -> Result<Option<Value>, Failure> {
        match self.children.api.get(&self.path(position, key)?).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            found => found.map(Some).map_err(|error| {
                let kind = &self.children.owned[position].objects.kind().kind;
                Failure::request(format_args!("read {kind} {key}"), &error, false)
            }),
        }
    }

    fn path(&self, position: usize, key: &ObjectKey) -> Result<String, Failure> {
        Ok(self.children.owned[position].objects.resource()?.object_path(key))
    }

    fn failed(&self, verb: &str, wanted: &Manifest, error: &ApiError) -> Failure {
        Failure::request(format_args!("{verb} {wanted}"), error, self.secrets.any())
    }

    fn note_rewritten(&self, position: usize, wanted: &Manifest, child: &Value) {
        self.children.rewritten.note(uid_of(child), &self.situation(position, wanted, child));
    }

    /// Changes with the manifest and with anything in the child that a manifest can set.
    fn situation(&self, position: usize, wanted: &Manifest, child: &Value) -> u64 {
        let metadata = &child["metadata"];
        if !self.children.owned[position].objects.selection().metadata_only {
            return memo::hash(&(&wanted.body, content(child)));
        }
        let version = metadata.get("generation").unwrap_or(&metadata["resourceVersion"]);
        memo::hash(&(&wanted.body, version, settable_metadata(child)))
    }
}

/// All that a manifest can set.
fn content(child: &Value) -> (Vec<(&String, &Value)>, [&Value; 4]) {
    let fields = child.as_object().into_iter().flatten();
    let mut fields: Vec<_> =
        fields.filter(|(key, _)| !matches!(key.as_str(), "metadata" | "status")).collect();
    fields.sort_by_key(|(key, _)| *key);
    (fields, settable_metadata(child))
}

fn settable_metadata(child: &Value) -> [&Value; 4] {
    ["annotations", "finalizers", "labels", "ownerReferences"].map(|field| &child["metadata"][field])
}

fn preconditions(child: &Value) -> Value {
    json!({"uid": child["metadata"]["uid"], "resourceVersion": child["metadata"]["resourceVersion"]})
}

fn is_namespace_terminating(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused { code: 403, message, .. } if message.ends_with("because it is being terminated"))
}

fn contended(child: String) -> Failure {
    Failure::new("Conflict", format!("{child} kept changing while it was being written"))
}
