//! `doorbell check`

use std::path::PathBuf;

use crate::config::Config;

#[derive(clap::Args)]
pub(super) struct Args {
    /// The configuration
    #[arg(short, long, env = "DOORBELL_CONFIG", value_name = "FILE")]
    config: PathBuf,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    Config::load(&args.config)?;
    super::print(format_args!("{} is valid", args.config.display()))
}
