//! What a folder holds.

use std::path::{Path, PathBuf};

use super::picture;
use crate::{Error, Result};

/// How deep pictures are looked for, which also ends a loop of links.
pub const MAX_DEPTH: usize = 8;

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

/// The pictures under a folder, in any format, readable or not, but for `explain`'s heatmaps.
pub fn pictures_under(folder: &Path) -> Result<Vec<PathBuf>> {
    fn gather(folder: &Path, depth: usize, found: &mut Vec<PathBuf>) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Error::file(folder, format!("is more than {MAX_DEPTH} folders deep")));
        }
        let Listing { files, folders } = list(folder)?;
        let is_input = |file: &PathBuf| !is_heatmap(file) && picture::is_among_pictures(file);
        found.extend(files.into_iter().filter(is_input));
        folders.iter().try_for_each(|inner| gather(inner, depth + 1, found))
    }
    let mut found = vec![];
    gather(folder, 0, &mut found)?;
    Ok(found)
}

/// Whether the name is such as `cat.relevance.png` or `cat.relevance-2.png`.
fn is_heatmap(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.strip_suffix(".png").unwrap_or_default();
    stem.ends_with(".relevance") || stem.trim_end_matches(char::is_numeric).ends_with(".relevance-")
}
