//! What a model is asked about: pictures, folders of them, and data sets whose labels do not count.

use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::data::{self, Classes, Loaded, Part, Wanted, folders};
use super::picture::{self, is_any_picture};
use super::{Parsed, blame, listing};
use crate::nn::{Dataset, Model, Samples, Shape};
use crate::{Error, Result};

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
    for run in paths.chunk_by(|one, next| is_any_picture(one) && is_any_picture(next)) {
        let read = match run {
            [path] if path.is_dir() && path.as_os_str() != data::DIGITS => {
                all.folder(path, model.input)
            }
            [path] if !is_any_picture(path) => all.data_set(path, model.input),
            _ => all.pictures(run, model.input),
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
    fn folder(&mut self, folder: &Path, input: Shape) -> Parsed<()> {
        match listing::pictures_under(folder)? {
            pictures if pictures.is_empty() => self.data_set(folder, input),
            pictures => self.pictures(&pictures, input),
        }
    }

    fn pictures(&mut self, files: &[PathBuf], input: Shape) -> Parsed<()> {
        let shape = folders::picture_shape(input)?;
        let (pixels, failures) = folders::decode_all(files, shape)?;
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

    fn data_set(&mut self, path: &Path, input: Shape) -> Parsed<()> {
        let wanted = Wanted { shape: Some(input), classes: Classes::Ignored };
        let Loaded { mut data, files, notes } = data::read_unfitted(path, Part::Test, wanted)?;
        if let (Samples::Pixels(pixels), Some(to)) = (&data.samples, input.as_picture())
            && matches!(data.shape.channels, 1 | 3)
            && ![input, to].contains(&data.shape)
        {
            data = resized(pixels, data.shape, to)?;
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

fn resized(pixels: &[u8], from: Shape, to: Shape) -> Parsed<Dataset> {
    let (mut resized, count) = (vec![], pixels.len() / from.elements());
    data::reserve(&mut resized, &[count, to.elements()])?;
    resized.resize(count * to.elements(), 0);
    resized.par_chunks_mut(to.elements()).enumerate().for_each(|(index, sample)| {
        let pixels = &pixels[index * from.elements()..][..from.elements()];
        sample.copy_from_slice(&picture::refit(pixels, from, to));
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
    let samples = if let Some(pixels) = pixels.collect::<Option<Vec<_>>>() {
        Samples::Pixels(pixels.concat())
    } else {
        let values = parts.iter().flat_map(|part| values_of(part, 0..part.sample_count(), model));
        if model.is_f64 || parts.iter().any(|part| matches!(part.samples, Samples::F64(_))) {
            Samples::F64(values.collect())
        } else {
            Samples::F32(values.map(|value| value as f32).collect())
        }
    };
    Dataset::new(model.input, samples, None)
}

/// Some samples as `model` takes them, with their channels last.
pub fn values_of(data: &Dataset, samples: std::ops::Range<usize>, model: &Model) -> Vec<f64> {
    let len = data.shape.elements();
    let range = samples.start * len..samples.end * len;
    match &data.samples {
        Samples::Pixels(pixels) => {
            let channels = model.normalization();
            let pixels = pixels[range].iter().zip(channels.iter().cycle());
            pixels.map(|(&pixel, (mean, std))| (f64::from(pixel) / 255.0 - mean) / std).collect()
        }
        Samples::F32(values) => values[range].iter().map(|&value| value.into()).collect(),
        Samples::F64(values) => values[range].to_vec(),
    }
}
