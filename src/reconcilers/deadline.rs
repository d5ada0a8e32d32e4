//! The controller's `timeout`, kept by the reconciler itself, so that it can still report on the parent.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Failure;
use crate::{ControllerBuilder, controller::timed_out};

/// What a run gets beyond its timeout for the status and the Event, before the controller drops it.
const REPORTING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) struct Timeout(Duration);

pub(crate) struct Deadline(Timeout, Instant);

impl Timeout {
    pub(crate) fn take_over<K>(controller: &mut ControllerBuilder<K>) -> Self {
        let timeout = controller.settings.timeout;
        controller.settings.timeout += REPORTING_TIME;
        Self(timeout)
    }

    pub(crate) fn start(self) -> Deadline {
        Deadline(self, Instant::now() + self.0)
    }
}

impl Deadline {
    pub(crate) async fn meet<T, E: From<Failure>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let Self(Timeout(length), end) = *self;
        timeout_at(end, work)
            .await
            .unwrap_or_else(|_| Err(Failure::new("TimedOut", timed_out(length)).into()))
    }
}
