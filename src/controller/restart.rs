//! The record of a drained stop, which lets the next process skip what has not changed.
//!
//! It is written last and removed first, so that after a crash there is none.

use std::{collections::BTreeMap, io, time::Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Engine, inspect::wall_time};
use crate::{
    cache::{Moments, ObjectKey, StateDir},
    queue::Cause,
};

const FILE: &str = "drained.json";
const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Drained {
    format: u32,
    pub checkpoints: Moments,
    pub controllers: BTreeMap<String, Backlog>,
}

/// A controller's unfinished work.
#[derive(Serialize, Deserialize)]
pub(super) struct Backlog {
    fingerprint: String,
    /// Objects that waited, or whose last run failed.
    pending: Vec<ObjectKey>,
    requeues: Vec<(ObjectKey, Timestamp)>,
    resyncs: Vec<(ObjectKey, Timestamp)>,
}

impl Drained {
    /// An empty record, which skips nothing, unless a sound one could be read and removed.
    pub fn consume(dir: &StateDir) -> Self {
        let read = || -> io::Result<Self> {
            let record: Self = serde_json::from_slice(&dir.consume(FILE)?)?;
            if record.format == FORMAT {
                Ok(record)
            } else {
                Err(io::Error::other("a newer release wrote it"))
            }
        };
        read().unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                tracing::warn!(%error, "ignoring the record of the last stop; every object will run");
            }
            Self::default()
        })
    }

    pub fn save(self, dir: &StateDir) {
        let json = serde_json::to_vec(&Self { format: FORMAT, ..self });
        if let Err(error) = dir.write(FILE, |file| file.write_all(&json?)) {
            tracing::warn!(%error, "cannot record this clean stop; every object will run at the next start");
        }
    }
}

impl Engine {
    /// For a controller that skips unchanged objects, once its runs and its caches have stopped.
    pub(super) fn backlog(&self) -> Option<Backlog> {
        let fingerprint = self.settings.fingerprint.clone()?;
        let mut backlog =
            Backlog { fingerprint, pending: Vec::new(), requeues: Vec::new(), resyncs: Vec::new() };
        for (key, slot) in self.state.lock().queue.slots() {
            match slot.planned {
                _ if slot.demand.is_some() || slot.failures > 0 => backlog.pending.push(key.clone()),
                Some((at, Cause::Resync)) => backlog.resyncs.push((key.clone(), wall_time(at))),
                Some((at, _)) => backlog.requeues.push((key.clone(), wall_time(at))),
                None => {}
            }
        }
        Some(backlog)
    }

    /// Takes up a backlog, before the watches start, if nothing that it rests on has changed. The
    /// caches then report what happened meanwhile as ordinary changes.
    pub(super) fn resume(&self, backlog: Backlog) -> bool {
        let common = self.process.common_caches.read();
        let seamless = self.caches.iter().chain(common.iter()).all(|cache| cache.resumed_seamlessly());
        if !seamless || self.settings.fingerprint.as_ref() != Some(&backlog.fingerprint) {
            return false;
        }
        let (mut state, now, wall) = (self.state.lock(), Instant::now(), Timestamp::now());
        state.collecting = true;
        backlog.pending.iter().for_each(|key| state.queue.request(key, Cause::Startup, now));
        for (timers, cause) in [(backlog.requeues, Cause::Requeue), (backlog.resyncs, Cause::Resync)] {
            for (key, at) in timers {
                let left = at.duration_since(wall).try_into().unwrap_or_default();
                state.queue.plan(&key, now.checked_add(left).unwrap_or(now), cause, now);
            }
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../tests/fixtures/format-1.drained.json");

    #[test]
    fn format_1_opens_whole_and_only_once() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), FORMAT_1).unwrap();
        let dir = StateDir::open(folder.path().into()).unwrap();
        assert_eq!(serde_json::to_string(&Drained::consume(&dir)).unwrap(), FORMAT_1.trim());
        assert!(Drained::consume(&dir).controllers.is_empty());
    }
}
