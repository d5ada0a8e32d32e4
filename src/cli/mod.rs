//! The `doorbell` command: one file a subcommand.

mod check;
mod cluster;
mod completions;
mod demo;
mod logging;
mod openapi;
mod prometheus;
mod render;
mod schema;
mod serve;
mod signals;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::Context;
use clap::{Parser, Subcommand};

/// Ring over HTTP, and a Kubernetes object is reconciled now.
#[derive(Parser)]
#[command(name = "doorbell", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    /// See Doorbell work, on a private control plane
    Demo(demo::Args),
    /// Run the server
    Serve(serve::Args),
    /// Validate a configuration, with no cluster
    Check(check::Args),
    /// Print what a template gives for an object, with no cluster
    Render(render::Args),
    /// Print the OpenAPI document of the HTTP API
    Openapi,
    /// Print the JSON Schema of the configuration, for editors
    Schema,
    /// Print a completion script for a shell
    Completions(completions::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            for line in format!("{error:#}").lines() {
                _ = writeln!(std::io::stderr(), "error: {line}");
            }
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    cli.logging.install(if matches!(cli.command, Command::Serve(_)) { "info" } else { "warn" })?;
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(async {
        match cli.command {
            Command::Demo(args) => demo::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::Check(args) => check::run(&args),
            Command::Render(args) => render::run(args).await,
            Command::Openapi => openapi::run(),
            Command::Schema => schema::run(),
            Command::Completions(args) => completions::run(&args),
        }
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Writes a line to standard output. A reader that has had enough, such as `head`, is no error.
fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the output"),
        _ => Ok(()),
    }
}
