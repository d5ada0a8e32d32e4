//! A controller that has been declared.

use std::{marker::PhantomData, sync::Arc};

use super::{Doorbell, Engine, TriggerError};
use crate::{
    cache::{Filter, LabelSelector, ObjectRef, Store},
    queue::{Accepted, Cause},
};

/// Triggers a controller's objects from code. Cheap to clone; the controller runs without it too.
///
/// A trigger starts the [`Doorbell`] if nothing else has.
pub struct Controller<K> {
    bell: Doorbell,
    pub(crate) engine: Arc<Engine>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Controller<K> {
    pub(super) fn new(bell: Doorbell, engine: Arc<Engine>) -> Self {
        Self { bell, engine, kind: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.engine.name
    }

    /// Its primary objects.
    pub fn store(&self) -> Store<K> {
        Store::new(self.engine.primary.clone())
    }

    /// Runs an object next. The receipt is settled only by a run that starts after this call, and that
    /// sees the object at least as new as it is now.
    pub async fn trigger(&self, object: ObjectRef<K>) -> Result<Accepted, TriggerError> {
        self.started().trigger_one(object.key, Cause::Trigger).await
    }

    /// Triggers several objects, with one receipt.
    pub async fn trigger_many(
        &self,
        objects: impl IntoIterator<Item = ObjectRef<K>>,
    ) -> Result<Accepted, TriggerError> {
        let keys = objects.into_iter().map(|object| object.key).collect();
        self.started().trigger_named(keys, Cause::Trigger).await
    }

    /// Triggers the objects whose labels match, in one namespace or in all, with one receipt.
    pub async fn trigger_matching(
        &self,
        namespace: Option<&str>,
        labels: &LabelSelector,
    ) -> Result<Accepted, TriggerError> {
        let filter = Filter { namespace: namespace.map(Into::into), labels: labels.clone() };
        self.started().trigger_matching(&filter, Cause::Trigger).await
    }

    fn started(&self) -> &Engine {
        self.bell.start();
        &self.engine
    }
}

impl<K> Clone for Controller<K> {
    fn clone(&self) -> Self {
        Self::new(self.bell.clone(), self.engine.clone())
    }
}

impl<K> std::fmt::Debug for Controller<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Controller").field(&self.name()).finish()
    }
}
