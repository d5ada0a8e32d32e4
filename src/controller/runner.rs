//! One run: catch the caches up, call the reconciler, check what it saw, and report.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use futures::FutureExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Action, Engine, Failure, Run,
    context::Context,
    ledger::{Authorship, Debt},
    writes::Write,
};
use crate::{
    cache::{ApiError, Entry, Expectation, Expected, Overlay, Stamp},
    queue::{Changed, Report, Seen, Standing, Start},
    text,
    trace::{self, Span, SpanKind},
};

/// How long a run waits for the caches to show the last one's writes before it reads them live.
const CACHE_PATIENCE: Duration = Duration::from_millis(500);

/// What came of a run whose object exists.
struct Attempt {
    result: Result<Action, Failure>,
    primary: Option<Arc<Entry>>,
    standing: Standing,
}

impl Attempt {
    fn void(why: String) -> Self {
        Self { result: Err(why.into()), primary: None, standing: Standing::Void }
    }
}

impl Engine {
    pub(super) async fn run(self: Arc<Self>, start: Start, mut debts: Vec<Debt>, cancel: CancellationToken) {
        let began = Instant::now();
        let run = Run(Arc::new(Context {
            engine: self.clone(),
            key: start.key.clone(),
            causes: start.causes,
            failures: start.failures,
            writes: Default::default(),
            checked: (start.needs_check && !self.settings.triggers_only).then(CancellationToken::new),
            superseded: false.into(),
        }));
        let span = tracing::info_span!("reconcile", controller = &*self.name, object = ?start.key);
        let traced = self.trace_run(&start);
        let attempt = self.attempt(&start, &run, &mut debts).instrument(span.clone());
        let attempt =
            self.process.gate.while_open(trace::within(traced.as_ref().map(Span::context), attempt));
        let attempt = tokio::select! {
            biased;
            () = cancel.cancelled() => Some(Attempt::void("the run was cancelled".into())),
            attempt = attempt => {
                attempt.unwrap_or_else(|| Some(Attempt::void("this replica no longer leads".into())))
            }
        };

        let _entered = span.enter();
        let writes = std::mem::take(&mut *run.0.writes.lock());
        let report = attempt.map(|attempt| self.report(attempt, &writes, &start, began.elapsed()));
        if let Some(span) = traced {
            self.end_trace(span, &start, report.as_ref());
        }
        debts.extend(
            writes
                .into_iter()
                .map(|write| Debt { expectation: write.expectation, authorship: write.authorship }),
        );
        self.finish(&start, report, debts);
    }

    /// Only a run that a traced trigger asked for is traced.
    fn trace_run(&self, start: &Start) -> Option<Span> {
        if start.traces.is_empty() {
            return None;
        }
        Span::start(self.process.exporter.as_ref(), SpanKind::Consumer, start.traces.clone())
    }

    fn end_trace(&self, span: Span, start: &Start, report: Option<&Report>) {
        let attributes = [
            ("doorbell.controller", json!(&*self.name)),
            ("doorbell.object.namespace", json!(start.key.namespace())),
            ("doorbell.object.name", json!(start.key.name())),
            ("doorbell.causes", json!(start.causes.names().join(","))),
            ("doorbell.queue.seconds", json!(start.trigger_waited.map(|waited| waited.as_secs_f64()))),
        ];
        let error = report.and_then(|report| report.result.as_ref().err()).map(|(error, _)| &**error);
        span.end(&format!("reconcile {}", self.name), &attributes, error);
    }

    /// `None` if the object does not exist. `debts` is left as what the next run has to wait for.
    async fn attempt(&self, start: &Start, run: &Run, debts: &mut Vec<Debt>) -> Option<Attempt> {
        let overlay = match self.catch_up(start, debts).await {
            Ok(overlay) => overlay,
            Err(error) => return Some(Attempt::void(format!("cannot read what the cache lacks: {error}"))),
        };
        let primary = overlay.get(&self.primary, &start.key)?;

        // The check runs beside the reconciler, so that a trigger's run starts with no round trip.
        let reconcile = overlay.around(run.clone().around(self.call_reconciler(&primary)));
        let check = async {
            let checked = run.0.checked.as_ref()?;
            let live = self.primary.stamp_live(&start.key).await;
            checked.cancel();
            Some(live)
        };
        let (mut result, live) = futures::future::join(reconcile, check).await;
        let standing = match live {
            None if run.0.superseded.load(Ordering::Relaxed) => Standing::Preliminary,
            None => Standing::Current,
            Some(Ok(Some(live))) if (&live.uid, &live.version) == (&primary.uid, &primary.version) => {
                Standing::Current
            }
            Some(Ok(live)) => {
                let (cache, key) = (self.primary.clone(), start.key.clone());
                let expectation = Expectation { cache, key, state: owed(&primary, live) };
                debts.push(Debt { expectation, authorship: Authorship::Foreign });
                Standing::Stale
            }
            Some(Err(error)) => {
                result = Err(format!("cannot confirm that the run saw the current object: {error}").into());
                Standing::Unconfirmed
            }
        };
        Some(Attempt { result, primary: Some(primary), standing })
    }

    /// Waits briefly for the caches to pay the debts, and reads live what they have not.
    async fn catch_up(&self, start: &Start, debts: &mut Vec<Debt>) -> Result<Overlay, ApiError> {
        let expectations: Vec<_> = debts.iter().map(|debt| debt.expectation.clone()).collect();
        if !expectations.is_empty() {
            Expectation::await_all(&expectations, CACHE_PATIENCE).await;
        }
        let (mut overlay, mut open) = (Overlay::default(), Vec::new());
        for debt in debts.iter().filter(|debt| !debt.expectation.is_met()) {
            let expectation = overlay.read(&debt.expectation.cache, &debt.expectation.key).await?;
            let as_written = expectation.state == debt.expectation.state;
            open.push(Debt {
                authorship: if as_written { debt.authorship } else { Authorship::Foreign },
                expectation,
            });
        }
        // A triggered object may have been created a moment ago. And a run that acts once for each trigger
        // cannot be repeated if it proves stale, so it reads first.
        if start.claimed && (self.settings.triggers_only || overlay.get(&self.primary, &start.key).is_none())
        {
            open.push(Debt {
                expectation: overlay.read(&self.primary, &start.key).await?,
                authorship: Authorship::Foreign,
            });
        }
        *debts = open;
        Ok(overlay)
    }

    /// A panic or a hang fails this run alone.
    async fn call_reconciler(&self, primary: &Arc<Entry>) -> Result<Action, Failure> {
        let call = AssertUnwindSafe(async { (self.reconcile)(primary).await }).catch_unwind();
        match tokio::time::timeout(self.settings.timeout, call).await {
            Ok(Ok(result)) => result,
            Ok(Err(panic)) => {
                Err(format!("the reconciler panicked: {}", text::panic_message(&*panic)).into())
            }
            Err(_) => Err(timed_out(self.settings.timeout).into()),
        }
    }

    fn report(&self, attempt: Attempt, writes: &[Write], start: &Start, duration: Duration) -> Report {
        let Attempt { result, primary, mut standing } = attempt;
        let changed = writes
            .iter()
            .map(|write| if write.on_primary { Changed::Primary } else { Changed::Others })
            .max();
        let had = primary.as_ref().map_or(usize::MAX, |primary| primary.finalizers.into());
        if result.is_ok() && standing == Standing::Current && only_added_a_finalizer(writes, had) {
            standing = Standing::Preliminary;
        }

        self.runs.fetch_add(1, Ordering::Relaxed);
        self.tally.lock().count(result.is_ok(), Instant::now());
        self.meters.run_duration.record(duration);
        start.trigger_waited.into_iter().for_each(|waited| self.meters.trigger_to_start.record(waited));
        match &result {
            Ok(_) => {
                self.meters.succeeded.increment(1);
                tracing::debug!(causes = ?start.causes.names(), ?duration, "succeeded");
            }
            Err(failure) => {
                self.meters.failed.increment(1);
                tracing::warn!(causes = ?start.causes.names(), error = failure.message, "failed");
            }
        }
        Report {
            result: result
                .map(|action| action.requeue)
                .map_err(|failure| (failure.message.into(), failure.retry)),
            seen: primary.map(|primary| Seen {
                version: primary.version.as_str().into(),
                generation: primary.generation,
            }),
            standing,
            changed: changed.unwrap_or(Changed::Nothing),
        }
    }

    fn finish(&self, start: &Start, report: Option<Report>, debts: Vec<Debt>) {
        let (mut state, now) = (self.state.lock(), Instant::now());
        // No later run of an object that is gone will come for its debts.
        let debts = if report.is_some() { debts } else { Vec::new() };
        for cause in state.ledger.end_run(&start.key, debts) {
            self.request(&mut state, &start.key, cause, now);
        }
        match report {
            Some(report) => state.queue.finish(&start.key, report, now),
            None => state.queue.vanish(&start.key, now),
        }
        if state.queue.slot(&start.key).is_some_and(|slot| slot.is_restless()) {
            tracing::warn!("the reconciler never settles: each run's writes bring the next; slowing it down");
        }
        self.wake.notify_one();
    }
}

pub(crate) fn timed_out(timeout: Duration) -> String {
    format!("the run timed out after {}", humantime::format_duration(timeout))
}

/// What the cache must show before a run can answer for a trigger that found the primary `live`.
fn owed(seen: &Entry, live: Option<Stamp>) -> Expected {
    match live {
        Some(live) if live.version > seen.version => Expected::Version(live.version),
        Some(_) => Expected::Unknown,
        None => Expected::Gone(Some(seen.uid.clone())),
    }
}

/// One write shows once for each cache of its kind.
fn only_added_a_finalizer(writes: &[Write], had: usize) -> bool {
    let Some(first) = writes.first() else { return false };
    first.finalizers > had
        && writes.iter().all(|write| write.on_primary && write.expectation.state == first.expectation.state)
}
