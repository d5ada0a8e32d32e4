//! One controller's state, and the ways in which work reaches its queue.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::{
    Action, Failure,
    ledger::{Ledger, Sighting},
    meters::Meters,
    process::Process,
    promise::Promises,
    recent::Tally,
};
use crate::{
    cache::{Cache, Entry, Filter, News, ObjectKey, Unavailable},
    queue::{Cause, Pace, Queue},
};

pub(super) type Reconcile =
    Box<dyn Fn(&Arc<Entry>) -> BoxFuture<'static, Result<Action, Failure>> + Send + Sync>;

/// Gives the primaries that one state of an object concerns.
pub(crate) type Mapper = Box<dyn Fn(&Arc<Entry>) -> Vec<ObjectKey> + Send + Sync>;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub concurrency: usize,
    pub timeout: Duration,
    pub pace: Pace,
    /// Whether the echo of a run's own writes brings another run.
    pub follows_own_writes: bool,
    /// Nothing but triggers, and their retries, brings a run.
    pub triggers_only: bool,
    /// With `skipUnchangedOnRestart`: stands for all that decides what a run does.
    pub fingerprint: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            concurrency: 16,
            timeout: Duration::from_secs(60),
            pace: Pace { min_interval: Duration::ZERO, resync: Some(Duration::from_secs(600)) },
            follows_own_writes: true,
            triggers_only: false,
            fingerprint: None,
        }
    }
}

/// A controller with its object type erased.
pub(crate) struct Engine {
    pub name: Arc<str>,
    pub primary: Arc<Cache>,
    pub settings: Settings,
    /// The primary's, and the owned and watched ones.
    pub(super) caches: Vec<Arc<Cache>>,
    pub(super) reconcile: Reconcile,
    pub(super) process: Arc<Process>,
    pub(super) state: Mutex<State>,
    /// Tells the dispatcher that the queue has changed.
    pub(super) wake: Notify,
    /// Marked on each trigger, for the runs that linger.
    pub(super) triggered: watch::Sender<()>,
    /// The runs that only wait, and so leave their place to others.
    pub(super) lingering: AtomicUsize,
    pub(super) promises: Promises,
    pub(super) runs: AtomicU64,
    pub(super) tally: Mutex<Tally>,
    pub(super) meters: Meters,
}

pub(super) struct State {
    pub queue: Queue,
    pub ledger: Ledger,
    /// Off while every object is going to be run anyway: before the start, and on a standby.
    pub collecting: bool,
}

impl State {
    pub fn new(settings: &Settings) -> Self {
        Self {
            queue: Queue::new(settings.pace, fastrand::u64(..)),
            ledger: Ledger::default(),
            collecting: false,
        }
    }
}

impl Engine {
    pub(super) fn new(
        name: &str,
        primary: Arc<Cache>,
        others: impl IntoIterator<Item = Arc<Cache>>,
        settings: Settings,
        reconcile: Reconcile,
        process: Arc<Process>,
    ) -> Self {
        Self {
            name: name.into(),
            caches: std::iter::once(primary.clone()).chain(others).collect(),
            primary,
            state: Mutex::new(State::new(&settings)),
            settings,
            reconcile,
            process,
            wake: Notify::new(),
            triggered: watch::Sender::new(()),
            lingering: AtomicUsize::new(0),
            promises: Promises::default(),
            runs: AtomicU64::new(0),
            tally: Mutex::new(Tally::new(Instant::now())),
            meters: Meters::new(name),
        }
    }

    /// Since the process started.
    pub fn runs(&self) -> u64 {
        self.runs.load(Ordering::Relaxed)
    }

    /// Whether every cache that a run may read is whole and being kept current.
    pub fn caches_available(&self) -> Result<(), Unavailable> {
        self.caches
            .iter()
            .chain(self.process.common_caches.read().iter())
            .try_for_each(|cache| cache.available())
    }

    /// Each cache that a run may read, once.
    pub(super) fn readable_caches(&self) -> Vec<Arc<Cache>> {
        let mut caches = [&*self.caches, &self.process.common_caches.read()].concat();
        caches.sort_by_key(Arc::as_ptr);
        caches.dedup_by_key(|cache| Arc::as_ptr(cache));
        caches
    }

    /// Lets a cache's changes ask for runs of the primaries that they concern.
    pub(super) fn listen(self: &Arc<Self>, cache: &Arc<Cache>, cause: Cause, mapper: Mapper) {
        cache.note_user(&self.name);
        if self.settings.triggers_only {
            return;
        }
        let (engine, source) = (Arc::downgrade(self), Arc::downgrade(cache));
        cache.observe(move |news| {
            if let Some((engine, cache)) = engine.upgrade().zip(source.upgrade()) {
                engine.hear(&cache, news, cause, &mapper);
            }
        });
    }

    fn hear(&self, cache: &Arc<Cache>, news: News<'_>, cause: Cause, mapper: &Mapper) {
        if !self.state.lock().collecting {
            return;
        }
        let (News::Event(change) | News::Difference(change)) = news else {
            return self.request_all(Cause::Rewind);
        };
        let mut keys: Vec<_> = change.states().flat_map(mapper).collect();
        keys.sort();
        keys.dedup();
        if cause != Cause::Primary {
            keys = keys.iter().filter_map(|key| self.known(key)).collect();
        }

        let (mut state, now) = (self.state.lock(), Instant::now());
        for key in keys {
            // A difference may stand for other writers' changes too, so it is never a mere echo.
            let cause = match news {
                News::Event(_) => {
                    state.ledger.sight(&key, Sighting { cache: cache.clone(), change: change.clone(), cause })
                }
                _ => Some(cause),
            };
            cause.into_iter().for_each(|cause| self.request(&mut state, &key, cause, now));
        }
    }

    /// The cache's own copy of a key. A primary that it lacks will run when it arrives.
    fn known(&self, key: &ObjectKey) -> Option<ObjectKey> {
        self.primary.held(key).map(|entry| entry.key.clone())
    }

    pub(super) fn request(&self, state: &mut State, key: &ObjectKey, cause: Cause, now: Instant) {
        if cause != Cause::OwnWrite || self.settings.follows_own_writes {
            state.queue.request(key, cause, now);
            self.wake.notify_one();
        }
    }

    pub(super) fn request_from_stream(&self, key: &ObjectKey) {
        let Some(key) = self.known(key) else { return };
        let mut state = self.state.lock();
        if state.collecting {
            self.request(&mut state, &key, Cause::Stream, Instant::now());
        }
    }

    pub(super) fn request_all(&self, cause: Cause) {
        // In batches, so that triggers are accepted meanwhile.
        for entries in self.primary.select(&Filter::default()).chunks(1000) {
            let (mut state, now) = (self.state.lock(), Instant::now());
            entries.iter().for_each(|entry| self.request(&mut state, &entry.key, cause, now));
        }
    }
}
