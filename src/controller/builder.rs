//! Declaring a controller.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryFutureExt, future, stream::BoxStream};
use kube::Resource;
use serde::de::DeserializeOwned;

use super::{
    Action, Controller, Doorbell, Engine, Failure,
    engine::{Mapper, Reconcile, Settings},
    mapping,
};
use crate::{
    Error,
    cache::{Cache, ObjectKey, ObjectRef, Scope, Store},
    error::check_name,
    queue::Cause,
};

/// A controller that is being declared. Made by [`Doorbell::controller`].
///
/// A mistake in any step is reported by [`run`](Self::run).
#[must_use = "a controller does nothing until `run` is called"]
pub struct ControllerBuilder<K> {
    bell: Doorbell,
    name: String,
    /// Or the first mistake.
    primary: Result<Store<K>, Error>,
    related: Vec<(Arc<Cache>, Cause, Mapper)>,
    streams: Vec<BoxStream<'static, ObjectKey>>,
    pub(crate) settings: Settings,
}

impl<K> ControllerBuilder<K> {
    pub(super) fn new(bell: Doorbell, name: &str, primary: Result<Store<K>, Error>) -> Self {
        let primary = check_name(name).and(primary);
        Self {
            bell,
            name: name.into(),
            primary,
            related: Vec::new(),
            streams: Vec::new(),
            settings: Settings::default(),
        }
    }
}

impl<K: DeserializeOwned + Send + Sync + 'static> ControllerBuilder<K> {
    /// Runs an object when one of type `C` with an owner reference to it changes.
    pub fn owns<C: Resource<DynamicType = ()> + DeserializeOwned>(self, scope: Scope) -> Self {
        self.with_store(scope, |builder, owned: &Store<C>| builder.owns_store(owned))
    }

    /// Runs the objects that `map` gives for a changed `W`, in its old state and in its new one.
    ///
    /// `map` runs on the watch's task and must be quick: use an [`Index`](crate::Index), not a scan.
    pub fn watches<W>(
        self,
        scope: Scope,
        map: impl Fn(W) -> Vec<ObjectRef<K>> + Send + Sync + 'static,
    ) -> Self
    where
        W: Resource<DynamicType = ()> + DeserializeOwned + 'static,
    {
        self.with_store(scope, |builder, watched| {
            builder.watches_store(watched, mapping::by_function(watched, map))
        })
    }

    /// Runs an object when a `W` that it names changes: one in its own namespace, or a cluster-scoped one.
    ///
    /// A cluster-scoped object names `namespace/name`, or a bare name for that name in any namespace.
    pub fn watches_named<W>(
        self,
        scope: Scope,
        names: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Self
    where
        W: Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.with_store(scope, |builder, watched: &Store<W>| builder.watches_store_named(watched, names))
    }

    /// Runs each object that a stream names, in the trigger lane. Unlike [`Controller::trigger`] this
    /// gives no receipt, and so costs no API call.
    pub fn reconcile_on(mut self, objects: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
        self.streams.push(objects.map(|object| object.key).boxed());
        self
    }

    /// The most runs at once, at least 1. The default is 16.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.settings.concurrency = runs.max(1);
        self
    }

    /// A run that takes longer is dropped and counts as failed. The default is 60 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// Runs each object at least this often; zero turns that off. The default is 10 minutes.
    pub fn resync(mut self, every: Duration) -> Self {
        self.settings.pace.resync = Some(every).filter(|every| !every.is_zero());
        self
    }

    /// The least time from one start of an object to its next, whatever the cause. The default is none.
    pub fn min_interval(mut self, interval: Duration) -> Self {
        self.settings.pace.min_interval = interval;
        self
    }

    /// Does not run an object again merely because its own run wrote to it, or to its children.
    pub fn ignore_own_writes(mut self) -> Self {
        self.settings.follows_own_writes = false;
        self
    }

    /// After a drained stop, runs only the objects whose own, owned or watched state changed, that had
    /// work pending, or whose timers are due. It needs a [state folder](crate::DoorbellBuilder::state_dir).
    ///
    /// `version` stands for the reconciler's code and configuration: when it differs, every object runs.
    pub fn skip_unchanged_on_restart(mut self, version: &str) -> Self {
        self.settings.fingerprint =
            Some(hex::encode(ring::digest::digest(&ring::digest::SHA256, version.as_bytes())));
        self
    }

    /// Ends the declaration. Runs begin once the [`Doorbell`] is started and the caches are complete.
    ///
    /// A failed run is retried with backoff, unless its error is a [`Failure`] that says otherwise.
    pub fn run<C, F, E>(
        self,
        reconcile: impl Fn(Arc<K>, Arc<C>) -> F + Send + Sync + 'static,
        context: Arc<C>,
    ) -> Result<Controller<K>, Error>
    where
        C: Send + Sync + 'static,
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<Failure> + 'static,
    {
        let Self { bell, name, primary, related, streams, settings } = self;
        let store = primary?;
        let cache = store.cache.clone();
        let erased: Reconcile = Box::new(move |entry| match cache.decode(entry) {
            Ok(object) => reconcile(Arc::new(object), context.clone()).map_err(Into::into).boxed(),
            Err(error) => future::err(Failure::terminal(error)).boxed(),
        });
        let others = related.iter().map(|(cache, ..)| cache.clone());
        let engine = Arc::new(Engine::new(
            &name,
            store.cache.clone(),
            others,
            settings,
            erased,
            bell.process().clone(),
        ));
        bell.enrol(&engine, || {
            engine.listen(&store.cache, Cause::Primary, mapping::itself());
            related.into_iter().for_each(|(cache, cause, mapper)| engine.listen(&cache, cause, mapper));
        })?;
        for stream in streams {
            let listener = engine.clone();
            let forward = stream.for_each(move |key| {
                listener.request_from_stream(&key);
                tokio::task::coop::consume_budget()
            });
            tokio::spawn(bell.process().draining.clone().run_until_cancelled_owned(forward));
        }
        Ok(Controller::new(bell, engine))
    }

    pub(crate) fn owns_store<C>(mut self, owned: &Store<C>) -> Self {
        if let Ok(primary) = &self.primary {
            self.related.push((
                owned.cache.clone(),
                Cause::Owned,
                mapping::by_owner(primary.cache.selection.kind.clone()),
            ));
        }
        self
    }

    pub(crate) fn watches_store<W>(mut self, watched: &Store<W>, mapper: Mapper) -> Self {
        self.related.push((watched.cache.clone(), Cause::Watched, mapper));
        self
    }

    pub(crate) fn watches_store_named<W>(
        self,
        watched: &Store<W>,
        names: impl Fn(&K) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        let Ok(primary) = &self.primary else { return self };
        let mapper = mapping::by_name(primary, names);
        self.watches_store(watched, mapper)
    }

    fn with_store<R>(self, scope: Scope, add: impl FnOnce(Self, &Store<R>) -> Self) -> Self
    where
        R: Resource<DynamicType = ()> + DeserializeOwned,
    {
        match self.bell.standalone_cache(scope) {
            Ok(store) => add(self, &store),
            Err(error) => Self { primary: self.primary.and(Err(error)), ..self },
        }
    }
}
