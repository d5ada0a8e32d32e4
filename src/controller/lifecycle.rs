//! A process from start to stop: restore, watch and run; then drain, checkpoint and release the Lease.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_blocking},
};
use tokio_util::sync::CancellationToken;

use super::{Engine, process::Process, restart::Drained};
use crate::{
    cache::{ApiClient, Expectation, Keeper, StateDir},
    leader::{Elector, LeaderElection, Standing},
};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
const GAUGE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a stop waits for the caches to show the last writes, which would otherwise look like
/// changes to the next process.
const ECHO_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Lifecycle {
    pub process: Arc<Process>,
    pub api: ApiClient,
    pub state_dir: Option<PathBuf>,
    pub drain_timeout: Duration,
    pub election: Option<(kube::Client, LeaderElection, watch::Sender<Standing>)>,
    pub roster: Mutex<Roster>,
}

#[derive(Default)]
pub(super) struct Roster {
    pub engines: Vec<Arc<Engine>>,
    /// `None` until the controllers have been started.
    dispatchers: Option<Vec<(Arc<Engine>, JoinHandle<bool>)>>,
}

impl Roster {
    pub fn add(&mut self, engine: &Arc<Engine>) {
        self.engines.push(engine.clone());
        if let Some(dispatchers) = &mut self.dispatchers {
            dispatchers.push((engine.clone(), tokio::spawn(engine.clone().dispatch(false))));
        }
    }
}

impl Lifecycle {
    /// Ends once the process has drained.
    pub async fn run(self: Arc<Self>) {
        let (keeper, drained) = self.restore().await.unzip();
        self.start(drained.unwrap_or_default());
        let chores =
            futures::future::join(self.record_gauges_regularly(), self.checkpoint_regularly(keeper.as_ref()));
        let resign = CancellationToken::new();
        // A task of its own, so that no chore can delay a renewal.
        let election = tokio::spawn(self.clone().elect(keeper.is_some(), resign.clone()));
        self.process.draining.run_until_cancelled(chores).await;
        self.stop(keeper.clone()).await;
        resign.cancel();
        _ = election.await;
        if let Some(exporter) = &self.process.exporter {
            exporter.flush().await;
        }
    }

    async fn elect(self: Arc<Self>, owns_state_dir: bool, resign: CancellationToken) {
        let Some((client, election, standing)) = &self.election else { return };
        let state_dir = self.state_dir.as_deref().filter(|_| owns_state_dir);
        let caches = self.process.caches.clone();
        let on_restore = move || caches.declare_rewind();
        let mut elector = Elector::new(client.clone(), election, state_dir, standing.clone(), on_restore);
        elector.run(self.caches_completed(), self.process.draining.clone(), resign).await;
        tokio::spawn(elector.follow());
    }

    pub async fn caches_completed(&self) {
        for cache in self.process.caches.all() {
            cache.completed().await;
        }
    }

    async fn restore(&self) -> Option<(Arc<Keeper>, Drained)> {
        let (path, caches) = (self.state_dir.clone()?, self.process.caches.seal());
        let cluster = Keeper::cluster_identity(&self.api).await;
        let restore = move || {
            let dir = StateDir::open(path.clone()).inspect_err(|error| {
                tracing::warn!(?path, %error, "cannot use the state folder; going on without checkpoints");
            });
            let keeper = Keeper::new(dir.ok()?, cluster);
            let drained = Drained::consume(&keeper.dir);
            caches.iter().for_each(|cache| keeper.restore(cache, &drained.checkpoints));
            Some((Arc::new(keeper), drained))
        };
        spawn_blocking(restore).await.ok()?
    }

    fn start(&self, mut drained: Drained) {
        let mut roster = self.roster.lock();
        let dispatch = |engine: &Arc<Engine>| {
            let resumed =
                drained.controllers.remove(&*engine.name).is_some_and(|backlog| engine.resume(backlog));
            (engine.clone(), tokio::spawn(engine.clone().dispatch(resumed)))
        };
        roster.dispatchers = Some(roster.engines.iter().map(dispatch).collect());
        self.process.caches.run();
    }

    pub fn record_gauges(&self) {
        self.process.caches.all().iter().for_each(|cache| cache.record_gauges());
        let engines = self.roster.lock().engines.clone();
        engines.iter().for_each(|engine| engine.record_gauges());
        metrics::gauge!("doorbell_tasks")
            .set(tokio::runtime::Handle::current().metrics().num_alive_tasks() as f64);
        metrics::gauge!("doorbell_leader").set(u8::from(self.process.gate.is_open()));
    }

    async fn record_gauges_regularly(&self) {
        loop {
            self.record_gauges();
            tokio::time::sleep(GAUGE_INTERVAL).await;
        }
    }

    /// First as soon as the caches are complete, then at intervals.
    async fn checkpoint_regularly(&self, keeper: Option<&Arc<Keeper>>) {
        let Some(keeper) = keeper else { return };
        _ = tokio::time::timeout(CHECKPOINT_INTERVAL, self.caches_completed()).await;
        loop {
            let (keeper, caches) = (keeper.clone(), self.process.caches.all());
            _ = spawn_blocking(move || keeper.save(&caches, false)).await;
            tokio::time::sleep(CHECKPOINT_INTERVAL).await;
        }
    }

    async fn stop(&self, keeper: Option<Arc<Keeper>>) {
        let whole = self.drain().await;
        if keeper.is_some() {
            let owed: Vec<_> =
                whole.iter().flat_map(|engine| engine.state.lock().ledger.expectations()).collect();
            Expectation::await_all(&owed, ECHO_PATIENCE).await;
        }
        // No change may reach a checkpoint without also reaching the backlog that is saved with it.
        self.process.caches.stop().await;
        let Some(keeper) = keeper else { return };
        let mut drained = Drained::default();
        drained
            .controllers
            .extend(whole.iter().filter_map(|engine| Some((engine.name.to_string(), engine.backlog()?))));
        let caches = self.process.caches.all();
        let save = move || {
            drained.checkpoints = keeper.save(&caches, true);
            drained.save(&keeper.dir);
        };
        _ = spawn_blocking(save).await;
    }

    /// Lets running and triggered objects finish, for a bounded time. Gives the controllers whose queues
    /// hold all of their unfinished work.
    async fn drain(&self) -> Vec<Arc<Engine>> {
        let dispatchers = self.roster.lock().dispatchers.take().unwrap_or_default();
        let ended = dispatchers
            .into_iter()
            .map(|(engine, dispatcher)| async { dispatcher.await.ok()?.then_some(engine) });
        let mut ended = std::pin::pin!(futures::future::join_all(ended));
        let in_time = tokio::time::timeout(self.drain_timeout, &mut ended).await;
        self.process.halted.cancel();
        let ended = match in_time {
            Ok(ended) => ended,
            Err(_) => {
                tracing::warn!(timeout = ?self.drain_timeout, "the drain timed out; cancelling the runs under way");
                ended.await
            }
        };
        ended.into_iter().flatten().collect()
    }
}
