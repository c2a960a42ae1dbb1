//! What a folder holds.

use std::path::{Path, PathBuf};

use super::picture;
use crate::{Error, Result};

/// How deep pictures are looked for, which also ends a loop of links.
const MAX_DEPTH: usize = 8;

/// What a folder holds, in order of name, without what is hidden.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    pub folders: Vec<PathBuf>,
}

pub fn list(folder: &Path) -> Result<Listing> {
    let mut listing = Listing::default();
    for entry in folder.read_dir().map_err(|error| Error::file(folder, error))? {
        let entry = entry.map_err(|error| Error::file(folder, error))?;
        let (name, path) = (entry.file_name(), entry.path());
        if !name.as_encoded_bytes().starts_with(b".") && name != "__MACOSX" {
            if path.is_dir() { &mut listing.folders } else { &mut listing.files }.push(path);
        }
    }
    listing.files.sort_unstable();
    listing.folders.sort_unstable();
    Ok(listing)
}

/// The pictures under a folder, in any format, readable or not.
pub fn pictures_under(folder: &Path) -> Result<Vec<PathBuf>> {
    fn gather(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::file(folder, format!("is more than {MAX_DEPTH} folders deep")));
        }
        let Listing { files, folders } = list(folder)?;
        found.extend(files.into_iter().filter(|file| picture::is_any_picture(file)));
        folders.iter().try_for_each(|inner| gather(inner, depth + 1, found))
    }
    let mut found = vec![];
    gather(folder, 0, &mut found)?;
    Ok(found)
}
