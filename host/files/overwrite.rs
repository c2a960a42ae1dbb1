//! An output may replace an earlier one of its kind, but not a file of another kind.
//!
//! A shell turns `--out photos/*.png` into an output and inputs, so the first photo is no input.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::checkpoint::Checkpoint;
use super::tensors::TensorFile;
use super::{atomic, has_extension, picture};
use crate::explain::{page, sheet};
use crate::{Error, Result};

/// What a file holds, as far as its start tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Model,
    /// Samples or operands.
    Data,
    /// Logits, maps, sheets, pages, and what `op` gives.
    Results,
    Picture,
    WebPage,
}

/// Refuses, before any long work, a path that cannot be written, that is one of `inputs`, or that
/// holds something other than what is to be `written`.
pub fn check(path: &Path, written: Contents, inputs: &[PathBuf]) -> Result<()> {
    atomic::check_writable(path, inputs)?;
    let what = match contents_of(path).filter(|&found| found != written) {
        None | Some(Contents::Results) => return Ok(()),
        // An earlier result of `train`, which its checkpoint still holds.
        Some(Contents::Model) if Checkpoint::beside(path).is_file() => return Ok(()),
        Some(Contents::Model) => "a model",
        Some(Contents::Data) => "a file of data",
        Some(Contents::Picture) => "a picture that `explain` did not draw",
        Some(Contents::WebPage) => "a page that `explain` did not write",
    };
    Err(Error::file(path, format!("is {what}; choose another name to write, or delete it first")))
}

fn contents_of(path: &Path) -> Option<Contents> {
    if let Ok(file) = TensorFile::open(path) {
        let is_model = file.names().iter().any(|name| name.ends_with(".weight"));
        return if file.contains("x") {
            Some(Contents::Data)
        } else {
            is_model.then_some(Contents::Model)
        };
    }
    let mut file = BufReader::new(File::open(path).ok()?);
    let is_idx = file.fill_buf().is_ok_and(|start| start.starts_with(&[0, 0, 8]));
    if is_idx || has_extension(path, &["csv", "tsv", "json"]) {
        return Some(Contents::Data);
    }
    if picture::starts_as_picture(path) {
        return Some(if sheet::is_sheet(file) { Contents::Results } else { Contents::Picture });
    }
    let mut start = vec![];
    file.by_ref().take(page::START.len() as u64).read_to_end(&mut start).ok()?;
    let is_page = start.to_ascii_lowercase().windows(4).any(|word| word == b"html");
    is_page.then_some(if start == page::START.as_bytes() {
        Contents::Results
    } else {
        Contents::WebPage
    })
}
