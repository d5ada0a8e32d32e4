//! Whether this process may run anything.

use tokio::{sync::watch, time::Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tenure {
    /// There is no election.
    Permanent,
    Until(Instant),
    None,
}

pub(crate) struct Gate(watch::Sender<Tenure>);

impl Gate {
    pub fn new(tenure: Tenure) -> Self {
        Self(watch::Sender::new(tenure))
    }

    pub fn set(&self, tenure: Tenure) {
        self.0.send_replace(tenure);
    }

    /// Reads the clock, so that a process that was paused past its tenure starts nothing on waking.
    pub fn is_open(&self) -> bool {
        match *self.0.borrow() {
            Tenure::Permanent => true,
            Tenure::Until(end) => Instant::now() < end,
            Tenure::None => false,
        }
    }

    pub async fn opened(&self) {
        let mut tenure = self.0.subscribe();
        while !self.is_open() {
            _ = tenure.changed().await;
        }
    }

    pub async fn closed(&self) {
        let mut tenure = self.0.subscribe();
        while self.is_open() {
            let current = *tenure.borrow_and_update();
            match current {
                Tenure::Until(end) => _ = tokio::time::timeout_at(end, tenure.changed()).await,
                Tenure::Permanent => _ = tenure.changed().await,
                Tenure::None => return,
            }
        }
    }
}
