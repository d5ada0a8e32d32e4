//! All the caches of a process: one for each kind, scope and mode.

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{ApiClient, Cache, Command, Kind, Scope, Selection, reflector::Reflector};
use crate::{Error, error::check_name};

pub(crate) struct Caches {
    api: ApiClient,
    members: RwLock<Members>,
    health: watch::Sender<()>,
    stop: CancellationToken,
    reflectors: TaskTracker,
}

#[derive(Default)]
struct Members {
    caches: Vec<Arc<Cache>>,
    /// Every name that was given. A shared cache may have several.
    names: Vec<(String, Arc<Cache>)>,
    /// Once set, the way in which a cache keeps its objects is fixed.
    sealed: bool,
    running: bool,
}

impl Caches {
    pub fn new(api: ApiClient) -> Arc<Self> {
        Arc::new(Self {
            api,
            members: RwLock::default(),
            health: watch::Sender::new(()),
            stop: CancellationToken::new(),
            reflectors: TaskTracker::new(),
        })
    }

    /// The cache for a selection, made if nobody has asked for it before.
    pub fn share(
        self: &Arc<Self>,
        kind: Kind,
        metadata_only: bool,
        scope: &Scope,
    ) -> Result<Arc<Cache>, Error> {
        let selection = Selection::new(kind, metadata_only, scope)?;
        let invalid = |why: &str| Error::InvalidScope { kind: selection.kind.to_string(), why: why.into() };
        let mut members = self.members.write();
        let existing = members.caches.iter().find(|cache| cache.selection == selection).cloned();
        let is_new = existing.is_none();
        let cache = existing.unwrap_or_else(|| {
            Arc::new(Cache::new(self.api.clone(), selection.clone(), self.health.clone()))
        });

        let name = scope.name.as_deref().unwrap_or(cache.name());
        scope.name.as_deref().map_or(Ok(()), check_name)?;
        let named = members.names.iter().filter(|(given, _)| given == name).map(|(_, cache)| cache);
        let mut holders = named.chain(members.caches.iter().filter(|other| other.name() == name));
        if holders.any(|holder| !Arc::ptr_eq(holder, &cache)) {
            return Err(match &scope.name {
                Some(name) => Error::DuplicateName(name.clone()),
                None => invalid(&format!("another cache is called {name:?}; give this one a name")),
            });
        }
        let storage = cache.storage().merged(scope.storage);
        if is_new || !members.sealed {
            cache.store_as(storage);
        } else if storage.keep_managed_fields != cache.storage().keep_managed_fields {
            return Err(invalid("its cache has already started, without managedFields"));
        }

        cache.wishes.lock().hidden |= scope.hidden;
        if let Some(name) = &scope.name {
            cache.given_name.get_or_init(|| name.clone());
            members.names.push((name.clone(), cache.clone()));
        }
        if is_new {
            members.caches.push(cache.clone());
            if members.running {
                self.reflect(&cache);
            }
        }
        Ok(cache)
    }

    pub fn all(&self) -> Vec<Arc<Cache>> {
        self.members.read().caches.clone()
    }

    /// By a name that it was given, or else by its default name.
    pub fn named(&self, name: &str) -> Option<Arc<Cache>> {
        let members = self.members.read();
        let given = members.names.iter().find(|(given, _)| given == name).map(|(_, cache)| cache);
        given.or_else(|| members.caches.iter().find(|cache| cache.name() == name)).cloned()
    }

    /// Marked whenever a cache may have become, or stopped being, complete or available.
    pub fn health(&self) -> watch::Receiver<()> {
        self.health.subscribe()
    }

    /// Fixes how the present caches keep their objects, so that checkpoints can be loaded into them.
    pub fn seal(&self) -> Vec<Arc<Cache>> {
        self.members.write().sealed = true;
        self.all()
    }

    /// Starts watching, for the present caches and for any that are asked for later.
    pub fn run(self: &Arc<Self>) {
        let mut members = self.members.write();
        (members.sealed, members.running) = (true, true);
        members.caches.iter().for_each(|cache| self.reflect(cache));
    }

    /// One store lies under all kinds, so a rewind that is proved for one holds for all.
    pub fn declare_rewind(&self) {
        self.all().iter().for_each(|cache| cache.tell(Command::Rewound));
    }

    /// Ends the watches without waiting for them.
    pub fn cancel(&self) {
        self.stop.cancel();
    }

    /// After this, no view changes.
    pub async fn stop(&self) {
        self.cancel();
        self.reflectors.close();
        self.reflectors.wait().await;
    }

    fn reflect(self: &Arc<Self>, cache: &Arc<Cache>) {
        for watch in 0..cache.selection.watches().len() {
            let caches = self.clone();
            let reflector = Reflector::new(cache.clone(), watch);
            let run = reflector.run(cache.commands.subscribe(), move || caches.declare_rewind());
            self.reflectors.spawn(self.stop.clone().run_until_cancelled_owned(run));
        }
    }
}

impl Cache {
    pub fn record_gauges(&self) {
        let labels = [("cache", self.name().to_owned())];
        let bookmark = self.bookmark();
        let gauges = [
            ("doorbell_cache_objects", self.len()),
            ("doorbell_cache_bytes", self.bytes()),
            ("doorbell_cache_ready", self.available().is_ok().into()),
            ("doorbell_cache_undecodable_objects", bookmark.undecodable_count),
        ];
        gauges.into_iter().for_each(|(name, value)| metrics::gauge!(name, &labels).set(value as f64));
        let since = bookmark.progress.last_contact_at.unwrap_or(self.created_at);
        let silence = jiff::Timestamp::now().duration_since(since).as_secs_f64();
        metrics::gauge!("doorbell_cache_seconds_since_contact", &labels).set(silence.max(0.0));
        // A counter that appears only with its first increment hides that one from `rate`.
        for name in
            ["doorbell_cache_lists_total", "doorbell_cache_reconnects_total", "doorbell_cache_rewinds_total"]
        {
            metrics::counter!(name, &labels).increment(0);
        }
    }
}
