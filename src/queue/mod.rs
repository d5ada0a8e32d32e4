//! One controller's queue: lanes, merging, backoff and receipts. Pure: time is passed in.

mod cause;
mod errand;
mod lanes;
mod receipts;
mod slot;
#[cfg(test)]
mod tests;
mod ticket;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

pub use self::{
    cause::Cause,
    receipts::{Accepted, Receipt, ReceiptState},
    ticket::{ObjectState, ReceiptObject},
};
pub(crate) use self::{
    cause::Causes,
    errand::{Errand, Mark},
    lanes::Lane,
    receipts::{NoReceipt, Receipts},
    slot::{Changed, Report, Retry, Slot, Standing},
    ticket::{Seen, Ticket},
};
use self::{
    lanes::Lanes,
    slot::{Claim, Position, Running},
    ticket::Progress,
};
use crate::{key::ObjectKey, trace::TraceContext};

/// How often one object may and must run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pace {
    /// From one start to the next.
    pub min_interval: Duration,
    pub resync: Option<Duration>,
}

/// A run that the queue has let start. It must be ended by [`Queue::finish`] or [`Queue::vanish`].
#[derive(Debug)]
pub(crate) struct Start {
    pub key: ObjectKey,
    pub causes: Causes,
    pub failures: u32,
    /// How long its first trigger waited.
    pub trigger_waited: Option<Duration>,
    /// Whether a receipt waits for it.
    pub claimed: bool,
    /// Whether it has to be checked against the live primary before it can settle all of those.
    pub needs_check: bool,
    /// The traces of the triggers that wait for it.
    pub traces: Vec<TraceContext>,
}

/// It holds each object once, so its size is bounded by theirs.
pub(crate) struct Queue {
    slots: HashMap<ObjectKey, Box<Slot>>,
    lanes: Lanes,
    timers: BTreeSet<(Instant, ObjectKey)>,
    running: usize,
    pace: Pace,
    rng: fastrand::Rng,
}

impl Queue {
    pub fn new(pace: Pace, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self {
            slots: HashMap::new(),
            lanes: Lanes::default(),
            timers: BTreeSet::new(),
            running: 0,
            pace,
            rng,
        }
    }

    /// Asks for a run, in the lane that fits the cause.
    pub fn request(&mut self, key: &ObjectKey, cause: Cause, now: Instant) {
        self.change(key, now, |slot| slot.ask(cause, lane_of(cause), 0, now));
    }

    /// Asks for a run of each object, and gives tickets that only later runs can settle.
    pub fn trigger(&mut self, keys: &[ObjectKey], cause: Cause, now: Instant) -> Vec<Arc<Ticket>> {
        let lane = if keys.len() == 1 { Lane::Trigger } else { Lane::BulkTrigger };
        let claim = |(key, rank): (&ObjectKey, u32)| {
            self.change(key, now, |slot| {
                slot.ask(cause, lane, rank, now);
                if let Some(open) = slot.claims.last().filter(|claim| !claim.vetted) {
                    return open.ticket.clone();
                }
                let ticket = Ticket::new(key.clone());
                slot.claims.push(Claim { ticket: ticket.clone(), vetted: false });
                ticket
            })
        };
        keys.iter().zip(0..).map(claim).collect()
    }

    /// Restores a timer from before a restart.
    pub fn plan(&mut self, key: &ObjectKey, at: Instant, cause: Cause, now: Instant) {
        self.change(key, now, |slot| slot.planned = Some((at, cause)));
    }

    /// Lets the next object start, from the lanes up to `last`.
    pub fn start(&mut self, last: Lane, now: Instant, wall: Timestamp) -> Option<Start> {
        self.wake(now);
        let key = self.lanes.pop(last)?;
        let slot = self.slots.get_mut(&key)?;
        let demand = slot.demand.take()?;
        let claims = std::mem::take(&mut slot.claims);
        for claim in &claims {
            claim.ticket.set(Progress {
                state: ObjectState::Running,
                started_at: Some(wall),
                ..Progress::default()
            });
        }
        let start = Start {
            key,
            causes: demand.causes,
            failures: slot.failures,
            trigger_waited: demand.lane.is_trigger().then(|| now - demand.since),
            claimed: !claims.is_empty(),
            needs_check: claims.iter().any(|claim| !claim.vetted),
            traces: claims.iter().flat_map(|claim| claim.ticket.traces()).collect(),
        };
        (slot.position, slot.planned) = (Position::Nowhere, None);
        slot.running = Some(Box::new(Running { demand, started: now, started_at: wall, claims }));
        self.running += 1;
        Some(start)
    }

    pub fn finish(&mut self, key: &ObjectKey, report: Report, now: Instant) {
        let Some(run) = self.end_run(key) else { return };
        let (pace, mut rng) = (self.pace, self.rng.fork());
        self.change(key, now, |slot| slot.finish(run, report, &pace, &mut rng, now));
    }

    /// Ends a run whose object turned out not to exist, and forgets the object.
    pub fn vanish(&mut self, key: &ObjectKey, now: Instant) {
        let Some(run) = self.end_run(key) else { return };
        for claim in run.claims {
            claim.ticket.set(Progress { state: ObjectState::NotFound, ..Progress::default() });
        }
        if let Some(gone) = self.slots.remove(key).filter(|slot| slot.demand.is_some()) {
            self.change(key, now, |slot| (slot.demand, slot.claims) = (gone.demand, gone.claims));
        }
    }

    /// Fails every ticket that still waits, for when nothing more will run here.
    pub fn abandon(&mut self, why: &str) {
        let error = Some(Arc::from(why));
        let failed = Progress { state: ObjectState::Failed, error, abandoned: true, ..Progress::default() };
        for claim in self.slots.values_mut().flat_map(|slot| slot.claims.drain(..)) {
            claim.ticket.set(failed.clone());
        }
    }

    /// When [`Self::wake`] next has something to do.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Moves the objects whose time has come into their lanes.
    pub fn wake(&mut self, now: Instant) {
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            self.change(&key, now, |_| {});
        }
    }

    /// How many objects it knows, whether or not they wait.
    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn running(&self) -> usize {
        self.running
    }

    pub fn depth(&self, lane: Lane) -> usize {
        self.lanes.depth(lane)
    }

    pub fn has_triggers(&self) -> bool {
        self.depth(Lane::Trigger) + self.depth(Lane::BulkTrigger) > 0
            || self.slots.values().any(|slot| slot.demand.is_some_and(|demand| demand.lane.is_trigger()))
    }

    pub fn slot(&self, key: &ObjectKey) -> Option<&Slot> {
        self.slots.get(key).map(Box::as_ref)
    }

    pub fn slots(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.slots.iter().map(|(key, slot)| (key, slot.as_ref()))
    }

    /// The objects in the lanes, from the first lane to the last.
    pub fn in_line(&self) -> impl Iterator<Item = (&ObjectKey, &Slot)> {
        self.lanes.keys().filter_map(|key| Some((key, self.slot(key)?)))
    }

    fn end_run(&mut self, key: &ObjectKey) -> Option<Running> {
        let run = self.slots.get_mut(key)?.running.take()?;
        self.running -= 1;
        Some(*run)
    }

    /// Changes a slot, and then puts it where its new state belongs: in a lane, on a timer, or nowhere.
    fn change<T>(&mut self, key: &ObjectKey, now: Instant, change: impl FnOnce(&mut Slot) -> T) -> T {
        let slot = self.slots.entry(key.clone()).or_default();
        let result = change(slot);
        if slot.running.is_some() {
            return result;
        }
        if let Some((_, cause)) = slot.planned.take_if(|(at, _)| *at <= now) {
            slot.ask(cause, lane_of(cause), 0, now);
        }
        let held_until =
            slot.demand.and_then(|demand| slot.not_before(&demand, &self.pace)).filter(|at| *at > now);
        let ready = slot.demand.filter(|_| held_until.is_none());
        match slot.position {
            Position::InLane(place) if ready.is_some_and(|demand| demand.lane == place.lane) => {
                return result;
            }
            Position::InLane(place) => self.lanes.remove(place),
            Position::Timer(at) => _ = self.timers.remove(&(at, key.clone())),
            Position::Nowhere => {}
        }
        let timer = held_until.into_iter().chain(slot.planned.map(|(at, _)| at)).min();
        slot.position = match (ready, timer) {
            (Some(demand), _) => Position::InLane(self.lanes.push(key.clone(), demand.lane, demand.rank)),
            (None, Some(at)) => {
                self.timers.insert((at, key.clone()));
                Position::Timer(at)
            }
            (None, None) => Position::Nowhere,
        };
        result
    }
}

fn lane_of(cause: Cause) -> Lane {
    match cause {
        Cause::Trigger | Cause::Webhook | Cause::Stream => Lane::BulkTrigger,
        Cause::Primary | Cause::Owned | Cause::Watched | Cause::OwnWrite | Cause::Requeue | Cause::Retry => {
            Lane::Change
        }
        Cause::Startup | Cause::Resync | Cause::Rewind => Lane::Background,
    }
}
