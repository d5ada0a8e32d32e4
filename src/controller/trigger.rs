//! Accepting triggers. One is accepted only where it is going to run.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::Engine;
use crate::{
    cache::{ApiError, Filter, ObjectKey, Unavailable},
    queue::{Accepted, Cause, Mark},
    trace,
};

/// How long a trigger waits for a cache that is filling or reconnecting.
const CACHE_PATIENCE: Duration = Duration::from_secs(2);
/// Names that the cache lacks can be invented without end, so the queue takes only so many.
const MAX_UNKNOWN_OBJECTS: usize = 100_000;

/// Why a trigger was not accepted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TriggerError {
    /// No such object is in the controller's scope.
    #[error("{0}")]
    NotFound(String),
    /// One of the controller's caches is not complete, or cannot be kept current.
    #[error("the cache {cache} is not ready: {cause}")]
    #[non_exhaustive]
    CacheNotReady {
        /// The cache's name.
        cache: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The API server could not be asked which objects are meant.
    #[error("cannot look the objects up: {0}")]
    Lookup(String),
    /// Too many objects that the cache does not know are already waiting.
    #[error("the queue is full")]
    QueueFull,
    /// Another replica leads, or none does.
    #[error("this replica is not the leader")]
    NotLeader,
    /// The process is draining.
    #[error("Doorbell is shutting down")]
    ShuttingDown,
}

impl From<Unavailable> for TriggerError {
    fn from(Unavailable { cache, cause }: Unavailable) -> Self {
        Self::CacheNotReady { cache, cause }
    }
}

impl Engine {
    /// Triggers an object that exists, even if only since a moment ago.
    pub async fn trigger_one(&self, key: ObjectKey, cause: Cause) -> Result<Accepted, TriggerError> {
        self.ready_for_triggers().await?;
        let key = match self.primary.held(&key) {
            Some(held) => held.key.clone(),
            None => {
                self.look_up(self.primary.stamp_live(&key)).await?.ok_or_else(|| self.not_found(&key))?.key
            }
        };
        self.accept(&[key], cause)
    }

    /// Triggers objects by name. One that does not exist shows as such in the receipt.
    pub async fn trigger_named(
        &self,
        mut keys: Vec<ObjectKey>,
        cause: Cause,
    ) -> Result<Accepted, TriggerError> {
        self.ready_for_triggers().await?;
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        self.accept(&keys, cause)
    }

    /// Triggers what passes a filter. The API server is asked, as the cache may lack a new object or label.
    pub async fn trigger_matching(&self, filter: &Filter, cause: Cause) -> Result<Accepted, TriggerError> {
        self.ready_for_triggers().await?;
        let keys = self.look_up(self.primary.keys_live(filter)).await?;
        self.accept(&keys, cause)
    }

    pub async fn ready_for_triggers(&self) -> Result<(), TriggerError> {
        self.may_accept()?;
        if self.caches_available().is_err() {
            let mut health = self.process.caches.health();
            let available = async {
                while self.caches_available().is_err() {
                    _ = health.changed().await;
                }
            };
            _ = tokio::time::timeout(CACHE_PATIENCE, available).await;
            self.caches_available()?;
        }
        Ok(())
    }

    /// Queues distinct objects, whatever the state of the caches.
    pub fn accept(&self, keys: &[ObjectKey], cause: Cause) -> Result<Accepted, TriggerError> {
        self.enqueue(keys, cause, None, || self.may_accept())
    }

    pub(super) fn enqueue(
        &self,
        keys: &[ObjectKey],
        cause: Cause,
        mark: Option<Mark>,
        may_accept: impl FnOnce() -> Result<(), TriggerError>,
    ) -> Result<Accepted, TriggerError> {
        let (accepted_at, cached) = (Timestamp::now(), self.primary.len());
        let tickets = {
            // Under this lock, so that no ticket can slip in after the waiting ones were abandoned.
            let mut state = self.state.lock();
            may_accept()?;
            if state.queue.len() > cached + MAX_UNKNOWN_OBJECTS {
                return Err(TriggerError::QueueFull);
            }
            let tickets = state.queue.trigger(keys, cause, Instant::now());
            if let Some(trace) = trace::current() {
                tickets.iter().for_each(|ticket| ticket.follow(&trace));
            }
            if self.settings.triggers_only {
                tickets.iter().for_each(|ticket| ticket.add_to_errand(mark));
                self.triggered.send_replace(());
            }
            tickets
        };
        self.wake.notify_one();
        self.meters.triggers.increment(1);
        Ok(self.process.receipts.lock().issue(self.name.clone(), tickets, accepted_at))
    }

    pub(super) fn may_accept(&self) -> Result<(), TriggerError> {
        if self.process.draining.is_cancelled() {
            return Err(TriggerError::ShuttingDown);
        }
        self.must_lead()
    }

    pub(super) fn must_lead(&self) -> Result<(), TriggerError> {
        if self.process.gate.is_open() { Ok(()) } else { Err(TriggerError::NotLeader) }
    }

    async fn look_up<T>(&self, call: impl Future<Output = Result<T, ApiError>>) -> Result<T, TriggerError> {
        let turn = tokio::time::timeout(Duration::from_secs(10), self.process.lookups.acquire()).await;
        let _turn = turn.map_err(|_| TriggerError::Lookup("too many lookups are under way".into()))?;
        call.await.map_err(|error| TriggerError::Lookup(error.to_string()))
    }

    pub fn not_found(&self, key: &ObjectKey) -> TriggerError {
        let kind = &self.primary.selection.kind.kind;
        let hint = self.primary.namespace_hint(key);
        TriggerError::NotFound(format!(
            "no {kind} {key:?} is in the scope of the controller {}{hint}",
            self.name
        ))
    }
}
