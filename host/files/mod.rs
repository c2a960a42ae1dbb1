//! Data sets, pictures and models on disk.

pub mod atomic;
pub mod checkpoint;
mod crop_first;
pub mod data;
pub mod inputs;
mod listing;
pub mod model;
pub mod overwrite;
mod picture;
mod resample;
pub mod tensors;
#[cfg(test)]
mod tests;
mod tiff_palette;
mod unpack;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::error::Cause;
use crate::{Error, Result};

/// Why a parser stopped. Whoever called it adds the file's name.
type Parsed<T> = Result<T, Cause>;

/// Returns a formatted cause from a function that gives [`Parsed`].
macro_rules! refuse {
    ($($message:tt)+) => { return Err(format!($($message)+).into()) };
}
use refuse;

/// The start of a user's text, safe to print in a message.
fn excerpt(text: &[u8]) -> String {
    const MOST: usize = 40;
    let start = String::from_utf8_lossy(&text[..text.len().min(MOST)]);
    start.replace(char::is_control, "\u{fffd}") + if text.len() > MOST { "…" } else { "" }
}

/// The first few names of a list, for a message.
pub fn some_of(names: &[impl AsRef<str>]) -> String {
    const MOST: usize = 12;
    let shown: Vec<_> = names.iter().take(MOST).map(|n| excerpt(n.as_ref().as_bytes())).collect();
    shown.join(", ") + if names.len() > MOST { ", …" } else { "" }
}

const LFS_POINTER: &str = "is a Git LFS pointer, not the file itself; run `git lfs pull`";

/// Whether the path ends in one of these extensions, in any letter case.
pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|one| own.eq_ignore_ascii_case(one)))
}

/// A path for people to read. Bytes that are not UTF-8 are spelled out, so that names stay distinct.
pub fn path_text(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// The last part of a path, as [`path_text`].
fn name_of(path: &Path) -> String {
    path_text(path.file_name().unwrap_or_default().as_ref())
}

/// The runs of letters in a name such as `seg_train` or `layer1.downsample`. Some may be empty.
fn words_of(name: &str) -> impl Iterator<Item = &str> {
    name.split(|c: char| !c.is_alphabetic())
}

/// A path as text or, if it is not Unicode, as the system's own code units.
pub fn path_to_json(path: &Path) -> Value {
    path.to_str().map_or_else(|| json!(path.as_os_str()), Value::from)
}

pub fn path_from_json(json: &Value) -> Option<PathBuf> {
    let units = || serde_json::from_value::<OsString>(json.clone()).ok();
    json.as_str().map(OsString::from).or_else(units).map(PathBuf::from)
}

/// Names `path` in an error, unless it already names a file.
fn blame(path: &Path, cause: Cause) -> Error {
    match cause.downcast::<Error>() {
        Ok(error) if matches!(*error, Error::File { .. }) => *error,
        Ok(error) => Error::file(path, error),
        Err(cause) => Error::file(path, cause),
    }
}

/// Refuses a file whose format is not in a version from 1 to the latest that this release `knows`.
pub fn check_version(path: &Path, stated: &str, knows: u32) -> Result<u32> {
    let advice = match stated.parse::<u32>() {
        Ok(version) if (1..=knows).contains(&version) => return Ok(version),
        Ok(version) if version > knows => "a newer warpsmith wrote it, so upgrade",
        _ => "no warpsmith wrote it",
    };
    let (stated, own) = (excerpt(stated.as_bytes()), env!("CARGO_PKG_VERSION"));
    let cause =
        format!("has format version {stated}, but warpsmith {own} reads up to {knows}; {advice}");
    Err(Error::file(path, cause))
}
