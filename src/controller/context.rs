//! The run that the current task belongs to.

use std::sync::{Arc, atomic::AtomicBool};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Engine, writes::Write};
use crate::{
    cache::ObjectKey,
    queue::{Cause, Causes},
};

tokio::task_local! {
    static CURRENT: Run;
}

/// What a reconciler can learn about the run that it is in.
#[derive(Clone)]
pub struct Run(pub(super) Arc<Context>);

pub(super) struct Context {
    pub engine: Arc<Engine>,
    pub key: ObjectKey,
    pub causes: Causes,
    pub failures: u32,
    pub writes: Mutex<Vec<Write>>,
    /// Cancelled once the primary has been read live. Until then the run may not write to it, or the
    /// read could not tell its own write from one that it missed.
    pub checked: Option<CancellationToken>,
    /// It made way for a later trigger.
    pub superseded: AtomicBool,
}

impl Run {
    /// The run of the calling reconciler; `None` elsewhere, also in tasks that a reconciler spawns.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// The controller's name.
    pub fn controller(&self) -> &str {
        &self.0.engine.name
    }

    /// Why it runs. Good for logs, or to skip a cache of your own on a trigger; a reconciler should
    /// reach the same state whatever the cause.
    pub fn causes(&self) -> impl Iterator<Item = Cause> + use<> {
        self.0.causes.iter()
    }

    /// How many runs of this object failed in a row before this one.
    pub fn failures(&self) -> u32 {
        self.0.failures
    }

    /// Not an `async fn`, whose future would hold `task` twice.
    pub(super) fn around<T>(self, task: impl Future<Output = T>) -> impl Future<Output = T> {
        CURRENT.scope(self, task)
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Run({} {:?})", self.controller(), self.0.key)
    }
}
