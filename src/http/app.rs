//! What the handlers share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{
    Auth,
    forward::{Forwarding, Peers},
    problem::{Code, Problem},
    receivers::Receivers,
};
use crate::{Doorbell, cache::Cache, controller::Engine, suggest::did_you_mean};

/// Requests that are held open at once: for a receipt, or for the change feed.
const MAX_WAITERS: usize = 4096;

#[derive(Clone)]
pub(crate) struct App {
    pub bell: Doorbell,
    pub auth: Auth,
    pub receivers: Receivers,
    pub peers: Arc<Peers>,
    waiters: Arc<Semaphore>,
}

impl App {
    pub fn new(bell: Doorbell, auth: Auth) -> Self {
        Self {
            bell,
            auth,
            receivers: Receivers::default(),
            peers: Arc::new(Peers::new(Forwarding::unkeyed())),
            waiters: Arc::new(Semaphore::new(MAX_WAITERS)),
        }
    }

    pub fn engine(&self, name: &str) -> Result<Arc<Engine>, Problem> {
        self.bell.engine(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.bell.engines().iter().map(|engine| &*engine.name));
            Problem::new(Code::UnknownController, format!("no controller is named {name:?}{hint}"))
        })
    }

    pub fn cache(&self, name: &str) -> Result<Arc<Cache>, Problem> {
        let caches = &self.bell.process().caches;
        caches.named(name).ok_or_else(|| {
            let hint = did_you_mean(name, caches.all().iter().map(|cache| cache.name()));
            Problem::new(Code::UnknownCache, format!("no cache is named {name:?}{hint}"))
        })
    }

    /// A place among the requests that wait.
    pub fn waiter(&self) -> Result<OwnedSemaphorePermit, Problem> {
        let full = |_| Problem::new(Code::Overloaded, format!("{MAX_WAITERS} requests are already waiting"));
        self.waiters.clone().try_acquire_owned().map_err(full)
    }
}
