//! Logs, on standard error.

use std::io::{IsTerminal, stderr};

use anyhow::Context;
use clap::ValueEnum;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

#[derive(clap::Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Logging")]
pub(super) struct Args {
    /// How log lines are written
    #[arg(long, global = true, env = "DOORBELL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: Format,
    /// A level, or a filter such as `info,doorbell::cache=debug` [default: info]
    #[arg(long, global = true, env = "RUST_LOG", value_name = "FILTER")]
    log_level: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    pub(super) fn install(&self, default_level: &str) -> anyhow::Result<()> {
        // The default still holds for what a filter does not name, so a misspelt level silences nothing.
        let level = self.log_level.as_deref().filter(|level| !level.is_empty()).unwrap_or(default_level);
        let filter = EnvFilter::try_new(format!("{default_level},{level}"))
            .with_context(|| format!("{level:?} is not a log filter"))?;
        // The Kubernetes client logs whole bodies, a Secret's too, when it cannot decode them;
        // the other logs whole URLs when it is redirected.
        let filter = filter.add_directive("kube_client=off".parse()?).add_directive("reqwest=off".parse()?);
        // Its errors also reach the caller, who reports them once and not for each attempt.
        let filter = filter.add_directive("rustls_platform_verifier=off".parse()?);
        let lines = fmt::layer().with_writer(stderr);
        let lines = match self.log_format {
            Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
            Format::Text => {
                let colour = stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
                lines.with_ansi(colour).with_target(false).boxed()
            }
        };
        Ok(tracing_subscriber::registry().with(lines.with_filter(filter)).try_init()?)
    }
}
