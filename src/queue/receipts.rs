//! Receipts, and the bounded table that finds them by id.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

use super::{ObjectState, ReceiptObject, Ticket};

/// Past any of these the oldest receipts go, so that a flood of triggers leaves memory flat. Their
/// runs still happen, and callers who are already waiting still get their answer.
const MAX_RECEIPTS: usize = 10_000;
const MAX_RECEIPT_OBJECTS: usize = 500_000;
const MAX_AGE: SignedDuration = SignedDuration::from_hours(1);

/// How far a trigger has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ReceiptState {
    /// Some of its objects have yet to finish.
    Pending,
    /// Every run succeeded.
    Succeeded,
    /// All have finished, and a run failed or an object vanished; or nothing matched.
    Failed,
}

/// What became of a trigger. Once it is no longer pending, it never changes.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Receipt {
    /// Opaque; valid for the process that gave it out.
    #[schema(examples("5c1f09a3d27be640-17"))]
    pub id: String,
    /// The controller that was triggered.
    #[schema(examples("apps"))]
    pub controller: String,
    /// `pending`, `succeeded` or `failed`. More states may be added.
    #[schema(value_type = String, examples("succeeded"))]
    pub state: ReceiptState,
    /// The process stopped, or stopped leading, before all of its objects had run: trigger again.
    pub interrupted: bool,
    /// Every run that the receipt reports on started after this.
    pub accepted_at: Timestamp,
    /// How many objects were triggered.
    pub matched: usize,
    /// Each of them.
    pub objects: Vec<ReceiptObject>,
}

/// A trigger that is in the queue. Dropping this does not withdraw it.
#[derive(Clone)]
pub struct Accepted(pub(crate) Arc<Record>);

pub(crate) struct Record {
    process: u64,
    number: u64,
    pub controller: Arc<str>,
    pub accepted_at: Timestamp,
    pub tickets: Vec<Arc<Ticket>>,
}

impl Accepted {
    /// The receipt's id.
    pub fn id(&self) -> String {
        id_of(self.0.process, self.0.number)
    }

    /// The receipt as it stands.
    pub fn receipt(&self) -> Receipt {
        let objects: Vec<_> = self.0.tickets.iter().map(|ticket| ticket.report()).collect();
        Receipt {
            id: self.id(),
            controller: self.0.controller.to_string(),
            state: overall(objects.iter().map(|object| object.state)),
            interrupted: self.is_abandoned(),
            accepted_at: self.0.accepted_at,
            matched: objects.len(),
            objects,
        }
    }

    /// The receipt once it is settled, or as it stands when the time is up. The work goes on regardless.
    pub async fn wait(&self, timeout: Duration) -> Receipt {
        let settled = async {
            for ticket in &self.0.tickets {
                ticket.settled().await;
            }
        };
        _ = tokio::time::timeout(timeout, settled).await;
        self.receipt()
    }

    /// Waits until a controller that acts on triggers alone has written, or failed to. Any other
    /// controller needs no wait: a restart would run its objects anyway.
    pub(crate) async fn acted(&self) {
        for ticket in &self.0.tickets {
            ticket.acted().await;
        }
    }

    pub(crate) fn state(&self) -> ReceiptState {
        overall(self.0.tickets.iter().map(|ticket| ticket.state()))
    }

    /// Whether the process stopped, or stopped leading, before all of its objects had run.
    pub(crate) fn is_abandoned(&self) -> bool {
        self.0.tickets.iter().any(|ticket| ticket.is_abandoned())
    }
}

impl std::fmt::Debug for Accepted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Accepted").field(&self.id()).finish()
    }
}

fn overall(states: impl Iterator<Item = ObjectState>) -> ReceiptState {
    let mut all_succeeded = None;
    for state in states {
        if !state.is_settled() {
            return ReceiptState::Pending;
        }
        *all_succeeded.get_or_insert(true) &= state == ObjectState::Succeeded;
    }
    if all_succeeded == Some(true) { ReceiptState::Succeeded } else { ReceiptState::Failed }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum NoReceipt {
    /// It was never given out.
    Unknown,
    /// It is too old, or comes from another process.
    Expired,
}

pub(crate) struct Receipts {
    process: u64,
    issued: u64,
    kept: VecDeque<Accepted>,
    objects: usize,
}

impl Receipts {
    pub fn new(process: u64) -> Self {
        Self { process, issued: 0, kept: VecDeque::new(), objects: 0 }
    }

    pub fn issue(
        &mut self,
        controller: Arc<str>,
        tickets: Vec<Arc<Ticket>>,
        accepted_at: Timestamp,
    ) -> Accepted {
        self.objects += tickets.len();
        while let Some(oldest) = self.kept.front()
            && (self.kept.len() >= MAX_RECEIPTS
                || self.objects > MAX_RECEIPT_OBJECTS
                || is_old(oldest, accepted_at))
        {
            self.objects -= oldest.0.tickets.len();
            self.kept.pop_front();
        }
        self.issued += 1;
        let (process, number) = (self.process, self.issued);
        let accepted = Accepted(Arc::new(Record { process, number, controller, accepted_at, tickets }));
        self.kept.push_back(accepted.clone());
        accepted
    }

    pub fn find(&self, id: &str, now: Timestamp) -> Result<Accepted, NoReceipt> {
        let parse =
            |(process, number): (&str, &str)| u64::from_str_radix(process, 16).ok().zip(number.parse().ok());
        let parsed = id.split_once('-').and_then(parse);
        let (process, number) =
            parsed.filter(|(process, number)| id_of(*process, *number) == id).ok_or(NoReceipt::Unknown)?;
        if process != self.process {
            return Err(NoReceipt::Expired);
        }
        let later = self.issued.checked_sub(number).filter(|_| number > 0).ok_or(NoReceipt::Unknown)?;
        let found = self.newest_first().nth(later.try_into().unwrap_or(usize::MAX));
        found.filter(|accepted| !is_old(accepted, now)).cloned().ok_or(NoReceipt::Expired)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Accepted> {
        self.kept.iter().rev()
    }
}

fn id_of(process: u64, number: u64) -> String {
    format!("{process:016x}-{number}")
}

fn is_old(accepted: &Accepted, now: Timestamp) -> bool {
    now.duration_since(accepted.0.accepted_at) > MAX_AGE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_expires_by_age_by_number_and_with_its_process() {
        let now = Timestamp::UNIX_EPOCH;
        let mut receipts = Receipts::new(1);
        let ids: Vec<_> =
            (0..=MAX_RECEIPTS).map(|_| receipts.issue("apps".into(), vec![], now).id()).collect();
        let find = |receipts: &Receipts, id: &str, now| receipts.find(id, now).map(|accepted| accepted.id());

        assert_eq!(find(&receipts, &ids[0], now), Err(NoReceipt::Expired));
        assert_eq!(find(&receipts, &ids[1], now), Ok(ids[1].clone()));
        assert_eq!(find(&receipts, &ids[1], now + 2 * MAX_AGE), Err(NoReceipt::Expired));
        assert_eq!(find(&Receipts::new(2), &ids[1], now), Err(NoReceipt::Expired));
        for id in ["", "nonsense", "0000000000000001-0", "0000000000000001-+02", "0000000000000001-99999"] {
            assert_eq!(find(&receipts, id, now), Err(NoReceipt::Unknown), "{id}");
        }
    }
}
