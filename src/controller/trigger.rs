//! What a trigger asks for, and why one may be refused.

use crate::cache::{Filter, Unavailable};
use crate::k8s::ObjectKey;
use crate::queue::{Cause, DedupeKey};
use crate::receipts::{IdempotencyKey, KeyReused};
use crate::telemetry::TraceContext;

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
    /// A dry run's diffs would fit, but other work holds the memory.
    #[error("the diffs do not fit just now: the memory that `limits.memory` allows is in use")]
    MemoryInUse,
    /// Another replica leads, or none does.
    #[error("this replica is not the leader")]
    NotLeader,
    /// The process is draining, or the controller has been stopped.
    #[error("Doorbell is shutting down")]
    ShuttingDown,
    /// The controller cannot do what was asked: wait for health, or make a dry run.
    #[error("{0}")]
    Unsupported(String),
    /// The caller has used this `Idempotency-Key` for another request.
    #[error("this Idempotency-Key was used with another route, other parameters or another body")]
    KeyReused,
}

impl From<KeyReused> for TriggerError {
    fn from(_: KeyReused) -> Self {
        Self::KeyReused
    }
}

impl From<Unavailable> for TriggerError {
    fn from(Unavailable { cache, cause }: Unavailable) -> Self {
        Self::CacheNotReady { cache, cause }
    }
}

/// The objects that a trigger is for.
#[derive(Clone)]
pub(crate) enum Targets {
    /// It must exist, even if only since a moment ago.
    One(ObjectKey),
    /// One that does not exist shows as such in the receipt.
    Named(Vec<ObjectKey>),
    /// The API server is asked, as the cache may lack a new object or label.
    Matching(Filter),
}

#[derive(Clone)]
pub(crate) struct Trigger {
    pub cause: Cause,
    pub trace: Option<TraceContext>,
    pub dedupe_key: Option<DedupeKey>,
    pub idempotency_key: Option<IdempotencyKey>,
    /// Of its receipt.
    pub owner: Option<u64>,
    pub until_healthy: bool,
    pub confirm_prune: bool,
    /// It names one object, and is no bulk trigger.
    pub is_single: bool,
}

impl Trigger {
    pub fn new(cause: Cause) -> Self {
        Self {
            cause,
            trace: None,
            dedupe_key: None,
            idempotency_key: None,
            owner: None,
            until_healthy: false,
            confirm_prune: false,
            is_single: false,
        }
    }
}
