//! Models: safetensors with PyTorch's keys and layouts, and two text formats.

pub mod conv_text;
pub mod lists;
pub mod mlp_text;
mod resnet;
mod saving;
mod sequential;
mod weights;
mod words;

use std::path::Path;

use self::lists::{parse_names, parse_numbers};
use super::tensors::TensorFile;
use super::{Parsed, blame, check_version, refuse};
use crate::Result;
use crate::nn::{Model, Shape};

pub use self::resnet::{assumption, resnet18};
pub use self::saving::contents;

/// Names with these endings promise formats that warpsmith does not write.
pub const FOREIGN_EXTENSIONS: [&str; 4] = ["pt", "pth", "onnx", "gz"];

/// The version of the metadata and keys that [`Model::save`] writes.
const FORMAT_VERSION: u32 = 1;

/// Starts the name of every tensor and metadata entry that a checkpoint adds to a model.
pub(super) const TRAINING_PREFIX: &str = "warpsmith-training/";

/// Supplies or replaces what a model file's metadata says.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overrides {
    /// The shape of one sample.
    pub input: Option<Shape>,
    /// A list such as `flatten,dense:64,relu,dense:10`.
    pub layers: Option<String>,
    /// Subtracted from pixels after their division by 255: one value, or one for each channel.
    pub mean: Option<Vec<f64>>,
    /// Then divides them.
    pub std: Option<Vec<f64>>,
    /// A name for each output.
    pub classes: Option<Vec<String>>,
}

/// The kinds of file that hold a model.
enum Format {
    Safetensors,
    MlpText,
    ConvText,
}

impl Format {
    /// The kind of an existing file, by how it starts.
    fn of(path: &Path) -> Self {
        let first =
            words::Words::open(path).and_then(|mut words| words.word("").map(<[u8]>::to_vec));
        match first.as_deref() {
            Ok(word) if word.eq_ignore_ascii_case(b"conv") => Self::ConvText,
            Ok(word) if word.len() > 1 && word.iter().all(u8::is_ascii_digit) => Self::MlpText,
            _ => Self::Safetensors,
        }
    }
}

/// Reads a model in any format, with batch norms folded into their neighbours.
pub fn read(path: &Path, overrides: &Overrides) -> Result<Model> {
    let read = || -> Parsed<Model> {
        let mut model = match Format::of(path) {
            Format::Safetensors => read_safetensors(path, overrides)?,
            _ if overrides.layers.is_some() => refuse!("has its own layers; leave --layers out"),
            Format::MlpText => mlp_text::parse(words::Words::open(path)?, overrides.input)?,
            Format::ConvText => conv_text::parse(words::Words::open(path)?, overrides.input)?,
        };
        let Overrides { mean, std, classes, .. } = overrides.clone();
        model.mean = mean.unwrap_or(model.mean);
        model.std = std.unwrap_or(model.std);
        model.classes = classes.unwrap_or(model.classes);
        model.check()?;
        Ok(model)
    };
    read().map_err(|cause| blame(path, cause))
}

fn read_safetensors(path: &Path, overrides: &Overrides) -> Parsed<Model> {
    let file = TensorFile::open(path)?;
    if let Some(version) = file.metadata("format_version") {
        check_version(path, version, FORMAT_VERSION)?;
    }
    // Metadata that is overridden may be wrong, so it is not even parsed.
    let stated = |key, overridden: bool| file.metadata(key).filter(|_| !overridden);
    let input = stated("input", overrides.input.is_some()).map(str::parse).transpose()?;
    let input = overrides.input.or(input);
    let mut weights = weights::Weights::of(&file);
    let mut model = match (overrides.layers.as_deref().or(file.metadata("layers")), input) {
        (Some(layers), Some(input)) => sequential::read(&mut weights, input, layers)?,
        (Some(_), None) => {
            refuse!("does not say what its input is; add one such as --input 1x28x28")
        }
        (None, _) if resnet::is_in(&weights) => resnet::read(&mut weights, input, path)?,
        (None, _) => refuse!(
            "does not list its layers, and is not a timm or torchvision ResNet; add --layers and \
             --input, such as --layers flatten,dense:64,relu,dense:10 --input 1x28x28"
        ),
    };
    if let Some(mean) = stated("mean", overrides.mean.is_some()) {
        model.mean = parse_numbers(mean)?;
    }
    if let Some(std) = stated("std", overrides.std.is_some()) {
        model.std = parse_numbers(std)?;
    }
    if let Some(classes) = stated("classes", overrides.classes.is_some()) {
        model.classes = parse_names(classes);
    }
    Ok(model)
}

impl Model {
    /// Reads a model file: safetensors, or one of the two text formats.
    pub fn load(path: impl AsRef<Path>, overrides: &Overrides) -> Result<Self> {
        read(path.as_ref(), overrides)
    }

    /// Writes the model as safetensors. The file is replaced whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        contents(self)?.write(path.as_ref())
    }
}
