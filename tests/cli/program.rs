//! Runs the program and checks how it ended.

use std::ffi::OsStr;
use std::process::Command;

use crate::locate::program_path;

/// What a finished run left.
#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The program, with any GPU hidden so that tests mean the same on every machine.
pub fn command() -> Command {
    let mut command = Command::new(program_path());
    command.env("CUDA_VISIBLE_DEVICES", "").env_remove("CLICOLOR_FORCE");
    command
}

/// Runs the program to its end.
pub fn warpsmith(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Run {
    finish(command().args(arguments))
}

/// Runs a [`command`] to its end.
pub fn finish(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    Run {
        code: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Run {
    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// The run succeeded, and all of its standard output is this one value.
    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap()
    }

    /// The run ended with `code` and one error message, which holds `cause`.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert!(self.stderr.contains(cause), "no {cause:?} in {self:#?}");
        let messages = self.stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert_eq!(messages, 1, "{self:#?}");
        self
    }
}
