//! A run's command line, kept on disk until its first checkpoint is.
//!
//! Reading the data takes a while. A run killed in that time has learnt nothing, so `--resume`
//! starts it again from here, and not from a checkpoint that an older run left under its name.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use clap::Parser;
use serde_json::{Value, json};

use super::flags::Train;
use crate::cli::options::Options;
use crate::cli::{Arguments, Command};
use crate::files::{atomic, check_version, path_from_json, path_to_json};
use crate::{Error, Result};

const VERSION: u32 = 1;

/// What a run was asked to do.
pub struct PendingRun {
    /// Where its relative paths start.
    pub folder: PathBuf,
    pub flags: Train,
    pub options: Options,
}

fn beside(out: &Path) -> PathBuf {
    out.with_added_extension("starting")
}

pub fn exists(out: &Path) -> bool {
    beside(out).exists()
}

/// The command line of the run that is to write `out`, if that run has no checkpoint yet.
pub fn read(out: &Path) -> Result<Option<PendingRun>> {
    let path = beside(out);
    let Some(bytes) = unless_absent(&path, fs::read(&path))? else { return Ok(None) };
    let damaged = || Error::file(&path, "is damaged; start the run again");
    let json: Value = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
    check_version(&path, &json["format_version"].to_string(), VERSION)?;
    parse(&json).map(Some).ok_or_else(damaged)
}

fn parse(json: &Value) -> Option<PendingRun> {
    let words =
        json["arguments"].as_array()?.iter().map(path_from_json).collect::<Option<Vec<_>>>()?;
    let Arguments { command, options } = Arguments::try_parse_from(words).ok()?;
    let Command::Train(flags) = command? else { return None };
    let folder = path_from_json(&json["folder"])?;
    flags.resume.is_none().then_some(PendingRun { folder, flags: *flags, options })
}

/// Keeps this process's command line beside `out`, then runs `prepare`. If that refuses the run,
/// all is put back as it was.
pub fn keep_during<T>(out: &Path, prepare: impl FnOnce() -> Result<T>) -> Result<T> {
    let path = beside(out);
    let older = unless_absent(&path, fs::read(&path))?;
    let words = Vec::from_iter(env::args_os().map(|word| path_to_json(word.as_ref())));
    let folder = env::current_dir().unwrap_or_default();
    let json = json!({
        "format_version": VERSION,
        "folder": path_to_json(&folder),
        "arguments": words,
    });
    atomic::write(&path, json.to_string().as_bytes())?;
    prepare().or_else(|refusal| {
        older.map_or_else(|| remove(out), |older| atomic::write(&path, &older))?;
        Err(refusal)
    })
}

/// For when the run has a checkpoint.
pub fn remove(out: &Path) -> Result<()> {
    let path = beside(out);
    unless_absent(&path, fs::remove_file(&path)).map(drop)
}

fn unless_absent<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| Error::file(path, error)),
    }
}
