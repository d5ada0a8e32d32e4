//! The context of one run.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "server")]
use http::HeaderMap;
use parking_lot::Mutex;
use tokio::task::futures::TaskLocalFuture;
use tokio_util::sync::CancellationToken;

use super::any_controller::AnyController;
use super::consistency::Write;
use super::definition::Definition;
use super::health_check::HealthCheck;
use crate::cache::{Entry, Overlay, TASK_CONTEXT, TaskContext};
#[cfg(feature = "server")]
use crate::k8s::ApiClient;
use crate::outcome::{ChildChange, Health, HealthState, RunDetails};
use crate::queue::{Cause, SeenVersion, Start};
#[cfg(feature = "server")]
use crate::telemetry::TraceContext;
#[cfg(feature = "server")]
use crate::util::MemoryBudget;

/// What a reconciler can learn about the run that it is in.
#[derive(Clone)]
pub struct Run(pub(super) Arc<RunState>);

pub(super) struct RunState {
    pub controller: Arc<AnyController>,
    pub definition: Arc<Definition>,
    pub start: Start,
    #[cfg(feature = "server")]
    pub trace: Option<TraceContext>,
    pub overlay: Overlay,
    /// Cancelled once the primary has been read live. Until then the run may not write to it, or the
    /// read could not tell its own write from one that it missed.
    pub checked: Option<CancellationToken>,
    pub outcome: Mutex<Outcome>,
    pub is_dry_run: bool,
}

/// What a run has done so far. It is kept however the run ends.
#[derive(Default)]
pub(super) struct Outcome {
    pub writes: Vec<Write>,
    /// It made way for a later trigger.
    pub superseded: bool,
    pub details: RunDetails,
    /// As the run found it, and how to look again.
    pub health: Option<(Arc<Health>, Arc<dyn HealthCheck>)>,
    /// Each is to become an Event with this reason.
    #[cfg(feature = "server")]
    pub warnings: Vec<(&'static str, String)>,
}

impl TaskContext for RunState {
    fn overlay(&self) -> &Overlay {
        &self.overlay
    }
}

impl Run {
    /// The run of the calling reconciler; `None` elsewhere, also in tasks that a reconciler spawns.
    pub fn current() -> Option<Self> {
        let context: Arc<dyn Any + Send + Sync> = TASK_CONTEXT.try_with(Arc::clone).ok()?;
        context.downcast().ok().map(Self)
    }

    /// The controller's name.
    pub fn controller(&self) -> &str {
        &self.0.controller.name
    }

    /// Why it runs. Good for logs, or to skip a cache of your own on a trigger; a reconciler should
    /// reach the same state whatever the cause.
    pub fn causes(&self) -> impl Iterator<Item = Cause> + use<> {
        self.0.start.causes.iter()
    }

    /// How many runs of this object failed in a row before this one.
    pub fn failures(&self) -> u32 {
        self.0.start.failures
    }

    /// Whether nothing may be changed. Writes through [`Doorbell::client`](crate::Doorbell::client) are then
    /// sent as dry runs; anything else is for the reconciler to leave undone.
    pub fn is_dry_run(&self) -> bool {
        self.0.is_dry_run
    }

    /// Puts a write on record: in the object's history, in receipts and in the log.
    pub fn record_change(&self, change: ChildChange) {
        let details = &mut self.0.outcome.lock().details;
        if self.is_dry_run() {
            details.changes.retain(|earlier| earlier.child() != change.child());
            details.changes.push(change);
        } else {
            details.add_change(ChildChange { diff: None, ..change });
        }
    }

    /// Says that the object is not ready yet, or has failed. A trigger with `until=healthy` waits for a run
    /// that succeeds without saying either, so see that one comes: watch what is waited for, or requeue.
    pub fn report_health(&self, state: HealthState, message: impl Into<String>) {
        let health = Arc::new(Health::new(state, message.into()));
        self.0.outcome.lock().health = Some((health.clone(), health));
    }

    /// Makes this the [current](Self::current) run of a user's reconciler, and of the stores that it reads.
    pub(crate) fn enter<F: Future>(
        self,
        reconcile: impl FnOnce() -> F,
    ) -> TaskLocalFuture<Arc<dyn TaskContext>, F> {
        let task = TASK_CONTEXT.sync_scope(self.0.clone(), reconcile);
        TASK_CONTEXT.scope(self.0, task)
    }
}

/// For the built-in reconcilers, which are passed their run.
#[cfg(feature = "server")]
impl Run {
    /// What the run sees in place of what the caches hold.
    pub(crate) fn overlay(&self) -> &Overlay {
        &self.0.overlay
    }

    /// A client that notes the run's writes.
    pub(crate) fn api(&self) -> ApiClient {
        ApiClient::new(self.clone())
    }

    /// The headers that make an outbound call part of the run's trace.
    pub(crate) fn trace_headers(&self) -> HeaderMap {
        self.0.trace.as_ref().map(TraceContext::to_headers).unwrap_or_default()
    }

    pub(crate) fn budget(&self) -> &MemoryBudget {
        &self.0.controller.shared.budget
    }

    /// When the newest trigger that the run answers for was accepted.
    pub(crate) fn triggered_at(&self) -> Option<std::time::Instant> {
        self.0.start.triggers.as_ref()?.accepted_at
    }

    /// Which spell of leadership this is, if there is an election.
    pub(crate) fn tenure(&self) -> Option<u64> {
        let state = self.0.controller.shared.gate.election_state()?;
        state.borrow().tenure_at(std::time::Instant::now()).map(|tenure| tenure.number)
    }

    /// Whether someone has triggered this object alone.
    pub(crate) fn is_single_trigger(&self) -> bool {
        self.0.start.triggers.as_ref().is_some_and(|triggers| triggers.is_single)
    }

    pub(crate) fn prune_confirmed_at(&self) -> Option<std::time::Instant> {
        self.0.start.triggers.as_ref()?.prune_confirmed_at
    }

    /// A warning for the receipt, the history, the log and an Event.
    pub(crate) fn warn(&self, reason: &'static str, message: String) {
        self.0.outcome.lock().warnings.push((reason, message));
    }

    /// For the reporter, which hides the values of Secrets in them.
    pub(crate) fn take_warnings(&self) -> Vec<(&'static str, String)> {
        std::mem::take(&mut self.0.outcome.lock().warnings)
    }

    pub(crate) fn details<T>(&self, access: impl FnOnce(&mut RunDetails) -> T) -> T {
        access(&mut self.0.outcome.lock().details)
    }

    pub(crate) fn set_health(&self, health: Arc<Health>, check: Arc<dyn HealthCheck>) {
        self.0.outcome.lock().health = Some((health, check));
    }

    /// Asks for a run of another of the controller's objects.
    pub(crate) fn request(&self, key: &crate::k8s::ObjectKey) {
        self.0.controller.queue.request(&self.0.definition.primary, key, Cause::Watched);
    }

    pub(crate) fn is_triggered(&self) -> bool {
        self.causes().any(|cause| matches!(cause, Cause::Trigger | Cause::Webhook))
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({} {:?})", self.controller(), self.0.start.key)
    }
}

pub(super) fn seen_version(primary: &Entry) -> SeenVersion {
    let object = xxhash_rust::xxh3::xxh3_64(primary.uid.as_bytes());
    SeenVersion { object, version: primary.version.clone(), generation: primary.generation }
}
