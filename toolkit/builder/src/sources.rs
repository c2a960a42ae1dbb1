//! The record of what a folder of PTX was compiled from: a hash, then one source file a line.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use warpsmith_tiers::TIERS;
use xxhash_rust::xxh3::Xxh3;

use crate::compile::FLAGS;
use crate::{Result, at};

const RECORD: &str = "sources.txt";

/// Paths are relative to the current folder, so that the record holds in any copy of the project.
pub fn record(folder: &Path, files: Vec<PathBuf>) -> Result<()> {
    let root = env::current_dir().map_err(at(folder))?;
    let relative = |file| pathdiff::diff_paths(&file, &root).unwrap_or(file);
    let files = Vec::from_iter(BTreeSet::from_iter(files.into_iter().map(relative)));
    let mut text = hash(&files)? + "\n";
    text.extend(files.iter().map(|file| file.to_string_lossy().replace('\\', "/") + "\n"));
    let path = folder.join(RECORD);
    fs::write(&path, text).map_err(at(&path))
}

pub fn listed(folder: &Path) -> Result<Vec<PathBuf>> {
    Ok(read(folder)?.1)
}

/// A new source file shows too, as the change to a listed file that declares its module.
pub fn are_unchanged(folder: &Path) -> bool {
    read(folder).is_ok_and(|(recorded, files)| hash(&files).is_ok_and(|hash| hash == recorded))
}

fn read(folder: &Path) -> Result<(String, Vec<PathBuf>)> {
    let path = folder.join(RECORD);
    let text = fs::read_to_string(&path).map_err(at(&path))?;
    let mut lines = text.lines();
    Ok((lines.next().unwrap_or_default().into(), lines.map(PathBuf::from).collect()))
}

fn hash(files: &[PathBuf]) -> Result<String> {
    let mut hasher = Xxh3::new();
    let targets = TIERS.map(|tier| (tier.architecture, tier.ptx_version));
    hasher.update(format!("{targets:?}{FLAGS:?}").as_bytes());
    // These files rewrite what the compiler made.
    hasher.update(include_bytes!("modules.rs"));
    hasher.update(include_bytes!("shared_arrays.rs"));
    for file in files {
        hasher.update(&fs::read(file).map_err(at(file))?);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_outside_the_current_folder_are_recorded_too() {
        let (temporary, here) = (tempfile::tempdir().unwrap(), env::current_dir().unwrap());
        let beside = here.parent().unwrap().join("macros/src/lib.rs");
        record(temporary.path(), vec![here.join("src/lib.rs"), beside, "Cargo.toml".into()])
            .unwrap();
        let expected = ["../macros/src/lib.rs", "Cargo.toml", "src/lib.rs"].map(PathBuf::from);
        assert_eq!(listed(temporary.path()).unwrap(), expected);
        assert!(are_unchanged(temporary.path()));
    }

    #[test]
    fn a_changed_or_missing_source_makes_the_record_stale() {
        let temporary = tempfile::tempdir().unwrap();
        let (folder, source) = (temporary.path(), temporary.path().join("lib.rs"));
        fs::write(&source, "fn old() {}").unwrap();
        let hash = hash(std::slice::from_ref(&source)).unwrap();
        fs::write(folder.join(RECORD), format!("{hash}\n{}\n", source.display())).unwrap();
        assert!(are_unchanged(folder));
        fs::write(&source, "fn new() {}").unwrap();
        assert!(!are_unchanged(folder));
        fs::remove_file(&source).unwrap();
        assert!(!are_unchanged(folder));
    }
}
