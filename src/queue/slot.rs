//! All that the queue knows of one object, and what a run's end does to it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Cause, Causes, Lane, ObjectState, Pace, Seen, Ticket, lanes::Place, ticket::Progress};
use crate::backoff::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_millis(500), cap: Duration::from_secs(300) };
/// Keeps every sum of times far from overflow.
const MAX_DELAY: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
const RUNS_KEPT: usize = 10;
/// So many runs in a row that only answer the writes of the one before mean that it never settles.
const RESTLESS_RUNS: u16 = 20;
/// A change that comes this soon after a run counts as a reaction to it.
const REACTION_TIME: Duration = Duration::from_secs(2);
const REACTIONS: &[Cause] = &[Cause::OwnWrite, Cause::Owned];

#[derive(Default)]
pub(crate) struct Slot {
    /// The requests that wait, merged.
    pub demand: Option<Demand>,
    pub running: Option<Box<Running>>,
    /// The run that time alone will bring.
    pub planned: Option<(Instant, Cause)>,
    /// In a row.
    pub failures: u32,
    /// Oldest first.
    pub runs: Vec<RunRecord>,
    pub(super) position: Position,
    pub(super) claims: Vec<Claim>,
    /// Of its failures, the first and the retries. If all lengthened the backoff, a burst of triggers
    /// during a short outage would put the retry minutes away.
    backoffs: u8,
    restless: u16,
    /// Until then, reactions to its own runs start no other.
    calm_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Position {
    #[default]
    Nowhere,
    InLane(Place),
    Timer(Instant),
}

#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub lane: Lane,
    pub causes: Causes,
    pub since: Instant,
    pub(super) rank: u32,
}

pub(crate) struct Running {
    pub demand: Demand,
    pub started: Instant,
    pub(super) started_at: Timestamp,
    pub(super) claims: Vec<Claim>,
}

pub(super) struct Claim {
    pub ticket: Arc<Ticket>,
    /// The controller has learnt how new the primary was when this was accepted, and will give the
    /// next run nothing older.
    pub vetted: bool,
}

pub(crate) struct RunRecord {
    pub causes: Causes,
    pub started: Instant,
    pub started_at: Timestamp,
    pub duration: Duration,
    pub seen: Option<Seen>,
    pub error: Option<Arc<str>>,
}

/// When to run again after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Backoff,
    After(Duration),
    Never,
}

/// How a run ended.
pub(crate) struct Report {
    /// With the delay of the next run, if it asked for one.
    pub result: Result<Option<Duration>, (Arc<str>, Retry)>,
    /// `None` if the reconciler was not called.
    pub seen: Option<Seen>,
    pub standing: Standing,
    pub changed: Changed,
}

/// Which triggers a run may answer for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// It saw the primary as it was after they were accepted: all.
    Current,
    /// It saw an older primary: the vetted. The others are now vetted, and run again at once.
    Stale,
    /// Nobody could tell: the vetted. The others wait for the retry.
    Unconfirmed,
    /// It only added a finalizer, or made way for a later trigger: none, and all run again at once.
    Preliminary,
    /// It was never begun, or was cancelled: none.
    Void,
}

/// What a run's writes changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Changed {
    Nothing,
    Primary,
    Others,
}

impl Slot {
    /// Whether its last runs did nothing but answer each other's writes.
    pub fn is_restless(&self) -> bool {
        self.restless >= RESTLESS_RUNS
    }

    /// Whether it is restless, and has not stopped.
    pub fn never_settles(&self) -> bool {
        self.is_restless() && (self.demand.is_some() || self.running.is_some())
    }

    /// When it will next be let into a lane, if it is waiting for a time.
    pub fn due(&self) -> Option<Instant> {
        if let Position::Timer(at) = self.position { Some(at) } else { None }
    }

    /// The tickets that the run under way may settle.
    pub fn running_tickets(&self) -> Vec<Arc<Ticket>> {
        self.running.iter().flat_map(|run| &run.claims).map(|claim| claim.ticket.clone()).collect()
    }

    pub(super) fn ask(&mut self, cause: Cause, lane: Lane, rank: u32, now: Instant) {
        let demand = self.demand.get_or_insert(Demand { lane, causes: Causes::default(), since: now, rank });
        demand.causes.add(cause);
        if lane < demand.lane {
            (demand.lane, demand.rank, demand.since) = (lane, rank, now);
        }
    }

    /// The earliest start that its demand allows. News from outside cuts a backoff short.
    pub(super) fn not_before(&self, demand: &Demand, pace: &Pace) -> Option<Instant> {
        let held_back = if self.is_restless() { REACTIONS } else { &[Cause::OwnWrite] };
        let calm = self.calm_until.filter(|_| demand.causes.are_among(held_back));
        self.runs.last().map(|last| last.started + pace.min_interval.min(MAX_DELAY)).max(calm)
    }

    pub(super) fn finish(
        &mut self,
        run: Running,
        report: Report,
        pace: &Pace,
        rng: &mut fastrand::Rng,
        now: Instant,
    ) {
        let Running { demand, started, started_at, claims } = run;
        self.note_restlessness(&demand, report.changed);
        self.count_failures(&demand, report.result.is_err());
        self.plan(&report, pace, rng, now);

        let (duration, error) = (now - started, report.result.err().map(|(error, _)| error));
        let record =
            RunRecord { causes: demand.causes, started, started_at, duration, seen: report.seen, error };
        self.settle(claims, &record, report.standing, &demand, now);
        if self.runs.len() == RUNS_KEPT {
            self.runs.remove(0);
        }
        self.runs.reserve_exact(1);
        self.runs.push(record);
    }

    fn note_restlessness(&mut self, demand: &Demand, changed: Changed) {
        let prompt =
            self.runs.last().is_some_and(|last| demand.since < last.started + last.duration + REACTION_TIME);
        if !prompt || !demand.causes.are_among(REACTIONS) || changed == Changed::Nothing {
            self.restless = 0;
        } else if changed == Changed::Others || demand.causes.are_among(&[Cause::OwnWrite]) {
            // A status that merely follows busy children does not count.
            self.restless = self.restless.saturating_add(1);
        }
    }

    fn count_failures(&mut self, demand: &Demand, failed: bool) {
        let lengthens = self.failures == 0 || demand.causes.contains(Cause::Retry);
        (self.failures, self.backoffs) = match failed {
            true => (self.failures.saturating_add(1), self.backoffs.saturating_add(lengthens.into())),
            false => (0, 0),
        };
    }

    fn plan(&mut self, report: &Report, pace: &Pace, rng: &mut fastrand::Rng, now: Instant) {
        let asked = match report.result {
            Ok(requeue) => requeue.map(|delay| (delay, Cause::Requeue)),
            Err((_, Retry::Backoff)) => Some((RETRY.after(self.backoffs.into(), rng), Cause::Retry)),
            Err((_, Retry::After(delay))) => Some((delay, Cause::Retry)),
            Err((_, Retry::Never)) => None,
        };
        let retry = asked.filter(|(_, cause)| *cause == Cause::Retry).map(|(delay, _)| delay);
        // Objects that started together should not resync together for ever.
        let resync = pace.resync.filter(|_| retry.is_none());
        let resync =
            resync.map(|every| (every.min(MAX_DELAY).mul_f64(0.9 + rng.f64() / 10.0), Cause::Resync));
        let next = asked.into_iter().chain(resync).min_by_key(|(delay, _)| *delay);
        self.planned = next.map(|(delay, cause)| (now + delay.min(MAX_DELAY), cause));

        let excess = self.restless.checked_sub(RESTLESS_RUNS);
        let slowdown = excess.map(|excess| RETRY.after(u32::from(excess) + 1, rng));
        self.calm_until = retry.max(slowdown).map(|delay| now + delay.min(MAX_DELAY));
    }

    fn settle(
        &mut self,
        claims: Vec<Claim>,
        record: &RunRecord,
        standing: Standing,
        demand: &Demand,
        now: Instant,
    ) {
        for Claim { ticket, vetted } in claims {
            let answers = match standing {
                Standing::Current => true,
                Standing::Stale | Standing::Unconfirmed => vetted,
                Standing::Preliminary | Standing::Void => false,
            };
            if answers {
                ticket.set(Progress {
                    state: if record.error.is_some() { ObjectState::Failed } else { ObjectState::Succeeded },
                    seen: record.seen.clone(),
                    started_at: Some(record.started_at),
                    finished_at: record.started_at.checked_add(record.duration).ok(),
                    error: record.error.clone(),
                    abandoned: false,
                });
                continue;
            }
            if matches!(standing, Standing::Stale | Standing::Preliminary) {
                let lane = demand.lane.min(Lane::BulkTrigger);
                demand.causes.iter().for_each(|cause| self.ask(cause, lane, 0, now));
            }
            // With no receipt left that refers to it, there is nobody to answer.
            if Arc::strong_count(&ticket) > 1 {
                ticket.set(Progress::default());
                self.claims.insert(0, Claim { ticket, vetted: vetted || standing == Standing::Stale });
            }
        }
    }
}
