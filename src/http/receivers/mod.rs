//! Webhook receivers.
//!
//! A request is first verified (`intake`), which any replica can do. The `inbox` then routes the
//! delivery: `matching` finds its objects, they are triggered, and the `journal` tells how it went.

mod body;
mod inbox;
pub(super) mod intake;
mod journal;
pub(super) mod listing;
mod matching;
pub(super) mod onward;
mod receiver;
mod retries;

use std::sync::Arc;

use tokio::sync::Semaphore;

use self::body::Budget;
pub(crate) use self::inbox::Inbox;
pub use self::receiver::Receiver;
use super::problem::{Code, Problem};
use crate::{Error, error::check_name};

/// Matching is all computation; more at once would only take threads from the runs.
const MAX_MATCHING: usize = 4;

/// All receivers, and what they share.
#[derive(Clone)]
pub(crate) struct Receivers {
    inboxes: Arc<[Arc<Inbox>]>,
    budget: Arc<Budget>,
    matching: Arc<Semaphore>,
}

impl Default for Receivers {
    fn default() -> Self {
        Self {
            inboxes: Arc::default(),
            budget: Arc::default(),
            matching: Arc::new(Semaphore::new(MAX_MATCHING)),
        }
    }
}

impl Receivers {
    pub fn add<K>(&mut self, Receiver { declared, .. }: Receiver<K>) -> Result<(), Error> {
        check_name(&declared.name)?;
        if self.named(&declared.name).is_ok() {
            return Err(Error::DuplicateName(declared.name));
        }
        let inbox = Arc::new(Inbox::new(declared, self.matching.clone()));
        self.inboxes = self.inboxes.iter().cloned().chain([inbox]).collect();
        Ok(())
    }

    /// With no hint at other names: strangers can ask.
    pub fn named(&self, name: &str) -> Result<&Arc<Inbox>, Problem> {
        let found = self.inboxes.iter().find(|inbox| inbox.declared.name == name);
        found.ok_or_else(|| Problem::new(Code::UnknownReceiver, format!("no receiver is named {name:?}")))
    }
}
