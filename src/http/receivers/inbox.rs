//! From a verified delivery to a trigger. The work goes on whether or not the sender waits for it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use serde::Serialize;
use tokio::{sync::Semaphore, task::spawn_blocking, time::timeout};
use tracing::Instrument;
use utoipa::ToSchema;

use super::{
    body::Room,
    journal::{Journal, Live, Outcome, Record},
    matching::Matches,
    receiver::Declared,
    retries::Retries,
};
use crate::{
    Accepted, ObjectState,
    controller::Promise,
    http::{
        auth::audit,
        problem::{Code, Problem},
        reconcile::WRITING_PATIENCE,
    },
    queue::Mark,
    trace,
    webhooks::Delivery,
};

/// For each receiver: those that are held, delayed or being written.
const MAX_IN_PROGRESS: usize = 2000;
/// How long the answer waits for a cache that is filling. Some senders give up after one second.
const CACHE_PATIENCE: Duration = Duration::from_millis(500);
/// How long it then waits for the count of objects. Harbor gives up after three seconds.
const MATCHING_PATIENCE: Duration = Duration::from_secs(2);

/// The answer to an authentic webhook. It names no object.
#[derive(Serialize, ToSchema)]
#[schema(as = WebhookAnswer)]
pub(crate) struct Answer {
    /// The receipt's id if objects were triggered, and otherwise the delivery's.
    #[schema(examples("5c1f09a3d27be640-17"))]
    id: String,
    /// How many objects it concerns. Null if that is not known yet, as while the cache fills.
    matched: Option<usize>,
    /// Why nothing was triggered.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false, examples("it is a ping"))]
    ignored: Option<String>,
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        (if self.ignored.is_some() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(self))
            .into_response()
    }
}

/// A receiver at work.
pub(crate) struct Inbox {
    pub declared: Declared,
    pub(super) journal: Journal,
    retries: Retries,
    in_progress: Arc<Semaphore>,
    matching: Arc<Semaphore>,
}

/// A verified delivery, with its share of the memory budget.
pub(crate) struct Arrival {
    pub delivery: Delivery,
    pub room: Room,
    pub peer: Option<SocketAddr>,
}

impl Inbox {
    pub(super) fn new(declared: Declared, matching: Arc<Semaphore>) -> Self {
        let in_progress = Arc::new(Semaphore::new(MAX_IN_PROGRESS));
        Self { declared, journal: Journal::default(), retries: Retries::default(), in_progress, matching }
    }

    /// Only the leader can do this.
    pub async fn route(self: &Arc<Self>, arrival: Arrival) -> Result<Answer, Problem> {
        let Declared { name, engine, .. } = &self.declared;
        let fingerprint = arrival.delivery.fingerprint.as_ref().filter(|_| engine.settings.triggers_only);
        let attempt =
            fingerprint.map(|fingerprint| self.retries.attempt(name, fingerprint, Timestamp::now()));
        let record = self.begin(arrival, attempt.as_ref().map(|attempt| attempt.mark))?;
        let answer = self.answer(&record).await?;
        attempt.into_iter().for_each(|attempt| attempt.answered());
        Ok(answer)
    }

    fn begin(self: &Arc<Self>, arrival: Arrival, mark: Option<Mark>) -> Result<Live, Problem> {
        let record =
            Record::new(arrival.peer, arrival.delivery.events.first(), Outcome::Matching, String::new());
        let record = self.journal.add(record);
        let admitted = || {
            let full =
                |_| Problem::new(Code::Overloaded, format!("{MAX_IN_PROGRESS} deliveries are in progress"));
            Ok((self.in_progress.clone().try_acquire_owned().map_err(full)?, self.declared.engine.promise()?))
        };
        let (place, promise) = admitted().inspect_err(|problem: &Problem| {
            self.conclude(&record, Outcome::Failed, problem.detail().into());
        })?;
        let (inbox, live) = (self.clone(), record.clone());
        let work = async move {
            let ended = inbox.work(arrival, mark, promise, &live).await;
            let (outcome, reason) = ended.unwrap_or_else(|failure| (Outcome::Failed, failure));
            inbox.conclude(&live, outcome, reason);
            drop(place);
        };
        tokio::spawn(trace::within(trace::current(), work).in_current_span());
        Ok(record)
    }

    async fn work(
        self: &Arc<Self>,
        arrival: Arrival,
        mark: Option<Mark>,
        promise: Promise,
        record: &Live,
    ) -> Result<(Outcome, String), String> {
        let Declared { name, engine, delay, .. } = &self.declared;
        let peer = arrival.peer;
        let Matches { keys, mut explanation } = self.find(arrival, &promise, record).await?;
        record.send_modify(|record| record.matched = Some(keys.len()));
        if keys.is_empty() {
            promise.release();
            return Ok((Outcome::Ignored, explanation));
        }
        if !delay.is_zero() {
            advance(record, Outcome::Delayed, &explanation);
            promise.pause(*delay).await;
        }
        let accepted = promise.keep(&keys, mark).map_err(|error| error.to_string())?;
        audit(&format!("receiver:{name}"), peer, &accepted);
        record.send_modify(|record| record.receipt = Some(accepted.id()));
        if engine.settings.triggers_only {
            advance(record, Outcome::Writing, &explanation);
            accepted.acted().await;
            unwritten(&accepted).map_or(Ok(()), Err)?;
            let repeats = accepted.0.tickets.iter().filter(|ticket| ticket.is_repeat()).count();
            if repeats > 0 {
                tracing::info!(
                    receiver = name,
                    objects = repeats,
                    "a repeated delivery is not annotated again"
                );
                explanation +=
                    &format!("; {repeats} had this delivery already, and were not annotated again");
            }
        }
        Ok((Outcome::Matched, explanation))
    }

    /// The body and its room are given up on the way.
    async fn find(
        self: &Arc<Self>,
        arrival: Arrival,
        promise: &Promise,
        record: &Live,
    ) -> Result<Matches, String> {
        let Arrival { mut delivery, room: _room, .. } = arrival;
        let (delivery, sifted) = self
            .compute(move |inbox| {
                let sifted = inbox.declared.routing.sift(&mut delivery);
                (delivery, sifted)
            })
            .await?;
        if let Err(explanation) = sifted {
            return Ok(Matches { keys: Vec::new(), explanation });
        }
        if let Err(unavailable) = self.declared.engine.primary.available() {
            advance(record, Outcome::Held, &unavailable.to_string());
        }
        let cache = promise.primaries().await.map_err(|error| error.to_string())?.clone();
        advance(record, Outcome::Matching, "");
        let matches = self.compute(move |inbox| inbox.declared.routing.select(&delivery, &cache)).await?;
        matches.map_err(|error| error.to_string())
    }

    async fn compute<T: Send + 'static>(
        self: &Arc<Self>,
        task: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, String> {
        let (_turn, inbox) = (self.matching.acquire().await, self.clone());
        spawn_blocking(move || task(&inbox)).await.map_err(|_| "matching panicked".to_owned())
    }

    /// An ordinary controller runs every object after a crash, so its deliveries can be answered at any
    /// stage. With `annotate` only the write makes one safe.
    async fn answer(&self, record: &Live) -> Result<Answer, Problem> {
        let Declared { engine, delay, .. } = &self.declared;
        let awaits_writes = engine.settings.triggers_only && delay.is_zero();
        let patience = if awaits_writes { WRITING_PATIENCE } else { MATCHING_PATIENCE };
        let mut progress = record.subscribe();
        _ = timeout(patience, async {
            loop {
                let outcome = progress.borrow_and_update().outcome;
                match outcome {
                    Outcome::Matching | Outcome::Writing => _ = progress.changed().await,
                    Outcome::Held if timeout(CACHE_PATIENCE, progress.changed()).await.is_ok() => {}
                    _ => break,
                }
            }
        })
        .await;
        let Record { id, outcome, reason, matched, receipt, .. } = record.borrow().clone();
        match outcome {
            Outcome::Failed => Err(Problem::new(Code::DeliveryFailed, format!("{id} failed: {reason}"))),
            Outcome::Matching | Outcome::Writing if awaits_writes => {
                Err(Problem::new(Code::WaitTimeout, "not every object is annotated yet; the work goes on"))
            }
            _ => {
                let ignored = (outcome == Outcome::Ignored).then_some(reason);
                Ok(Answer { id: receipt.unwrap_or(id), matched, ignored })
            }
        }
    }

    pub(super) fn conclude(&self, record: &Live, outcome: Outcome, reason: String) {
        let receiver = &self.declared.name;
        metrics::counter!("doorbell_deliveries_total", "receiver" => receiver.clone(), "outcome" => outcome.as_str())
            .increment(1);
        if outcome == Outcome::Failed {
            tracing::warn!(receiver, reason, "a delivery failed");
        } else {
            tracing::debug!(receiver, outcome = outcome.as_str(), reason, "a delivery ended");
        }
        advance(record, outcome, &reason);
    }
}

fn advance(record: &Live, outcome: Outcome, reason: &str) {
    record.send_modify(|record| (record.outcome, record.reason) = (outcome, reason.into()));
}

/// The errors name objects, which the sender must not learn, so they stay in the receipt.
fn unwritten(accepted: &Accepted) -> Option<String> {
    let tickets = &accepted.0.tickets;
    let failed = tickets.iter().filter(|ticket| ticket.state() == ObjectState::Failed).count();
    (failed > 0)
        .then(|| format!("{failed} of {} objects failed; see the receipt {}", tickets.len(), accepted.id()))
}
