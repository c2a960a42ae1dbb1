//! Data sets: the built-in digits, IDX files, CSV, folders of pictures and safetensors.

mod classes;
mod csv;
mod digits;
mod emnist;
pub(super) mod folders;
mod idx;
mod tensors;

use std::io::BufRead;
use std::path::{Path, PathBuf};

pub use self::classes::{Classes, composed};
use super::{Parsed, blame, has_extension, picture, refuse, unpack};
use crate::nn::{Dataset, Model, Reading, Shape};
use crate::{Error, Result, memory};

/// The name of the built-in data set.
pub const DIGITS: &str = "digits";

/// Which part to take from a data set that has two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Part {
    /// The samples to learn from.
    Training,
    /// The samples held back.
    Test,
}

/// What a data set must fit. The default takes any shape and any classes.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub shape: Option<Shape>,
    pub classes: Classes<'a>,
    /// Otherwise labels that are absent, or that do not fit the classes, are left out.
    pub needs_labels: bool,
    pub reading: &'a Reading,
    /// The model's, for tensors that are to be normalised.
    pub mean: &'a [f64],
    pub std: &'a [f64],
    /// Whether a run is being resumed, which needs the very samples that it began with.
    pub resumes: bool,
}

impl Default for Wanted<'_> {
    fn default() -> Self {
        static NEW: Reading = Reading::new();
        Self {
            shape: None,
            classes: Classes::Any,
            needs_labels: true,
            reading: &NEW,
            mean: &[],
            std: &[],
            resumes: false,
        }
    }
}

impl<'a> Wanted<'a> {
    /// Samples that `model` takes, labelled with its classes.
    pub fn by(model: &'a Model) -> Self {
        let Model { input, classes, reading, mean, std, .. } = model;
        let classes = Classes::Known { count: model.class_count(), names: classes };
        Self { shape: Some(*input), classes, reading, mean, std, ..Self::default() }
    }

    /// The labels that were read, or their failure if they are needed.
    fn settle<T>(self, labels: Parsed<T>) -> Parsed<Option<T>> {
        if self.needs_labels { labels.map(Some) } else { Ok(labels.ok()) }
    }
}

/// A data set, and what there is to say about its reading.
#[derive(Debug)]
pub struct Loaded {
    pub data: Dataset,
    /// Every file that it came from.
    pub files: Vec<PathBuf>,
    /// What the user should hear, such as which pictures were left out.
    pub notes: Vec<String>,
}

/// Reads a data set in any form. It has labels if `wanted` needs them.
pub fn read(path: &Path, part: Part, wanted: Wanted) -> Result<Loaded> {
    let mut loaded = read_unfitted(path, part, wanted)?;
    // Only labels that are names leave the data with classes of its own.
    if let Some(labels) = loaded.data.labels.as_ref().filter(|_| loaded.data.classes.is_empty()) {
        loaded.notes.extend(wanted.classes.numbering_doubt(labels));
    }
    if let Some(shape) = wanted.shape {
        loaded.data = loaded.data.reshaped(shape).map_err(|cause| Error::file(path, cause))?;
    }
    Ok(loaded)
}

/// As [`read`], but a file that states a shape keeps it.
pub(super) fn read_unfitted(path: &Path, part: Part, wanted: Wanted) -> Result<Loaded> {
    let named = |cause| blame(path, cause);
    if path.as_os_str() == DIGITS {
        let data = digits::read(part, wanted).map_err(named)?;
        let shadowed = "Using the built-in digits; write ./digits for the file or folder here";
        let notes = Vec::from_iter(path.exists().then(|| shadowed.into()));
        return Ok(Loaded { data, files: vec![], notes });
    }
    if !path.is_dir() {
        return read_file(path, wanted).map_err(named);
    }
    match idx::find_images(path, part).map_err(named)? {
        Some(images) => read_file(&images, wanted).map_err(|cause| blame(&images, cause)),
        None => folders::read(path, part, wanted).map_err(named),
    }
}

fn read_file(path: &Path, wanted: Wanted) -> Parsed<Loaded> {
    let (mut files, mut notes) = (vec![path.to_owned()], vec![]);
    let mut source = unpack::open(path)?;
    let data = match source.fill_buf()? {
        [] => refuse!("is empty"),
        _ if has_extension(path, &["safetensors", "pt", "pth"]) => {
            tensors::read(path, wanted, &mut notes)?
        }
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => tensors::read(path, wanted, &mut notes)?,
        _ if picture::is_picture(path) => {
            refuse!("is one picture; a data set is a folder with a folder of them for each class")
        }
        [0, 0, ..] => idx::read(source, path, wanted, &mut files)?,
        [b'P', b'K', 3, 4, ..] => {
            refuse!("is a zip archive or a workbook; unpack it or save as CSV")
        }
        _ => csv::read(source, wanted, &mut notes)?,
    };
    let data = emnist::oriented(data, path, wanted.reading, &mut notes)?;
    Ok(Loaded { data, files, notes })
}

/// Makes room for `more` pixels, or says that they are past the limit or past the memory.
pub(super) fn reserve(pixels: &mut Vec<u8>, more: &[usize]) -> Parsed<()> {
    let more = Dataset::checked_len(more)?;
    let total = Dataset::checked_len(&[pixels.len() + more])?;
    // Doubling may not fit where the data does.
    let grow = || pixels.try_reserve(more).or_else(|_| pixels.try_reserve_exact(more));
    Ok(memory::attempt(grow).map_err(|_| format!("{total} pixels do not fit in memory"))?)
}

impl Dataset {
    /// Reads a labelled data set: `digits`, IDX files, CSV, folders of pictures, or safetensors.
    ///
    /// Given a `model`, the samples get its shape and are read as its own were, and the labels are
    /// matched to its classes.
    ///
    /// It says nothing where the command line prints a note: of pictures in other formats and
    /// folders without any, which it leaves out; of pictures resized, pixels rounded and values
    /// that are not finite; of class folders whose level or order is in doubt; or of labels that
    /// are numbers and were matched to classes with numbers for names.
    pub fn load(path: impl AsRef<Path>, part: Part, model: Option<&Model>) -> Result<Self> {
        Ok(read(path.as_ref(), part, model.map(Wanted::by).unwrap_or_default())?.data)
    }
}
