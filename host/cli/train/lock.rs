//! Keeps a second run away from the files of one that is under way.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// Held for as long as a run lasts. The system releases it if the run is killed.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    pub fn take(out: &Path) -> Result<Self> {
        let path = out.canonicalize().unwrap_or(out.into()).with_added_extension("lock");
        let failed = |cause| Error::file(&path, cause);
        // A resumed run may change its working folder.
        let path = std::path::absolute(&path).map_err(failed)?;
        loop {
            let file = File::options().create(true).append(true).open(&path).map_err(failed)?;
            // Any other failure is that of a file system without locks.
            if let Err(TryLockError::WouldBlock) = file.try_lock() {
                let cause = "another run is writing it; wait for that one, or choose another --out";
                return Err(Error::file(out, cause));
            }
            if is_at(&file, &path) {
                return Ok(Self { path, _file: file });
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A file that stays behind stops nobody.
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether the run before did not remove the file between its opening and its locking.
#[cfg(unix)]
fn is_at(file: &File, path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    path.exists() && file.metadata().map_or(true, |file| file.nlink() > 0)
}

#[cfg(not(unix))]
fn is_at(_: &File, path: &Path) -> bool {
    path.exists()
}
