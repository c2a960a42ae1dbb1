//! From a model's folder, as hubs and libraries save it, to its file of weights.

use std::path::{Path, PathBuf};

use super::{config, onnx};
use crate::files::listing::list;
use crate::files::{has_extension, name_of, some_of};
use crate::{Error, Result};

/// The path itself, unless it is a folder.
pub fn weights_file(path: &Path) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    // The hub's cache has `snapshots/HASH/model.safetensors`.
    let snapshots = list(&path.join("snapshots")).unwrap_or_default().folders;
    let files = list(if let [only] = &snapshots[..] { only } else { path })?.files;
    let ending = |extensions: &[&str]| {
        Vec::from_iter(files.iter().filter(|file| has_extension(file, extensions)))
    };
    let (tensors, graphs) = (ending(&["safetensors"]), ending(&["onnx"]));
    let is_usual = |file: &&&PathBuf| file.file_stem().is_some_and(|stem| stem == "model");
    let (usual, found) = (
        tensors.iter().chain(&graphs).find(is_usual),
        if tensors.is_empty() { &graphs } else { &tensors },
    );
    match (usual, &found[..], &ending(&["bin", "pt", "pth", "ckpt"])[..]) {
        // The reader says how to export a pickle.
        (Some(file), ..) | (None, [file], _) | (None, [], [file, ..]) => Ok(file.to_path_buf()),
        (None, [], []) => {
            Err(Error::file(path, "is a folder without a .safetensors or .onnx file"))
        }
        (None, several, _) => {
            let names = some_of(&Vec::from_iter(several.iter().map(|file| name_of(file))));
            Err(Error::file(path, format!("has several models; name one of {names}")))
        }
    }
}

/// Every file that reading this model may open.
pub fn files_of(path: &Path) -> Vec<PathBuf> {
    let weights = weights_file(path).unwrap_or(path.into());
    companions_of(&weights).into_iter().chain([weights]).collect()
}

/// Those besides the model's own. An ONNX file has to be read for them.
pub fn companions_of(path: &Path) -> Vec<PathBuf> {
    let weights = weights_file(path).unwrap_or(path.into());
    let is_onnx = has_extension(&weights, &["onnx"]) && weights.is_file();
    let external = if is_onnx { onnx::external_files(&weights) } else { Default::default() };
    config::files_beside(&weights).into_iter().chain(external).collect()
}
