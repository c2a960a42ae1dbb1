//! From a model's folder, as hubs and libraries save it, to its file of weights.

use std::path::{Path, PathBuf};

use super::config;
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
    let found = Some(ending(&["safetensors"]))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| ending(&["onnx"]));
    let usual = found.iter().find(|file| file.file_stem().is_some_and(|stem| stem == "model"));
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
    config::files_beside(&weights).into_iter().chain([weights]).collect()
}
