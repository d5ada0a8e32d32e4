//! `doorbell serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use kube::Client;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::signals::StopSignals;
use super::{cluster, prometheus};
use crate::config::{Address, Config, FilePath};
use crate::{Doorbell, Listener};

/// After the drain every waiter has its answer; this is the time for the answers to leave.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration
    #[arg(short, long, env = "DOORBELL_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// Where to listen, in place of `listen`; port 0 picks a free one
    #[arg(long, value_name = "ADDR")]
    listen: Option<Address>,
    /// Where to keep checkpoints, in place of `stateDir`
    #[arg(long, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: cluster::Args,
}

pub(super) async fn run(args: Args) -> anyhow::Result<()> {
    let mut signals = StopSignals::catch()?;
    let config = Config::load_with(&args.config, |config| {
        config.listen = args.listen.unwrap_or(config.listen);
        config.state_dir = args.state_dir.map(FilePath).or(config.state_dir.take());
    })?;
    let client = tokio::select! {
        client = args.cluster.connect() => client?,
        () = signals.next() => return Ok(()),
    };
    let server = Server::start(&config, client, bind(config.listen.0).await?).await?;
    signals.next().await;
    tokio::select! {
        () = server.stop() => Ok(()),
        () = signals.next() => bail!("stopped by a second signal, before the drain was over"),
    }
}

pub(super) async fn bind(address: SocketAddr) -> anyhow::Result<Listener> {
    Listener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// A configuration at work.
pub(super) struct Server {
    pub(super) bell: Doorbell,
    close: CancellationToken,
    listeners: TaskTracker,
}

impl Server {
    pub(super) async fn start(config: &Config, client: Client, listener: Listener) -> anyhow::Result<Self> {
        let metrics = prometheus::install()?;
        let bell = config.declare(Doorbell::builder(client).metrics(move || metrics.render()))?;
        let (routes, listener) = (config.routes(&bell)?, config.secure(listener)?);
        let (close, listeners) = (CancellationToken::new(), TaskTracker::new());
        if let Some(Address(address)) = config.webhook_listen {
            let listener = config.secure(bind(address).await?)?;
            tracing::info!("taking webhooks on {}", listener.url());
            listeners.spawn(listener.serve(routes.webhook_router(), close.clone().cancelled_owned()));
        }
        tracing::info!("listening on {}", listener.url());
        listeners.spawn(listener.serve(routes.router(), close.clone().cancelled_owned()));
        Ok(Self { bell, close, listeners })
    }

    /// The listeners stay open during the drain, for receipts and probes.
    pub(super) async fn stop(self) {
        tracing::info!("draining");
        self.bell.shutdown().await;
        self.close.cancel();
        self.listeners.close();
        _ = tokio::time::timeout(LAST_ANSWERS, self.listeners.wait()).await;
        tracing::info!("stopped");
    }
}
