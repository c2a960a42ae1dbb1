//! `warpsmith completions`: a script with which a shell completes commands, flags and their values.

use clap::{Args, Command};
use clap_complete::Shell;

use super::options::Options;
use crate::Result;

const EXAMPLES: &str = "\
Examples:
  warpsmith completions bash > ~/.local/share/bash-completion/completions/warpsmith
  warpsmith completions zsh > ~/.zfunc/_warpsmith
  warpsmith completions fish > ~/.config/fish/completions/warpsmith.fish";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell that will read the script
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut program: Command, options: &Options) -> Result<()> {
        // Into memory, because `generate` panics if it cannot write.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, "warpsmith", &mut script);
        let script = String::from_utf8_lossy(&script);
        options.report(script.as_ref().into(), script.trim_end())
    }
}
