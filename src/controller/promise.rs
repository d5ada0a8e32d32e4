//! A trigger that has been agreed to before its objects are known or due, as a webhook's may be.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use super::{Engine, TriggerError};
use crate::{
    cache::{Cache, ObjectKey},
    queue::{Accepted, Cause, Mark},
};

#[derive(Default)]
pub(super) struct Promises {
    open: AtomicUsize,
    /// The open ones, and those that were given up.
    unkept: AtomicUsize,
}

impl Promises {
    pub fn any_open(&self) -> bool {
        self.open.load(SeqCst) > 0
    }

    pub fn all_kept(&self) -> bool {
        self.unkept.load(SeqCst) == 0
    }
}

/// A drain waits for it. If it is dropped unkept, the next start runs every object.
pub(crate) struct Promise(Arc<Engine>);

impl Engine {
    pub fn promise(self: &Arc<Self>) -> Result<Promise, TriggerError> {
        // Under this lock, so that a drain cannot end between the check and the count.
        let _state = self.state.lock();
        self.may_accept()?;
        self.promises.open.fetch_add(1, SeqCst);
        self.promises.unkept.fetch_add(1, SeqCst);
        Ok(Promise(self.clone()))
    }
}

impl Promise {
    /// Waits until the primary cache is whole and current.
    pub async fn primaries(&self) -> Result<&Arc<Cache>, TriggerError> {
        let Engine { primary, process, .. } = &*self.0;
        let mut health = process.caches.health();
        while primary.available().is_err() {
            process
                .draining
                .run_until_cancelled(health.changed())
                .await
                .ok_or(TriggerError::ShuttingDown)?
                .ok();
        }
        Ok(primary)
    }

    /// Waits for `delay`, or until a drain begins.
    pub async fn pause(&self, delay: Duration) {
        self.0.process.draining.run_until_cancelled(tokio::time::sleep(delay)).await;
    }

    /// Queues distinct objects, even during a drain.
    pub fn keep(self, keys: &[ObjectKey], mark: Option<Mark>) -> Result<Accepted, TriggerError> {
        let process = &self.0.process;
        let accepted = self.0.enqueue(keys, Cause::Webhook, mark, || {
            if process.halted.is_cancelled() { Err(TriggerError::ShuttingDown) } else { self.0.must_lead() }
        })?;
        self.release();
        Ok(accepted)
    }

    /// For when it turns out to concern no object.
    pub fn release(self) {
        self.0.promises.unkept.fetch_sub(1, SeqCst);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.0.promises.open.fetch_sub(1, SeqCst);
        self.0.wake.notify_one();
    }
}
