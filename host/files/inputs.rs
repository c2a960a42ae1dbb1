//! What a model is asked about: pictures, folders of them, and data sets whose labels do not count.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::data::{self, Loaded, Part, Wanted, folders};
use super::picture::{self, is_picture};
use super::{Parsed, blame, listing};
use crate::nn::{Dataset, Model, Samples, Shape};
use crate::{Error, Real, Result, memory};

/// The samples of every input that could be read, in the order of the inputs.
#[derive(Debug)]
pub struct Inputs {
    /// Has the model's input shape and no labels.
    pub data: Dataset,
    /// For each sample, its file, or `FILE[INDEX]` if it came from a data set.
    pub names: Vec<String>,
    /// Every file that was read.
    pub files: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The inputs that could not be read.
    pub failures: Vec<Error>,
}

/// What has been read so far.
#[derive(Default)]
struct Gathered {
    parts: Vec<Dataset>,
    names: Vec<String>,
    files: Vec<PathBuf>,
    notes: Vec<String>,
    failures: Vec<Error>,
}

/// Reads the inputs for `model`. It fails only if none of them can be read.
pub fn read(paths: &[PathBuf], model: &Model) -> Result<Inputs> {
    let mut all = Gathered::default();
    // A run of pictures is decoded in parallel.
    for run in paths.chunk_by(|one, next| is_picture(one) && is_picture(next)) {
        let read = match run {
            [path] if path.is_dir() && path.as_os_str() != data::DIGITS => all.folder(path, model),
            [path] if !is_picture(path) => all.data_set(path, model),
            _ => all.pictures(run, model),
        };
        all.failures.extend(read.err().map(|cause| blame(&run[0], cause)));
    }
    let Gathered { parts, names, files, notes, mut failures } = all;
    if parts.is_empty() {
        let messages: Vec<String> = failures.iter().map(Error::to_string).collect();
        return Err(match failures.len() {
            1 => failures.remove(0),
            _ => Error::Invalid(format!("no input can be read\n{}", messages.join("\n"))),
        });
    }
    Ok(Inputs { data: joined(parts, model)?, names, files, notes, failures })
}

impl Gathered {
    fn folder(&mut self, folder: &Path, model: &Model) -> Parsed<()> {
        match listing::pictures_under(folder)? {
            pictures if pictures.is_empty() => self.data_set(folder, model),
            pictures => self.pictures(&pictures, model),
        }
    }

    fn pictures(&mut self, files: &[PathBuf], model: &Model) -> Parsed<()> {
        let input = model.input;
        let shape = folders::picture_shape(input)?;
        let folders::Decoded { pixels, failures, dim } =
            folders::decode_all(files, shape, model.reading.fit)?;
        self.notes
            .extend(picture::dim_note(&Vec::from_iter(dim.iter().map(|&at| files[at].as_path()))));
        let mut failures = failures.into_iter().peekable();
        for (index, file) in files.iter().enumerate() {
            match failures.next_if(|&(failed, _)| failed == index) {
                Some((_, error)) => self.failures.push(error),
                None => self.names.push(file.display().to_string()),
            }
        }
        self.files.extend_from_slice(files);
        if !pixels.is_empty() {
            self.parts.push(Dataset::new(shape, Samples::Pixels(pixels), None)?.reshaped(input)?);
        }
        Ok(())
    }

    fn data_set(&mut self, path: &Path, model: &Model) -> Parsed<()> {
        let (input, wanted) = (model.input, Wanted { needs_labels: false, ..Wanted::by(model) });
        let Loaded { mut data, files, notes } = data::read_unfitted(path, Part::Test, wanted)?;
        if let (Samples::Pixels(pixels), Some(to)) = (&data.samples, input.as_picture())
            && matches!(data.shape.channels, 1 | 3)
            && ![input, to].contains(&data.shape)
        {
            data = resized(pixels, data.shape, to, model)?;
        }
        let data = data.reshaped(input)?;
        let name = |index| format!("{}[{index}]", path.display());
        self.names.extend((0..data.sample_count()).map(name));
        self.parts.push(data);
        self.files.extend(files);
        self.notes.extend(notes);
        Ok(())
    }
}

fn resized(pixels: &[u8], from: Shape, to: Shape, model: &Model) -> Parsed<Dataset> {
    let (mut resized, count) = (vec![], pixels.len() / from.elements());
    data::reserve(&mut resized, &[count, to.elements()])?;
    resized.resize(count * to.elements(), 0);
    resized.par_chunks_mut(to.elements()).enumerate().for_each(|(index, sample)| {
        let pixels = &pixels[index * from.elements()..][..from.elements()];
        sample.copy_from_slice(&picture::refit(pixels, from, to, model.reading.fit));
    });
    Ok(Dataset::new(to, Samples::Pixels(resized), None)?)
}

/// One data set. If some parts are not pixels, those that are get normalised here.
fn joined(mut parts: Vec<Dataset>, model: &Model) -> Result<Dataset> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let pixels = parts.iter().map(|part| match &part.samples {
        Samples::Pixels(pixels) => Some(&pixels[..]),
        _ => None,
    });
    if let Some(pixels) = pixels.collect::<Option<Vec<_>>>() {
        return Dataset::new(model.input, Samples::Pixels(pixels.concat()), None);
    }
    let has_f64 = parts.iter().any(|part| matches!(part.samples, Samples::F64(_)));
    let samples = if model.is_f64 || has_f64 {
        Samples::F64(normalized(parts, model)?)
    } else {
        Samples::F32(normalized(parts, model)?)
    };
    Dataset::new(Shape::flat(model.input.elements()), samples, None)?.reshaped(model.input)
}

fn normalized<T: Real>(parts: Vec<Dataset>, model: &Model) -> Result<Vec<T>> {
    let mut values = vec![];
    for part in parts {
        memory::append(&mut values, &part.normalized(0..part.sample_count(), model)?)?;
    }
    Ok(values)
}
