//! Which Pods the replaying server has, and the events that led there.

use std::collections::BTreeMap;

/// A recorded Pod in one of its rollouts. Lists come in this order, so replicas stay neighbours.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodId {
    pub rollout: u64,
    pub index: usize,
}

#[derive(Clone, Copy)]
pub struct PodState {
    pub version: u64,
    pub restarts: u32,
}

#[derive(Clone, Copy)]
pub struct Event {
    pub kind: &'static str,
    pub id: PodId,
    pub state: PodState,
}

#[derive(Default)]
pub struct History {
    pub pods: BTreeMap<PodId, PodState>,
    /// The version before the first of `events`. A watch from an earlier one gets 410.
    pub compacted: u64,
    events: Vec<Event>,
}

impl History {
    pub fn version(&self) -> u64 {
        self.compacted + self.events.len() as u64
    }

    pub fn event_after(&self, version: u64) -> Option<Event> {
        self.events.get(version.checked_sub(self.compacted)? as usize).copied()
    }

    pub fn add(&mut self, id: PodId) {
        let state = self.log("ADDED", id, 0);
        self.pods.insert(id, state);
    }

    pub fn restart(&mut self, id: PodId) {
        if let Some(&PodState { restarts, .. }) = self.pods.get(&id) {
            let state = self.log("MODIFIED", id, restarts + 1);
            self.pods.insert(id, state);
        }
    }

    pub fn delete(&mut self, id: PodId) {
        if let Some(state) = self.pods.remove(&id) {
            self.log("DELETED", id, state.restarts);
        }
    }

    pub fn compact(&mut self) {
        self.compacted = self.version();
        self.events.clear();
    }

    fn log(&mut self, kind: &'static str, id: PodId, restarts: u32) -> PodState {
        let state = PodState { version: self.version() + 1, restarts };
        self.events.push(Event { kind, id, state });
        state
    }
}
