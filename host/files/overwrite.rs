//! An output may replace an earlier one of its kind, but not a file of another kind.
//!
//! A shell turns `--out photos/*.png` into an output and inputs, so the first photo is no input.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::checkpoint::Checkpoint;
use super::model::TRAINING_PREFIX;
use super::tensors::TensorFile;
use super::{atomic, has_extension, name_of, picture};
use crate::explain::{page, sheet};
use crate::{Error, Result};

/// How IDX, gzip, zip (and so PyTorch's and NumPy's archives) and NumPy files start.
const DATA_STARTS: [&[u8]; 4] = [b"\0\0\x08", b"\x1f\x8b", b"PK\x03\x04", b"\x93NUMPY"];

/// ONNX has no mark. PyTorch and Optimum name its external data so.
const ONNX_ENDINGS: [&str; 3] = [".onnx", ".onnx.data", ".onnx_data"];

/// What a file holds, as far as its start tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Contents {
    Model,
    Checkpoint,
    /// A graph or its external data, which no command writes.
    Onnx,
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
        Some(Contents::Checkpoint) => "the checkpoint of a run",
        Some(Contents::Onnx) => "an ONNX model or its weights",
        Some(Contents::Data) => "a file of data",
        Some(Contents::Picture) => "a picture that `explain` did not draw",
        Some(Contents::WebPage) => "a page that `explain` did not write",
    };
    Err(Error::file(path, format!("is {what}; choose another name to write, or delete it first")))
}

fn contents_of(path: &Path) -> Option<Contents> {
    if let Ok(file) = TensorFile::open(path) {
        let is_model = file.names().iter().any(|name| name.ends_with(".weight"));
        return if file.names().iter().any(|name| name.starts_with(TRAINING_PREFIX)) {
            Some(Contents::Checkpoint)
        } else if file.contains("x") {
            Some(Contents::Data)
        } else {
            is_model.then_some(Contents::Model)
        };
    }
    let mut file = BufReader::new(File::open(path).ok()?);
    let start = file.fill_buf().ok()?.to_vec();
    let name = name_of(path).to_lowercase();
    if ONNX_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return Some(Contents::Onnx);
    }
    let is_data = DATA_STARTS.iter().any(|mark| start.starts_with(mark));
    if is_data || has_extension(path, &["csv", "tsv", "json"]) {
        return Some(Contents::Data);
    }
    if picture::starts_as_any_picture(&start) {
        return Some(if sheet::is_sheet(file) { Contents::Results } else { Contents::Picture });
    }
    if start.starts_with(page::START.as_bytes()) {
        return Some(Contents::Results);
    }
    let text = String::from_utf8_lossy(&start);
    text.trim_start_matches('\u{feff}').trim_start().starts_with('<').then_some(Contents::WebPage)
}
