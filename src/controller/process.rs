//! What the controllers of one [`Doorbell`](super::Doorbell) share.

use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::gate::Gate;
use crate::{
    cache::{Cache, Caches},
    queue::Receipts,
    trace::Exporter,
};

/// Bounds the API calls that triggers cause before they are accepted.
const MAX_LOOKUPS: usize = 16;

pub(crate) struct Process {
    pub caches: Arc<Caches>,
    pub receipts: Mutex<Receipts>,
    pub gate: Gate,
    pub exporter: Option<Exporter>,
    /// Cancelled when no more work is accepted.
    pub draining: CancellationToken,
    /// Cancelled when the runs under way must end too.
    pub halted: CancellationToken,
    /// The caches that any reconciler may read, and that every controller therefore waits for.
    pub(super) common_caches: RwLock<Vec<Arc<Cache>>>,
    pub(super) lookups: Semaphore,
}

impl Process {
    pub(super) fn new(caches: Arc<Caches>, gate: Gate, exporter: Option<Exporter>) -> Self {
        Self {
            caches,
            receipts: Mutex::new(Receipts::new(fastrand::u64(..))),
            gate,
            exporter,
            draining: CancellationToken::new(),
            halted: CancellationToken::new(),
            common_caches: RwLock::default(),
            lookups: Semaphore::new(MAX_LOOKUPS),
        }
    }
}
