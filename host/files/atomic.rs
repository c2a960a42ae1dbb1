//! Writing a file so that it is whole or untouched, whenever the program stops.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// Replaces the file at `path` with `bytes`.
pub fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_with(path, |out| out.write_all(bytes))
}

/// Replaces the file at `path` with what `fill` writes.
pub fn write_with(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let draft = Draft::beside(path)?;
    draft.with_file(|file| {
        let mut out = BufWriter::new(file);
        fill(&mut out)?;
        out.into_inner()?.sync_data()
    })?;
    draft.keep()
}

/// A hidden file that takes the place of another when it is kept, and otherwise goes.
///
/// It does not wait for the disk, so it suits results that can be computed again after a power cut.
pub struct Draft {
    path: PathBuf,
    target: PathBuf,
    file: NamedTempFile,
}

impl Draft {
    pub fn beside(path: &Path) -> Result<Self> {
        let (target, file) = draft_for(path).map_err(|cause| unwritable(path, cause))?;
        Ok(Self { path: path.into(), target, file })
    }

    /// Runs `write` on the file, and blames a failure on the final name.
    pub fn with_file<T>(&self, write: impl FnOnce(&File) -> io::Result<T>) -> Result<T> {
        write(self.file.as_file()).map_err(|cause| unwritable(&self.path, cause))
    }

    pub fn keep(self) -> Result<()> {
        let Self { path, target, file } = self;
        file.persist(target).map(drop).map_err(|refusal| unwritable(&path, refusal.error))
    }
}

/// Refuses, before any long work, a path that cannot be written or that is one of `inputs`.
pub fn check_writable(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    Draft::beside(path)?;
    check_not_inputs([path.to_owned()], inputs)
}

/// Refuses the first of `paths` that is one of `inputs`.
pub fn check_not_inputs(
    paths: impl IntoIterator<Item = PathBuf>,
    inputs: &[PathBuf],
) -> Result<()> {
    let resolve = || HashSet::<_>::from_iter(inputs.iter().flat_map(|input| input.canonicalize()));
    let inputs = LazyCell::new(resolve);
    let is_input = |path: &PathBuf| path.canonicalize().is_ok_and(|path| inputs.contains(&path));
    match paths.into_iter().find(is_input) {
        Some(path) => {
            Err(Error::file(&path, "is one of the input files; choose another name to write"))
        }
        None => Ok(()),
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    Error::file(path, io::Error::new(cause.kind(), format!("cannot be written: {cause}")))
}

/// The file that `path` leads to, and an empty one beside it that is removed when dropped.
fn draft_for(path: &Path) -> io::Result<(PathBuf, NamedTempFile)> {
    let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let old = match fs::metadata(&target) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        found => Some(found?),
    };
    let names_folder = target.to_string_lossy().ends_with(std::path::is_separator);
    if names_folder || old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is a folder or a device, not a file"));
    }
    if old.as_ref().is_some_and(|old| old.permissions().readonly()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is read-only"));
    }
    let Some(folder) = target.parent().filter(|folder| folder.is_dir()) else {
        return Err(io::Error::new(io::ErrorKind::NotFound, "its folder does not exist"));
    };
    // `tempfile_in` would make a file that only its owner can read.
    let draft = tempfile::Builder::new()
        .prefix(".warpsmith-")
        .make_in(folder, |at| File::create_new(at))?;
    if let Some(old) = old {
        draft.as_file().set_permissions(old.permissions())?;
    }
    Ok((target, draft))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_write_keeps_the_old_file_and_leaves_nothing_behind() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model");
        write(&path, b"old").unwrap();
        let failed = write_with(&path, |out| {
            out.write_all(b"half")?;
            Err(io::ErrorKind::StorageFull.into())
        });
        assert!(failed.unwrap_err().to_string().contains("model: cannot be written"));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn bad_outputs_are_refused_up_front() {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().join("data.csv");
        write(&data, b"1,2").unwrap();
        let inputs = [data];
        let check = |name| check_writable(&folder.path().join(name), &inputs);
        for (name, cause) in [
            ("missing/model", "its folder does not exist"),
            (".", "is a folder"),
            ("new/", "is a folder"),
            ("./data.csv", "is one of the input files"),
        ] {
            let message = check(name).unwrap_err().to_string();
            assert!(message.contains(cause), "{name}: {message}");
        }
        check("model").unwrap();
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
