//! What a model is asked about: pictures, folders of them, and data sets.
//!
//! Pictures are only listed here. [`Batches`] decodes them when their turn comes.

mod batches;
mod labels;
mod tree;

use std::path::{Path, PathBuf};

pub use self::batches::{Batch, Batches};
use super::data::{self, Loaded, Part, Wanted, folders};
use super::{Parsed, blame, listing, path_text, picture};
use crate::nn::{Dataset, Model, Samples};
use crate::{Error, Result};

/// One sample.
#[derive(Debug)]
pub struct Input {
    /// Its file, or `FILE[INDEX]` if it is from a data set.
    pub name: String,
    pub label: Option<usize>,
    /// Where it stands in a tree like that of the inputs, without an extension: `bees/3`.
    pub place: PathBuf,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Picture(PathBuf),
    Row { set: usize, row: usize },
}

/// The samples of every input that could be listed, in the order of the inputs.
#[derive(Debug, Default)]
pub struct Inputs {
    pub samples: Vec<Input>,
    /// Each has the model's input shape, or is pixels that can be resized to it.
    sets: Vec<Dataset>,
    /// Every file that is read.
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The inputs that could not be listed.
    pub failures: Vec<Error>,
}

/// A picture, and the folder that the user named to get it.
struct Found<'a> {
    /// Its index among the samples.
    sample: usize,
    file: PathBuf,
    folder: Option<&'a Path>,
}

impl Inputs {
    /// Lists the inputs for `model`. It fails only if there is none.
    pub fn list(paths: &[PathBuf], model: &Model, needs_labels: bool) -> Result<Self> {
        let wanted = Wanted { needs_labels, ..Wanted::by(model) };
        let (mut inputs, mut pictures) = (Self::default(), vec![]);
        for path in paths {
            let added = inputs.add(path, model, wanted, &mut pictures);
            inputs.failures.extend(added.err().map(|cause| blame(path, cause)));
        }
        if inputs.samples.is_empty() {
            return Err(none_readable(inputs.failures));
        }
        let (labels, places) = (labels::of(&pictures, wanted.classes), tree::places(&pictures));
        for ((found, label), place) in pictures.into_iter().zip(labels).zip(places) {
            let sample = &mut inputs.samples[found.sample];
            (sample.label, sample.place) = (label, place);
            inputs.files.push(found.file);
        }
        Ok(inputs)
    }

    fn add<'a>(
        &mut self,
        path: &'a Path,
        model: &Model,
        wanted: Wanted,
        pictures: &mut Vec<Found<'a>>,
    ) -> Parsed<()> {
        let (files, folder) = match () {
            _ if path.as_os_str() == data::DIGITS => (vec![], None),
            _ if path.is_dir() => (listing::pictures_under(path)?, Some(path)),
            _ => (Vec::from_iter(picture::is_picture(path).then(|| path.into())), None),
        };
        if files.is_empty() {
            return self.add_data_set(path, model, wanted);
        }
        folders::picture_shape(model.input)?;
        for file in files {
            let (name, source) = (path_text(&file), Source::Picture(file.clone()));
            pictures.push(Found { sample: self.samples.len(), file, folder });
            self.samples.push(Input { name, label: None, place: PathBuf::new(), source });
        }
        Ok(())
    }

    fn add_data_set(&mut self, path: &Path, model: &Model, wanted: Wanted) -> Parsed<()> {
        let Loaded { data, files, notes } = data::read_unfitted(path, Part::Test, wanted)?;
        let data = match batches::resizing(&data, model) {
            Some(_) => data,
            None => data.reshaped(model.input)?,
        };
        let (set, name) = (self.sets.len(), path_text(path));
        self.samples.extend((0..data.sample_count()).map(|row| {
            let mut place = path.file_stem().unwrap_or_default().to_owned();
            place.push(format!("-{row}"));
            Input {
                name: format!("{name}[{row}]"),
                label: data.labels().map(|labels| labels[row] as usize),
                place: place.into(),
                source: Source::Row { set, row },
            }
        }));
        self.sets.push(data);
        self.files.extend(files);
        self.notes.extend(notes);
        Ok(())
    }

    pub fn has_f64(&self) -> bool {
        self.sets.iter().any(|set| matches!(set.samples, Samples::F64(_)))
    }
}

/// The error when all that is left of the inputs are their failures.
pub fn none_readable(mut failures: Vec<Error>) -> Error {
    let messages = Vec::from_iter(failures.iter().map(Error::to_string));
    match failures.len() {
        1 => failures.remove(0),
        _ => Error::Invalid(format!("no input can be read\n{}", messages.join("\n"))),
    }
}
