//! What a reconciler answers.

use std::{error::Error, fmt, time::Duration};

use crate::{queue::Retry, text};

/// What to do after a run that succeeded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(super) requeue: Option<Duration>,
}

impl Action {
    /// Run again after this long, unless something else brings a run sooner.
    pub fn requeue(after: Duration) -> Self {
        Self { requeue: Some(after) }
    }

    /// Run again only on a change, a trigger or a resync.
    pub fn await_change() -> Self {
        Self { requeue: None }
    }
}

/// Why a run failed, and when to try again.
///
/// Any error converts into one, so `?` works, and is then retried with backoff. Its text reaches logs,
/// receipts and the object's history, so it must hold no secret.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) message: String,
    pub(super) retry: Retry,
}

impl Failure {
    /// A failure that no retry would mend. The object runs again on a change, a trigger or a resync.
    pub fn terminal(error: impl Into<Self>) -> Self {
        Self { retry: Retry::Never, ..error.into() }
    }

    /// A failure to be retried after a known time, such as a `Retry-After`.
    pub fn retry_after(error: impl Into<Self>, delay: Duration) -> Self {
        Self { retry: Retry::After(delay), ..error.into() }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self { message: text::error_chain(&*error.into()), retry: Retry::Backoff }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
