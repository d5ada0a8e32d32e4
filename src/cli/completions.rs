//! `doorbell completions`

use clap::CommandFactory;

#[derive(clap::Args)]
pub(super) struct Args {
    shell: clap_complete::Shell,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "doorbell", &mut script);
    super::print(String::from_utf8_lossy(&script).trim_end())
}
