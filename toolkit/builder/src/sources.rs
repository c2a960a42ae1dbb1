//! The record of what a folder of PTX was compiled from: a hash, then one source file a line.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use xxhash_rust::xxh3::Xxh3;

use crate::compile::{FLAGS, TIERS};
use crate::{Result, at};

const RECORD: &str = "sources.txt";

/// Records those of `files` that lie under the current folder; the others belong to dependencies.
pub fn record(folder: &Path, files: Vec<PathBuf>) -> Result<()> {
    let root = env::current_dir().map_err(at(folder))?;
    let own = files.iter().map(|file| file.strip_prefix(&root).unwrap_or(file));
    let own = BTreeSet::from_iter(own.filter(|file| file.is_relative()).map(Path::to_owned));
    let files = Vec::from_iter(own);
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
    let tiers = TIERS.iter().flat_map(|tier| [tier.architecture, tier.ptx_version]);
    hasher.update(String::from_iter(tiers.chain(FLAGS.iter().copied())).as_bytes());
    for file in files {
        hasher.update(&fs::read(file).map_err(at(file))?);
    }
    Ok(format!("{:032x}", hasher.digest128()))
}

#[cfg(test)]
mod tests {
    use super::*;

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
