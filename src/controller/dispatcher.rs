//! Starts a controller's runs, for as long as this process may.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use jiff::Timestamp;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{Engine, engine::State};
use crate::queue::{Cause, Lane};

/// One unbroken stretch of leadership.
struct Term {
    runs: TaskTracker,
    cancel: CancellationToken,
    /// Whether the queue holds all the work there is.
    seeded: bool,
}

impl Engine {
    /// `resumed` says that the queue was restored from a drained stop, so that the first term need not
    /// run everything. Gives whether the queue ends with all unfinished work in it.
    pub(super) async fn dispatch(self: Arc<Self>, mut resumed: bool) -> bool {
        let process = self.process.clone();
        loop {
            let Some(tenure) = process.draining.run_until_cancelled(process.gate.opened()).await else {
                self.state.lock().queue.abandon("Doorbell stopped before this object had run");
                return false;
            };
            // A leader in between may have accepted triggers that it never ran.
            let seeded = std::mem::take(&mut resumed) && tenure.is_none_or(|tenure| tenure.follows_own);
            if seeded {
                tracing::info!(
                    controller = &*self.name,
                    "resuming after a clean stop; unchanged objects do not run"
                );
            }
            let mut term = Term { runs: TaskTracker::new(), cancel: process.halted.child_token(), seeded };
            let deposed = tokio::select! {
                () = self.serve(&mut term) => false,
                () = process.halted.cancelled() => false,
                () = process.gate.closed(tenure) => true,
            };
            term.cancel.cancel();
            term.runs.close();
            term.runs.wait().await;

            let mut state = self.state.lock();
            if !deposed {
                state.queue.abandon("Doorbell stopped before this object had run");
                return term.seeded && self.promises.all_kept();
            }
            state.queue.abandon("this replica stopped leading before this object had run");
            *state = State::new(&self.settings);
        }
    }

    /// Ends when the process is draining and no run or trigger is left.
    async fn serve(self: &Arc<Self>, term: &mut Term) {
        let mut health = self.process.caches.health();
        loop {
            let draining = self.process.draining.is_cancelled();
            let available = self.caches_available().is_ok();
            if available && !term.seeded && !draining {
                self.state.lock().collecting = true;
                if !self.settings.triggers_only {
                    self.request_all(Cause::Startup);
                }
                term.seeded = true;
            }
            if available {
                self.start_runs(term, if draining { Lane::BulkTrigger } else { Lane::Background });
            }

            let timer = {
                let queue = &mut self.state.lock().queue;
                if draining && queue.running() == 0 && !queue.has_triggers() && !self.promises.any_open() {
                    return;
                }
                queue.next_timer()
            };
            tokio::select! {
                biased;
                () = self.wake.notified() => {}
                () = self.process.draining.cancelled(), if !draining => {}
                _ = health.changed() => {}
                () = sleep_until(timer) => self.state.lock().queue.wake(Instant::now()),
            }
            // Work may keep coming for ever; the watches share this thread.
            tokio::task::coop::consume_budget().await;
        }
    }

    fn start_runs(self: &Arc<Self>, term: &Term, last: Lane) {
        let mut state = self.state.lock();
        while state.queue.running().saturating_sub(self.lingering.load(Ordering::Relaxed))
            < self.settings.concurrency
            && self.process.gate.is_open()
            && let Some(start) = state.queue.start(last, Instant::now(), Timestamp::now())
        {
            let debts = state.ledger.begin_run(&start.key);
            term.runs.spawn(self.clone().run(start, debts, term.cancel.clone()));
        }
    }
}

async fn sleep_until(timer: Option<Instant>) {
    match timer {
        Some(at) => tokio::time::sleep_until(at.into()).await,
        None => std::future::pending().await,
    }
}
