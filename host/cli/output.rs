//! Results go to standard output; progress and errors go to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};
use std::path::Path;

use anstream::{AutoStream, ColorChoice};

use crate::{Error, Result};

/// Prints a line of results. If the reader has gone, as `head` does, the command still writes its
/// files and ends with its own exit code.
pub fn print(line: impl Display) -> Result<()> {
    deliver(line).map(drop)
}

/// As [`print`], for a command whose lines are all that it makes: with no reader, it ends quietly.
pub fn print_or_exit(line: impl Display) -> Result<()> {
    if deliver(line)? { Ok(()) } else { std::process::exit(0) }
}

/// Returns whether the line had a reader.
fn deliver(line: impl Display) -> Result<bool> {
    match writeln!(stdout(), "{line}") {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Error::file(Path::new("standard output"), error)),
    }
}

/// Prints a line of progress. Work goes on even if nobody reads it. What it quotes from a file
/// cannot steer the terminal.
pub fn note(line: impl Display) {
    let line = line.to_string().replace(|c: char| c.is_control() && c != '\n', "\u{fffd}");
    let _ = writeln!(stderr(), "{line}");
}

/// A user's name for a class or a file, without what could steer a terminal.
pub fn printable(name: &str) -> String {
    name.replace(char::is_control, "\u{fffd}")
}

/// Whether results may have colour. `--help` follows the same rules, `NO_COLOR` among them.
pub fn has_colour() -> bool {
    AutoStream::auto(stdout()).current_choice() == ColorChoice::AlwaysAnsi
}
