//! `doorbell completions`

use clap::CommandFactory;

const AFTER_HELP: &str = "\
Examples:
  # In ~/.bashrc, or with zsh in ~/.zshrc after compinit
  source <(doorbell completions bash)

  # For fish
  doorbell completions fish > ~/.config/fish/completions/doorbell.fish";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub(super) fn run(args: &Args) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut super::Cli::command(), "doorbell", &mut script);
    // With the second colon, zsh completes no flag after `ring CONTROLLER`.
    super::print(String::from_utf8_lossy(&script).replace("'*::names ", "'*:names ").trim_end())
}
