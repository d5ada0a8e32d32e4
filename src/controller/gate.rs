//! Whether this process may run anything.

use std::{pin::pin, task::Poll, time::Instant};

use tokio::sync::watch;

use crate::leader::{Standing, Tenure};

/// Follows an election; without one it is always open.
pub(crate) struct Gate(Option<watch::Receiver<Standing>>);

impl Gate {
    pub fn new(standing: Option<watch::Receiver<Standing>>) -> Self {
        Self(standing)
    }

    /// `None` if there is no election.
    pub fn standing(&self) -> Option<watch::Receiver<Standing>> {
        self.0.clone()
    }

    /// Reads the clock, so that a process that was paused past its tenure starts nothing on waking.
    pub fn is_open(&self) -> bool {
        self.0.as_ref().is_none_or(|standing| standing.borrow().tenure_at(Instant::now()).is_some())
    }

    /// Gives the tenure that opened it, if there is an election.
    pub async fn opened(&self) -> Option<Tenure> {
        let mut standing = self.standing()?;
        loop {
            if let Some(tenure) = standing.borrow_and_update().tenure_at(Instant::now()) {
                return Some(tenure);
            }
            if standing.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// Waits for the end of what [`Self::opened`] gave, even if the next tenure has begun meanwhile.
    pub async fn closed(&self, opened: Option<Tenure>) {
        let Some((mut standing, opened)) = self.standing().zip(opened) else {
            return std::future::pending().await;
        };
        loop {
            let tenure = standing.borrow_and_update().tenure_at(Instant::now());
            let Some(tenure) = tenure.filter(|tenure| tenure.number == opened.number) else { return };
            if let Ok(Err(_)) = tokio::time::timeout_at(tenure.until.into(), standing.changed()).await {
                return;
            }
        }
    }

    /// Drops `task` rather than poll it with the gate closed. After a pause, a run could otherwise take
    /// its next step before its dispatcher had cancelled it.
    pub async fn while_open<T>(&self, task: impl Future<Output = T>) -> Option<T> {
        let mut task = pin!(task);
        std::future::poll_fn(|cx| {
            if self.is_open() { task.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) }
        })
        .await
    }
}
