//! The library's entry point.

use std::{
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::{Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{ControllerBuilder, Engine, Process, gate::Gate, lifecycle::Lifecycle, writes::noting_client};
use crate::{
    Error,
    cache::{ApiClient, Caches, Kind, Scope, Store},
    leader::{Leader, LeaderElection, Standing},
    trace::{Exporter, Otlp},
};

type RenderMetrics = Box<dyn Fn() -> String + Send + Sync>;

/// A process's caches, controllers and receipts. Cheap to clone; dropping the last clone stops them.
///
/// Declare caches and controllers, then [`start`](Self::start) them.
#[derive(Clone)]
pub struct Doorbell(Arc<Inner>);

struct Inner {
    client: Client,
    lifecycle: Arc<Lifecycle>,
    render_metrics: Option<RenderMetrics>,
    /// Set by the start, and cancelled once the stop is over.
    stopped: OnceLock<CancellationToken>,
    _stop_on_drop: [DropGuard; 2],
}

/// Options for a [`Doorbell`].
#[must_use]
pub struct DoorbellBuilder {
    client: Client,
    state_dir: Option<PathBuf>,
    drain_timeout: Duration,
    render_metrics: Option<RenderMetrics>,
    election: Option<LeaderElection>,
    traces: Option<Otlp>,
}

impl DoorbellBuilder {
    /// Keeps checkpoints in this folder, so that a restart resumes its watches.
    pub fn state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_dir: Some(folder.into()), ..self }
    }

    /// How long a shutdown lets running and triggered objects finish. The default is 20 seconds.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { drain_timeout: timeout, ..self }
    }

    /// Serves this text at `/metrics`. Doorbell records through the `metrics` crate, and leaves the
    /// recorder to you: install it before declaring controllers.
    pub fn metrics(self, render: impl Fn() -> String + Send + Sync + 'static) -> Self {
        Self { render_metrics: Some(Box::new(render)), ..self }
    }

    /// Runs reconcilers only while this process holds a Lease. Until then it keeps its caches warm, and
    /// refuses triggers from code.
    pub fn leader_election(self, election: LeaderElection) -> Self {
        Self { election: Some(election), ..self }
    }

    /// Exports a span for each trigger over HTTP, and for the run that it causes.
    pub fn traces(self, collector: Otlp) -> Self {
        Self { traces: Some(collector), ..self }
    }

    /// Makes the `Doorbell`, inside a Tokio runtime.
    pub fn build(self) -> Doorbell {
        let Self { client, state_dir, drain_timeout, render_metrics, election, traces } = self;
        let api = ApiClient::new(client.clone());
        let election = election.map(|election| {
            let standing = watch::Sender::new(Standing::new(&election));
            (client.clone(), election, standing)
        });
        let gate = Gate::new(election.as_ref().map(|(.., standing)| standing.subscribe()));
        let process = Arc::new(Process::new(Caches::new(api.clone()), gate, traces.map(Exporter::start)));
        Doorbell(Arc::new(Inner {
            client: noting_client(client),
            render_metrics,
            stopped: OnceLock::new(),
            _stop_on_drop: [&process.draining, &process.halted].map(|token| token.clone().drop_guard()),
            lifecycle: Arc::new(Lifecycle {
                process,
                api,
                state_dir,
                drain_timeout,
                election,
                roster: Default::default(),
            }),
        }))
    }
}

impl Doorbell {
    /// With the default options, inside a Tokio runtime.
    ///
    /// Turn off `default_retry` in the client's `Config` if you can: it hides 429, 503 and 504 from the
    /// caches, which then report a timeout in place of the cause.
    pub fn new(client: Client) -> Self {
        Self::builder(client).build()
    }

    /// With options.
    pub fn builder(client: Client) -> DoorbellBuilder {
        DoorbellBuilder {
            client,
            state_dir: None,
            drain_timeout: Duration::from_secs(20),
            render_metrics: None,
            election: None,
            traces: None,
        }
    }

    /// The client for reconcilers to write with.
    ///
    /// What a run creates, updates, patches or deletes through it, status included, is seen by that
    /// object's next run, both as its argument and in the stores of [`cache`](Self::cache).
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// A store that any reconciler may read: no controller runs until it is complete.
    ///
    /// With `PartialObjectMeta<K>`, only metadata is fetched and kept.
    pub fn cache<K>(&self, scope: Scope) -> Result<Store<K>, Error>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let store = self.standalone_cache::<K>(scope)?;
        self.process().common_caches.write().push(store.cache.clone());
        Ok(store)
    }

    /// A store that no controller waits for: for REST readers, or for code outside reconcilers.
    pub fn standalone_cache<K>(&self, scope: Scope) -> Result<Store<K>, Error>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        self.store(Kind::of::<K>(), K::metadata_api(), &scope)
    }

    /// Begins the declaration of a controller for the objects of `K` in a scope.
    pub fn controller<K>(&self, name: &str, scope: Scope) -> ControllerBuilder<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        ControllerBuilder::new(self.clone(), name, self.standalone_cache(scope))
    }

    /// Starts what has been declared, in the background. What is declared later starts at once, and
    /// loads no checkpoint. A second call does nothing.
    pub fn start(&self) {
        self.0.stopped.get_or_init(|| {
            let (stopped, run) = (CancellationToken::new(), self.0.lifecycle.clone().run());
            let when_over = stopped.clone().drop_guard();
            tokio::spawn(async move {
                run.await;
                drop(when_over);
            });
            stopped
        });
    }

    /// Waits until every cache is complete.
    pub async fn wait_until_ready(&self) {
        self.start();
        self.0.lifecycle.caches_completed().await;
    }

    /// Whether this process may run reconcilers just now. Without an election it always may.
    pub fn is_leader(&self) -> bool {
        self.process().gate.is_open()
    }

    /// Who held the Lease when it was last read, if there is an election and the Lease was not free.
    pub fn leader(&self) -> Option<Leader> {
        self.process().gate.standing()?.borrow().leader.clone()
    }

    /// Refuses new triggers, lets running and triggered objects finish within the drain timeout, answers
    /// all who wait, writes the checkpoints and releases the Lease.
    pub async fn shutdown(&self) {
        self.process().draining.cancel();
        if let Some(stopped) = self.0.stopped.get() {
            stopped.cancelled().await;
        }
    }

    /// Starts, and shuts down when `signal` is ready.
    pub async fn run_until(&self, signal: impl Future) {
        self.start();
        signal.await;
        self.shutdown().await;
    }

    /// A store of a kind that is known only at run time.
    pub(crate) fn store<K>(&self, kind: Kind, metadata_only: bool, scope: &Scope) -> Result<Store<K>, Error> {
        self.process().caches.share(kind, metadata_only, scope).map(Store::new)
    }

    pub(crate) fn controller_of<K>(&self, name: &str, primary: &Store<K>) -> ControllerBuilder<K> {
        ControllerBuilder::new(self.clone(), name, Ok(primary.clone()))
    }

    /// As [`Self::client`], for JSON, with deadlines, and with no body in any log.
    pub(crate) fn api(&self) -> ApiClient {
        ApiClient::new(self.client())
    }

    pub(crate) fn drain_timeout(&self) -> Duration {
        self.0.lifecycle.drain_timeout
    }

    pub(crate) fn process(&self) -> &Arc<Process> {
        &self.0.lifecycle.process
    }

    pub(crate) fn engines(&self) -> Vec<Arc<Engine>> {
        self.0.lifecycle.roster.lock().engines.clone()
    }

    pub(crate) fn engine(&self, name: &str) -> Option<Arc<Engine>> {
        self.0.lifecycle.roster.lock().engines.iter().find(|engine| *engine.name == *name).cloned()
    }

    /// `attach` is called once the name is known to be free, and before the controller can start.
    pub(super) fn enrol(&self, engine: &Arc<Engine>, attach: impl FnOnce()) -> Result<(), Error> {
        let mut roster = self.0.lifecycle.roster.lock();
        if roster.engines.iter().any(|other| other.name == engine.name) {
            return Err(Error::DuplicateName(engine.name.to_string()));
        }
        attach();
        roster.add(engine);
        Ok(())
    }

    pub(crate) fn render_metrics(&self) -> Option<String> {
        let render = self.0.render_metrics.as_ref()?;
        self.0.lifecycle.record_gauges();
        Some(render())
    }
}

impl std::fmt::Debug for Doorbell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Doorbell").finish_non_exhaustive()
    }
}
