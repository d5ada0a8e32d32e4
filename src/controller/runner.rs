//! One run: catch the caches up, call the reconciler, check what it saw, and report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::any_controller::AnyController;
use super::consistency::{Authorship, PendingWrite, Write};
use super::definition::Definition;
use super::health::await_health;
use super::run::{Outcome, RunState, seen_version};
use super::{Action, Failure, Run};
use crate::cache::{Entry, Expectation, Expected, ObjectVersion, Overlay};
use crate::k8s::ApiError;
use crate::outcome::{Hold, RunDetails};
use crate::queue::{Changed, Report, Start, Validity};
use crate::telemetry::{Span, SpanKind};
use crate::util::text::panic_message;

/// How long a run waits for the caches to show the last one's writes before it reads them live.
const CACHE_PATIENCE: Duration = Duration::from_millis(500);

struct Runner {
    controller: Arc<AnyController>,
    definition: Arc<Definition>,
    start: Start,
    trace: Option<Span>,
    /// What this run has to see. It is left as what the next one has to.
    pending: Vec<PendingWrite>,
    /// Set once the reconciler is called.
    run: Option<Run>,
}

/// What came of a run whose object exists.
struct Attempt {
    result: Result<Action, Failure>,
    primary: Option<Arc<Entry>>,
    validity: Validity,
}

impl Attempt {
    fn void(why: impl Into<Failure>) -> Self {
        Self { result: Err(why.into()), primary: None, validity: Validity::Void }
    }
}

pub(super) async fn run_object(
    controller: &Arc<AnyController>,
    start: Start,
    pending: Vec<PendingWrite>,
    cancel: &CancellationToken,
) {
    let (began, shared) = (Instant::now(), &controller.shared);
    let span = tracing::info_span!("reconcile", controller = &*controller.name, object = ?start.key);
    // Only a run that a traced trigger asked for is traced.
    let traces = start.triggers.as_ref().map(|triggers| &triggers.traces).filter(|traces| !traces.is_empty());
    let trace =
        traces.and_then(|traces| Span::start(shared.exporter.as_ref(), SpanKind::Consumer, traces.clone()));
    let mut runner = Runner {
        definition: controller.definition(),
        controller: controller.clone(),
        start,
        trace,
        pending,
        run: None,
    };
    let attempt = tokio::select! {
        biased;
        () = cancel.cancelled() => Some(Attempt::void("the run was cancelled")),
        attempt = shared.gate.while_open(runner.attempt().instrument(span.clone())) => {
            attempt.unwrap_or_else(|| Some(Attempt::void("this replica no longer leads")))
        }
    };
    span.in_scope(|| runner.finish(attempt, began.elapsed()));
}

impl Runner {
    /// `None` if the object does not exist.
    async fn attempt(&mut self) -> Option<Attempt> {
        // A reload may have come since the dispatcher checked, with a cache that is still empty.
        let filled = |cache: &crate::cache::CacheHandle| cache.complete().or_else(|_| cache.usable());
        if let Err(unavailable) = self.definition.caches.iter().try_for_each(filled) {
            return Some(Attempt::void(unavailable.to_string()));
        }
        self.pending.retain(|write| !write.expectation.cache.has_stopped());
        // A run that acts once for each trigger cannot be repeated if it proves stale, so it reads first.
        let reads_first = !self.definition.settings.runs_on_startup();
        let overlay = match self.catch_up(reads_first).await {
            Ok(overlay) => overlay,
            Err(error) => return Some(Attempt::void(format!("cannot read what the cache lacks: {error}"))),
        };
        let (cache, key) = (&self.definition.primary, &self.start.key);
        let primary = overlay.get(cache, key).filter(|primary| self.definition.selects(primary))?;
        let needs_check =
            !reads_first && self.start.triggers.as_ref().is_some_and(|triggers| triggers.needs_check());
        let run = &*self.run.insert(Run(Arc::new(RunState {
            controller: self.controller.clone(),
            definition: self.definition.clone(),
            start: self.start.clone(),
            #[cfg(feature = "server")]
            trace: self.trace.as_ref().map(Span::context),
            overlay,
            checked: needs_check.then(CancellationToken::new),
            outcome: Mutex::default(),
            is_dry_run: false,
        })));
        // The check runs beside the reconciler, so that a trigger's run starts with no round trip.
        let check = async {
            let checked = run.0.checked.as_ref()?;
            let live = cache.version_live(key).await;
            checked.cancel();
            Some(live)
        };
        let (result, live) = futures::future::join(call_reconciler(run, &primary), check).await;
        let validity = match live {
            None if run.0.outcome.lock().superseded => Validity::Preliminary,
            None => Validity::Current,
            Some(Ok(Some(live))) if (&live.uid, &live.version) == (&primary.uid, &primary.version) => {
                Validity::Current
            }
            Some(Ok(live)) => {
                let expectation =
                    Expectation { cache: cache.clone(), key: key.clone(), state: expected(&primary, live) };
                self.pending.push(PendingWrite { expectation, authorship: Authorship::Foreign });
                Validity::Stale
            }
            Some(Err(error)) => {
                let message = format!("cannot confirm that the run saw the current object: {error}");
                Validity::Unconfirmed(Arc::new(message.as_str().into()))
            }
        };
        Some(Attempt { result, primary: Some(primary), validity })
    }

    /// Waits briefly for the caches to show the pending writes, and reads live what they do not.
    async fn catch_up(&mut self, read_primary: bool) -> Result<Overlay, ApiError> {
        let expectations: Vec<_> = self.pending.iter().map(|write| write.expectation.clone()).collect();
        if !expectations.is_empty() {
            Expectation::await_all(&expectations, CACHE_PATIENCE).await;
        }
        let (mut overlay, mut open) = (Overlay::default(), Vec::new());
        for write in self.pending.iter().filter(|write| !write.expectation.is_met()) {
            let expectation = overlay.read(&write.expectation.cache, &write.expectation.key).await?;
            let as_written = expectation.state == write.expectation.state;
            let authorship = if as_written { write.authorship.clone() } else { Authorship::Foreign };
            open.push(PendingWrite { expectation, authorship });
        }
        // A triggered object may have been created a moment ago.
        let (cache, key) = (&self.definition.primary, &self.start.key);
        let is_known =
            |overlay: &Overlay| overlay.get(cache, key).is_some_and(|it| self.definition.selects(&it));
        if self.start.triggers.is_some() && (read_primary || !is_known(&overlay)) {
            open.push(PendingWrite {
                expectation: overlay.read(cache, key).await?,
                authorship: Authorship::Foreign,
            });
        }
        self.pending = open;
        Ok(overlay)
    }

    fn finish(mut self, attempt: Option<Attempt>, duration: Duration) {
        let mut outcome =
            self.run.take().map(|run| std::mem::take(&mut *run.0.outcome.lock())).unwrap_or_default();
        if !outcome.details.changes.is_empty() {
            tracing::info!(changes = outcome.details.summary(), "changed");
        }
        let report = attempt.map(|attempt| report(attempt, &mut outcome));
        // A pause is what someone asked for, and no failure of the controller's.
        let error = report.as_ref().filter(|it| it.hold() != Some(Hold::Paused)).and_then(Report::error);
        let error = error.map(|error| &*error.message);
        let causes = self.start.causes;
        if report.is_some() {
            self.controller.metrics.count_run(error.is_none(), duration, self.start.trigger_waited);
            match error {
                None => tracing::debug!(causes = ?causes.names(), ?duration, "succeeded"),
                Some(error) => tracing::warn!(causes = ?causes.names(), error, "failed"),
            }
        }
        #[cfg(feature = "server")]
        if let Some(report) =
            report.as_ref().filter(|_| self.controller.shared.finished_runs.receiver_count() > 0)
        {
            let (controller, key) = (self.controller.name.clone(), self.start.key.clone());
            let run = super::finished::FinishedRun {
                controller,
                key,
                causes,
                duration,
                error: error.map(Into::into),
                details: report.details.clone(),
                health: report.health.clone(),
            };
            _ = self.controller.shared.finished_runs.send(run);
        }
        if let Some(span) = self.trace {
            let attributes = [
                ("doorbell.controller", json!(&*self.controller.name)),
                ("doorbell.object.namespace", json!(self.start.key.namespace())),
                ("doorbell.object.name", json!(self.start.key.name())),
                ("doorbell.causes", json!(causes.names().join(","))),
                (
                    "doorbell.queue.seconds",
                    json!(self.start.trigger_waited.map(|waited| waited.as_secs_f64())),
                ),
            ];
            span.end(&format!("reconcile {}", self.controller.name), &attributes, error);
        }
        self.pending.extend(outcome.writes.into_iter().map(|write| write.pending));
        let check = outcome.health.map(|(_, check)| check);
        if let Some(checks) = self.controller.queue.finish(&self.start.key, report, check, self.pending) {
            tokio::spawn(await_health(self.controller, self.start.key, checks));
        }
    }
}

/// A panic or a hang fails this run alone.
pub(super) async fn call_reconciler(run: &Run, primary: &Arc<Entry>) -> Result<Action, Failure> {
    let Definition { reconcile, settings, .. } = &*run.0.definition;
    let call = AssertUnwindSafe(async { reconcile(run.clone(), primary).await }).catch_unwind();
    match tokio::time::timeout(settings.timeout, call).await {
        Ok(Ok(result)) => result,
        Ok(Err(panic)) => Err(format!("the reconciler panicked: {}", panic_message(&*panic)).into()),
        Err(_) => Err(Failure::timed_out(settings.timeout)),
    }
}

fn report(Attempt { result, primary, mut validity }: Attempt, outcome: &mut Outcome) -> Report {
    let changed =
        outcome.writes.iter().map(|write| if write.on_primary { Changed::Primary } else { Changed::Others });
    let had = primary.as_ref().map_or(usize::MAX, |primary| primary.finalizers.into());
    if result.is_ok() && validity == Validity::Current && only_added_a_finalizer(&outcome.writes, had) {
        validity = Validity::Preliminary;
    }
    if result.is_ok() && validity == Validity::Current && outcome.details.hold == Some(Hold::Rollout) {
        validity = Validity::Deferred;
    }
    let details = std::mem::take(&mut outcome.details);
    // A reconciler that succeeds and reports nothing has found nothing wrong.
    let health = outcome
        .health
        .as_ref()
        .map(|(health, _)| health.clone())
        .or_else(|| result.is_ok().then(Arc::default));
    Report {
        details: (details != RunDetails::default()).then(|| Arc::new(details)),
        health,
        result: result.map(|action| action.requeue).map_err(Failure::into_parts),
        seen: primary.as_deref().map(seen_version),
        validity,
        changed: changed.max().unwrap_or(Changed::Nothing),
    }
}

/// What the cache must show before a run can answer for a trigger that found the primary `live`.
fn expected(seen: &Entry, live: Option<ObjectVersion>) -> Expected {
    match live {
        Some(live) if live.version > seen.version => Expected::Version(live.version),
        Some(_) => Expected::Unknown,
        None => Expected::Gone(Some(seen.uid.clone())),
    }
}

/// One write shows once for each cache of its kind.
fn only_added_a_finalizer(writes: &[Write], had: usize) -> bool {
    let Some(first) = writes.first() else { return false };
    let is_same = |write: &Write| write.pending.expectation.state == first.pending.expectation.state;
    first.finalizers > had && writes.iter().all(|write| write.on_primary && is_same(write))
}
