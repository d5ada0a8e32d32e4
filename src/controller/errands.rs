//! Runs of a controller that acts on triggers alone: once for each, and then waiting for the effect.

use std::sync::{Arc, atomic::Ordering};

use super::{Engine, Run};
use crate::queue::{Errand, Ticket};

impl Run {
    /// The triggers that this run has to act on.
    pub(crate) fn errand(&self) -> Errand {
        self.tickets().iter().map(|ticket| ticket.errand()).fold(Errand::default(), Errand::merged)
    }

    /// Says that the object had these deliveries already.
    pub(crate) fn note_repeat(&self) {
        let is_delivery = |ticket: &&Arc<Ticket>| !ticket.errand().marks.is_empty();
        self.tickets().iter().filter(is_delivery).for_each(|ticket| ticket.note_repeat());
    }

    /// Says that the run has acted, and waits for `effect` without counting against `concurrency`.
    ///
    /// `None` if the object is triggered again first. The run should then end: its receipts pass to the
    /// next one, so that no trigger waits behind the effect of another.
    pub(crate) async fn linger<T>(&self, effect: impl Future<Output = T>) -> Option<T> {
        let engine = &self.0.engine;
        self.tickets().iter().for_each(|ticket| ticket.end_errand());
        let _aside = Aside::of(engine);
        let triggered_again = async {
            let mut triggers = engine.triggered.subscribe();
            while engine.state.lock().queue.slot(&self.0.key).is_none_or(|slot| slot.demand.is_none()) {
                _ = triggers.changed().await;
            }
            self.0.superseded.store(true, Ordering::Relaxed);
        };
        tokio::select! {
            biased;
            outcome = effect => Some(outcome),
            () = triggered_again => None,
        }
    }

    fn tickets(&self) -> Vec<Arc<Ticket>> {
        let state = self.0.engine.state.lock();
        state.queue.slot(&self.0.key).map(|slot| slot.running_tickets()).unwrap_or_default()
    }
}

/// Lends a run's place to another.
struct Aside<'a>(&'a Engine);

impl<'a> Aside<'a> {
    fn of(engine: &'a Engine) -> Self {
        engine.lingering.fetch_add(1, Ordering::Relaxed);
        engine.wake.notify_one();
        Self(engine)
    }
}

impl Drop for Aside<'_> {
    fn drop(&mut self) {
        self.0.lingering.fetch_sub(1, Ordering::Relaxed);
    }
}
