//! Where each picture's results go in a folder that mirrors the inputs.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::Found;

/// Each picture's path, without its extension, below the folder that holds all named folders.
/// Pictures that were named themselves stand at the top, unless two of them share a name.
pub fn places(pictures: &[Found]) -> Vec<PathBuf> {
    let mut stems = HashSet::new();
    let mut named = pictures.iter().filter(|found| found.folder.is_none());
    let are_distinct = named.all(|found| stems.insert(found.file.file_stem()));
    let roots = Vec::from_iter(
        pictures.iter().map(|found| found.folder.or(found.file.parent().filter(|_| !are_distinct))),
    );
    // Canonical paths have no `..`, which would lead out of the folder of results.
    let canonical = HashSet::<_>::from_iter(roots.iter().flatten())
        .into_iter()
        .filter_map(|&root| Some((root, Path::new(".").join(root).canonicalize().ok()?)));
    let canonical = HashMap::<_, _>::from_iter(canonical);
    let holds_all = |folder: &&Path| canonical.values().all(|root| root.starts_with(folder));
    let top = canonical.values().next().and_then(|any| any.ancestors().find(holds_all));
    let place = |(Found { file, .. }, root): (&Found, &Option<&Path>)| {
        let folder = || {
            let inner = file.parent()?.strip_prefix((*root)?).ok()?;
            Some(canonical.get(&(*root)?)?.strip_prefix(top?).ok()?.join(inner))
        };
        folder().unwrap_or_default().join(file.file_stem().unwrap_or_default())
    };
    pictures.iter().zip(&roots).map(place).collect()
}
