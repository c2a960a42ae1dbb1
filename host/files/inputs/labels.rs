//! The labels that folders' names give to the pictures in them.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::Found;
use crate::files::data::{Classes, folders};

/// The class of each picture, from the level of folders that fits the classes best.
pub fn of(pictures: &[Found], classes: Classes) -> Vec<Option<usize>> {
    let find = classes.finder();
    let is_known = |name: &str| find(name).is_some();
    let groups =
        pictures.chunk_by(|a, b| (a.file.parent(), a.folder) == (b.file.parent(), b.folder));
    let trails = Vec::from_iter(groups.map(|group| {
        let names =
            trail(&group[0]).into_iter().map(|folder| folders::class_name(&folder, &is_known));
        (Vec::from_iter(names), group.len())
    }));
    let matches = |level: usize| {
        let names =
            BTreeSet::from_iter(trails.iter().filter_map(|(trail, _)| trail.get(level).cloned()));
        let names = Vec::from_iter(names);
        let by_name = Vec::from_iter(names.iter().map(|name| find(name)));
        let named = by_name.iter().flatten().count();
        // `train` and `val` are not the two classes of a model that has no names.
        let are_parts = names.iter().all(|name| folders::is_named_as_part(Path::new(name)));
        let found = match classes.of_names(&names) {
            Ok(naming) if !are_parts => naming.classes.into_iter().map(Some).collect(),
            _ => by_name,
        };
        let found =
            names.into_iter().zip(found).filter_map(|(name, class)| Some((name, class? as usize)));
        (named, HashMap::<_, _>::from_iter(found), level)
    };
    // The last of equals wins: the outermost folders within those that the user named.
    let depth = trails.iter().map(|(trail, _)| trail.len()).max().unwrap_or(0);
    let levels = [0].into_iter().chain((1..depth).rev()).map(matches);
    let (_, found, level) =
        levels.max_by_key(|(named, found, _)| (*named, found.len())).unwrap_or_default();
    let labels = trails.iter().flat_map(|(trail, count)| {
        std::iter::repeat_n(trail.get(level).and_then(|name| found.get(name)).copied(), *count)
    });
    labels.collect()
}

/// The folders from the one that the user named down to the picture's own.
fn trail(Found { file, folder, .. }: &Found) -> Vec<PathBuf> {
    let own = file.parent().unwrap_or(file);
    let named = folder.unwrap_or(own);
    let inner = own.strip_prefix(named).into_iter().flatten().map(PathBuf::from);
    let named = std::path::absolute(Path::new(".").join(named)).unwrap_or_default();
    // `..` does not show the folder's name.
    let named = if named.ends_with("..") { named.canonicalize().unwrap_or(named) } else { named };
    [named].into_iter().chain(inner).collect()
}
