//! A cache, read as JSON.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Failure;
use crate::Store;
use crate::cache::{ApiError, Entry, Filter, Kind, ObjectKey, Resource, Selection};

#[derive(Clone)]
pub(crate) struct Objects(pub(crate) Store<Value>);

impl Objects {
    pub(crate) fn selection(&self) -> &Selection {
        &self.0.cache.selection
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.selection().kind
    }

    /// The `apiVersion` and `kind`.
    pub(crate) fn names(&self) -> (&str, &str) {
        (&self.kind().api_version, &self.kind().kind)
    }

    /// Known before any run, since the cache is complete by then.
    pub(crate) fn resource(&self) -> Result<Arc<Resource>, Failure> {
        self.0
            .cache
            .resource()
            .ok_or_else(|| Failure::new("NotServed", ApiError::NotServed(self.kind().clone(), None)))
    }

    pub(crate) fn get(&self, key: &ObjectKey) -> Option<Value> {
        self.decode(&self.0.entry(key)?)
    }

    /// The object as the API server has it now, if it is in the cache's scope.
    pub(crate) async fn get_live(&self, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        Ok(self.0.cache.read_live(key).await?.and_then(|entry| self.decode(&entry)))
    }

    pub(crate) fn select(&self, filter: &Filter) -> impl Iterator<Item = Value> {
        self.0.entries(filter).into_iter().filter_map(|entry| self.decode(&entry))
    }

    /// The objects of this name, in whichever namespace.
    pub(crate) fn named(&self, name: &str) -> impl Iterator<Item = Value> {
        let entries =
            self.0.entries(&Filter::default()).into_iter().filter(move |entry| entry.key.name() == name);
        entries.filter_map(|entry| self.decode(&entry))
    }

    pub(crate) fn owned_by(&self, uid: &str) -> impl Iterator<Item = Value> {
        self.0.entries_owned_by(uid).into_iter().filter_map(|entry| self.decode(&entry))
    }

    /// An answer of the API server in the form in which the cache will hold it.
    pub(crate) fn as_cached(&self, mut object: Value) -> Value {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        if let Some(fields) = object.as_object_mut().filter(|_| self.selection().metadata_only) {
            fields.retain(|key, _| matches!(key.as_str(), "apiVersion" | "kind" | "metadata"));
        }
        object
    }

    pub(crate) fn decode(&self, entry: &Arc<Entry>) -> Option<Value> {
        let mut object: serde_json::Map<_, _> = self.0.cache.decode(entry).ok()?;
        object.insert("apiVersion".to_owned(), json!(self.kind().api_version));
        object.insert("kind".to_owned(), json!(self.kind().kind));
        Some(object.into())
    }
}
