//! Everything that can be checked before the first write.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::manifest::{Manifest, place};
use super::{Brood, ChildId};
use crate::cache::{Labels, Selection};
use crate::reconcilers::Failure;

/// What is asked for may come from a tenant's object, which must not be able to fill the cluster.
const MAX_CHILDREN: usize = 5000;

/// The children that a parent is to have.
pub(crate) struct Plan {
    /// In the order in which they are applied, each with the position of its kind in `owns`.
    pub(super) wanted: Vec<(usize, Manifest)>,
    /// All that is spared by pruning.
    pub(super) spared: BTreeSet<ChildId>,
}

impl Brood<'_> {
    /// Checks the `wanted` children. Those `left_alone` need only a kind and a name; they are neither
    /// written nor pruned.
    pub(crate) async fn plan<'v>(
        &mut self,
        wanted: Vec<Value>,
        left_alone: impl IntoIterator<Item = &'v Value>,
    ) -> Result<Plan, Failure> {
        self.secrets.note(&wanted);
        if wanted.len() > MAX_CHILDREN {
            return Err(invalid(format!(
                "{} children are asked for; the limit is {MAX_CHILDREN}",
                wanted.len()
            )));
        }
        let mut plan = Plan { wanted: Vec::with_capacity(wanted.len()), spared: BTreeSet::new() };
        for child in wanted {
            let (position, key) = self.identify(&child)?;
            let selection = self.children.owned[position].objects.selection();
            let refuse = |why: String| invalid(format!("the child {} {key}: {why}", selection.kind.kind));
            if !plan.spared.insert((position, key.clone())) {
                return Err(refuse("it is asked for twice".to_owned()));
            }
            let controller = &self.children.controller;
            let manifest = Manifest::new(child, selection.kind.clone(), key.clone(), self.parent, controller);
            let manifest = manifest.map_err(refuse)?;
            check_in_scope(&manifest, selection).map_err(refuse)?;
            plan.wanted.push((position, manifest));
        }
        for child in left_alone {
            plan.spared.insert(self.identify(child)?);
        }
        for (position, manifest) in &plan.wanted {
            self.check_name_is_ours(*position, manifest).await?;
        }
        Ok(plan)
    }

    fn identify(&self, child: &Value) -> Result<ChildId, Failure> {
        let (Some(api_version), Some(kind)) = (child["apiVersion"].as_str(), child["kind"].as_str()) else {
            return Err(invalid("a child must be an object with an `apiVersion` and a `kind`".to_owned()));
        };
        let owned = &self.children.owned;
        let position = owned.iter().position(|owned| owned.objects.names() == (api_version, kind));
        let position = position.ok_or_else(|| {
            invalid(format!(
                "a child has the undeclared kind {kind:?} of {api_version:?}, which is not in `owns`"
            ))
        })?;
        let key =
            place(child, owned[position].objects.resource()?.namespaced, self.parent).map_err(|why| {
                let name = child["metadata"]["name"].as_str().unwrap_or_default();
                invalid(format!("the child {kind} {name:?}: {why}"))
            })?;
        Ok((position, key))
    }

    /// A namesake that appears after this check is found when the child is created.
    async fn check_name_is_ours(&mut self, position: usize, wanted: &Manifest) -> Result<(), Failure> {
        if self.observed.contains_key(&(position, wanted.key.clone())) {
            return Ok(());
        }
        let objects = &self.children.owned[position].objects;
        let sees_all = objects.selection().labels.selects_all() && objects.selection().fields.is_empty();
        // A namesake in the cache may be one that has just been deleted, so it is read live too.
        if !sees_all || objects.get(&wanted.key).is_some() {
            let own = self.read_own(position, wanted).await?;
            self.observed.extend(own.map(|child| ((position, wanted.key.clone()), objects.as_cached(child))));
        }
        Ok(())
    }

    /// Fails unless `found` may be overwritten by `wanted`.
    pub(super) fn check_ours(&self, wanted: &Manifest, found: &Value) -> Result<(), Failure> {
        let parent = format!("{} {}", self.parent.kind.kind, self.parent.key());
        let why = match Manifest::controller_on(found) {
            _ if !self.parent.controls(found) => format!("exists and is not owned by {parent}"),
            Some(other) if other != self.children.controller => {
                format!("belongs to the controller {other:?}")
            }
            _ => return Ok(()),
        };
        Err(Failure::new("NotOwned", format!("{wanted} {why}, so it is left alone")))
    }
}

/// A child that the cache cannot see would never be mended or pruned.
fn check_in_scope(child: &Manifest, selection: &Selection) -> Result<(), String> {
    if selection.watch_of(child.key.namespace()).is_none() {
        return Err("it is outside the `namespaces` of its entry in `owns`".to_owned());
    }
    let labels = Labels::deserialize(&child.body["metadata"]["labels"]).unwrap_or_default();
    if !selection.labels.matches(&labels) {
        return Err("its labels do not match the `labelSelector` of its entry in `owns`".to_owned());
    }
    Ok(())
}

fn invalid(message: String) -> Failure {
    Failure::new("InvalidChild", message)
}
