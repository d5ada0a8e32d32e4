//! Runs that the queue never hears of. They settle no receipt, and are in no history.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::any_controller::AnyController;
use super::run::{Run, RunState, seen_version};
use super::runner::call_reconciler;
use super::shared::MAX_DRY_RUNS;
use super::trigger::{Trigger, TriggerError};
use crate::cache::Overlay;
use crate::k8s::ObjectKey;
use crate::queue::{Causes, PendingTriggers, RunRecord, Start};
use crate::receipts::{Progress, Receipt, ReceiptRecord, RunResult};
use crate::util::{BudgetError, Reservation};

/// How many times a run's changes are held on their way out: as its record, its view and the answer.
const COPIES: usize = 3;
/// Short, since the runs that are still to come need memory too.
const MEMORY_WAIT: Duration = Duration::from_secs(5);

fn no_room(error: BudgetError) -> TriggerError {
    match error {
        BudgetError::InUse => TriggerError::MemoryInUse,
        BudgetError::TooLarge { .. } => TriggerError::Unsupported(format!(
            "the preview is too large: {error}; raise the limit, or preview fewer objects"
        )),
    }
}

impl AnyController {
    pub fn check_dry_run(&self) -> Result<(), TriggerError> {
        let refusal =
            |why| TriggerError::Unsupported(format!("the controller {} takes no dry run: {why}", self.name));
        self.definition().settings.no_dry_run.map(refusal).map_or(Ok(()), Err)
    }

    /// What runs of these objects would change, with `edited` in place of what the cluster has. The
    /// reservation is for the receipt's diffs.
    pub async fn dry_run(
        self: &Arc<Self>,
        keys: &[ObjectKey],
        trigger: &Trigger,
        edited: &Overlay,
    ) -> Result<(Receipt, Reservation), TriggerError> {
        self.check_dry_run()?;
        let mut record = ReceiptRecord::new(&self.name, keys, true, Timestamp::now());
        let (memory, now) = (tokio::sync::Mutex::new(self.shared.budget.for_payload()), Instant::now());
        let shared = &memory;
        // Each run waits for its own memory, so that the others go on and give theirs back.
        let one = |key: ObjectKey| async move {
            let _turn = self.shared.dry_runs.acquire().await;
            let Some(run) = self.run_unqueued(key, trigger, now, edited.clone(), true).await? else {
                return Ok(Progress::NotFound);
            };
            let bytes = COPIES * run.details.as_ref().map_or(0, |details| details.bytes());
            shared.lock().await.grow_within(bytes, MEMORY_WAIT).await.map_err(no_room)?;
            Ok::<_, TriggerError>(Progress::Ran(Arc::new(RunResult::new(run, Vec::new()))))
        };
        let runs = stream::iter(keys.to_vec()).map(one).buffered(MAX_DRY_RUNS).boxed();
        for (object, progress) in record.objects.iter_mut().zip(runs.try_collect::<Vec<_>>().await?) {
            object.progress = progress;
        }
        Ok((Receipt { id: "dry-run".into(), dry_run: true, ..record.view() }, memory.into_inner()))
    }

    /// `None` if the object is not one of the controller's.
    pub async fn run_unqueued(
        self: &Arc<Self>,
        key: ObjectKey,
        trigger: &Trigger,
        accepted_at: Instant,
        mut overlay: Overlay,
        is_dry_run: bool,
    ) -> Result<Option<RunRecord>, TriggerError> {
        let (definition, started_at) = (self.definition(), Timestamp::now());
        overlay
            .read(&definition.primary, &key)
            .await
            .map_err(|error| TriggerError::Lookup(error.to_string()))?;
        let Some(primary) = overlay.get(&definition.primary, &key).filter(|it| definition.selects(it)) else {
            return Ok(None);
        };
        let mut triggers = PendingTriggers::default();
        triggers.unacknowledged.add(trigger.dedupe_key);
        triggers.accepted_at = Some(accepted_at);
        triggers.prune_confirmed_at = trigger.confirm_prune.then_some(accepted_at);
        let causes = Causes::of(&[trigger.cause]);
        let run = Run(Arc::new(RunState {
            controller: self.clone(),
            definition,
            start: Start {
                key,
                causes,
                failures: 0,
                trigger_waited: None,
                triggers: Some(Box::new(triggers)),
            },
            #[cfg(feature = "server")]
            trace: trigger.trace.clone(),
            overlay,
            checked: None,
            outcome: Mutex::default(),
            is_dry_run,
        }));
        let error = call_reconciler(&run, &primary).await.err().map(|failure| failure.into_parts().0);
        let details = Some(Arc::new(std::mem::take(&mut run.0.outcome.lock().details)));
        let seen = Some(seen_version(&primary));
        Ok(Some(RunRecord { causes, started_at, finished_at: Timestamp::now(), seen, error, details }))
    }
}
