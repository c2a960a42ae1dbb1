//! A folder of PTX: one file for each kernel.

use std::fs;
use std::path::{Path, PathBuf, absolute};

use crate::{Result, at};

/// Replaces the modules in `folder`.
pub fn write(modules: &[(String, String)], folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(at(folder))?;
    for (_, stale) in list(folder)? {
        fs::remove_file(&stale).map_err(at(&stale))?;
    }
    for (name, module) in modules {
        let path = folder.join(name).with_extension("ptx");
        fs::write(&path, module).map_err(at(&path))?;
    }
    Ok(())
}

/// The kernels in `folder`, and their files.
pub fn list(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    // Git keeps no empty folder, and a tier may have no module of its own.
    if folder.exists() { files_ending("ptx", folder) } else { Ok(Vec::new()) }
}

/// The stem and absolute path of each file with this extension, in order.
pub fn files_ending(extension: &str, folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in absolute(folder).and_then(fs::read_dir).map_err(at(folder))? {
        let path = entry.map_err(at(folder))?.path();
        if let Some(stem) =
            path.file_stem().filter(|_| path.extension() == Some(extension.as_ref()))
        {
            files.push((stem.to_string_lossy().into_owned(), path));
        }
    }
    files.sort();
    Ok(files)
}
