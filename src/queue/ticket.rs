//! How one object's triggered run went.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;
use utoipa::ToSchema;

use super::{Errand, Mark};
use crate::{key::ObjectKey, trace::TraceContext};

/// Any number of triggers can merge into one run; its span links to the first few.
const MAX_TRACES: usize = 8;

/// How far one object of a receipt has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ObjectState {
    /// It waits for its run.
    #[default]
    Pending,
    /// It is running.
    Running,
    /// Its run succeeded.
    Succeeded,
    /// Its run failed, or the process stopped before it ran.
    Failed,
    /// It does not exist, or not in the controller's scope.
    NotFound,
}

impl ObjectState {
    pub(crate) fn is_settled(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// One object of a receipt.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReceiptObject {
    /// Null for a cluster-scoped object.
    #[schema(examples("default"))]
    pub namespace: Option<String>,
    /// The object's name.
    #[schema(examples("shop"))]
    pub name: String,
    /// `pending`, `running`, `succeeded`, `failed` or `notFound`. More states may be added.
    #[schema(value_type = String, examples("succeeded"))]
    pub state: ObjectState,
    /// The version of the object that the run saw.
    #[schema(examples("812"))]
    pub resource_version: Option<String>,
    /// The generation of the object that the run saw.
    pub generation: Option<i64>,
    /// When the run started.
    pub started_at: Option<Timestamp>,
    /// When the run ended.
    pub finished_at: Option<Timestamp>,
    /// Why it failed.
    pub error: Option<String>,
}

/// A claim on an object's next run. All triggers that merge into that run share it.
pub(crate) struct Ticket {
    pub key: ObjectKey,
    progress: Mutex<Progress>,
    /// Only for a controller that acts on triggers alone.
    errand: Mutex<Errand>,
    /// The object had all of that errand's deliveries already.
    repeated: AtomicBool,
    traces: Mutex<Vec<TraceContext>>,
    settled: Notify,
    acted: Notify,
}

#[derive(Clone, Default)]
pub(super) struct Progress {
    pub state: ObjectState,
    pub seen: Option<Seen>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub error: Option<Arc<str>>,
    /// Failed for want of a run, so that the caller should ask again.
    pub abandoned: bool,
}

/// The state of the primary that a run was given.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub version: compact_str::CompactString,
    pub generation: Option<i64>,
}

impl Ticket {
    pub(super) fn new(key: ObjectKey) -> Arc<Self> {
        Arc::new(Self {
            key,
            progress: Mutex::default(),
            errand: Mutex::default(),
            repeated: false.into(),
            traces: Mutex::default(),
            settled: Notify::new(),
            acted: Notify::new(),
        })
    }

    /// A settled ticket is final.
    pub(super) fn set(&self, next: Progress) {
        let mut progress = self.progress.lock();
        if !progress.state.is_settled() {
            *progress = next;
            if progress.state.is_settled() {
                *self.traces.lock() = Vec::new();
                self.settled.notify_waiters();
                self.end_errand();
            }
        }
    }

    /// Makes the run part of a trigger's trace.
    pub fn follow(&self, trace: &TraceContext) {
        let mut traces = self.traces.lock();
        if traces.len() < MAX_TRACES {
            traces.reserve_exact(1);
            traces.push(trace.clone());
        }
    }

    pub(super) fn traces(&self) -> Vec<TraceContext> {
        self.traces.lock().clone()
    }

    pub fn state(&self) -> ObjectState {
        self.progress.lock().state
    }

    pub fn is_abandoned(&self) -> bool {
        self.progress.lock().abandoned
    }

    pub async fn settled(&self) {
        let settled = self.settled.notified();
        if !self.state().is_settled() {
            settled.await;
        }
    }

    pub fn errand(&self) -> Errand {
        self.errand.lock().clone()
    }

    pub fn add_to_errand(&self, mark: Option<Mark>) {
        self.errand.lock().add(mark);
    }

    pub fn note_repeat(&self) {
        self.repeated.store(true, Ordering::SeqCst);
    }

    pub fn is_repeat(&self) -> bool {
        self.repeated.load(Ordering::SeqCst)
    }

    pub fn end_errand(&self) {
        *self.errand.lock() = Errand::default();
        self.acted.notify_waiters();
    }

    /// Waits until its errand is done, or has failed.
    pub async fn acted(&self) {
        let acted = self.acted.notified();
        if !self.errand.lock().is_empty() {
            acted.await;
        }
    }

    pub fn report(&self) -> ReceiptObject {
        let Progress { state, seen, started_at, finished_at, error, .. } = self.progress.lock().clone();
        ReceiptObject {
            namespace: self.key.namespace().map(Into::into),
            name: self.key.name().into(),
            state,
            resource_version: seen.as_ref().map(|seen| seen.version.to_string()),
            generation: seen.and_then(|seen| seen.generation),
            started_at,
            finished_at,
            error: error.as_deref().map(Into::into),
        }
    }
}
