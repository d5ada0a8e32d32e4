//! Waiting, for the receipts that asked for it, until an object that has run is healthy.
//!
//! One task looks again at each event that concerns the object. It holds no worker, and asks the API server
//! only to confirm a verdict that would end the wait.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::sync::watch;

use super::any_controller::AnyController;
use super::health_check::HealthCheck;
use super::run::seen_version;
use crate::k8s::ObjectKey;
use crate::outcome::{Health, HealthState};
use crate::receipts::Progress;

/// Between looks at a verdict that may change with no event.
const RECHECK: Duration = Duration::from_secs(1);

/// `checks` has that of the object's latest run, and closes when its waits are given up.
pub(super) async fn await_health(
    controller: Arc<AnyController>,
    key: ObjectKey,
    mut checks: watch::Receiver<Arc<dyn HealthCheck>>,
) {
    loop {
        let check = checks.borrow_and_update().clone();
        let health = Arc::new(judge(&controller, &key, &*check).await);
        let mut pause = if health.is_provisional { RECHECK } else { Duration::MAX };
        let timeout = controller.definition().settings.health_timeout.clone().unwrap_or_default();
        let (queue, receipts, now) = (&controller.queue, &controller.shared.receipts, Timestamp::now());
        {
            // Under this lock no run ends, so no receipt is settled by the check of a run before its own.
            let mut state = queue.lock();
            if checks.has_changed().is_err() {
                return;
            }
            if !Arc::ptr_eq(&check, &checks.borrow()) {
                continue;
            }
            let waits = receipts.update_waiting(&controller.name, &key, |result| {
                let left = Arc::make_mut(result).judge(&health, timeout, now);
                pause = pause.min(left.unwrap_or(pause));
                left.is_none().then(|| Progress::Ran(result.clone()))
            });
            if !waits {
                state.health_checks.remove(&key);
                return;
            }
        }
        _ = tokio::time::timeout(pause, checks.changed()).await;
    }
}

async fn judge(controller: &AnyController, key: &ObjectKey, check: &dyn HealthCheck) -> Health {
    let cached = check.cached();
    if let Err(unavailable) = controller.caches_available() {
        return cached.unconfirmed(unavailable);
    }
    if cached.state == HealthState::Progressing {
        return cached;
    }
    let _turn = controller.shared.confirmations.acquire().await;
    match check.live().await {
        Ok(live) if runs_newer_spec(controller, key) => {
            live.unconfirmed("a run of a newer spec is under way")
        }
        Ok(live) => live,
        Err(error) => cached.unconfirmed(error),
    }
}

/// The children may then be partly of one spec and partly of the other.
fn runs_newer_spec(controller: &AnyController, key: &ObjectKey) -> bool {
    let Some(primary) = controller.definition().primary.held(key) else { return false };
    let state = controller.queue.lock();
    let last = state.queue.slot(key).filter(|slot| slot.running.is_some()).and_then(|slot| slot.runs.last());
    last.is_some_and(|last| !last.saw_generation_of(&seen_version(&primary)))
}
