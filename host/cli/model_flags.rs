//! The flags that supply or replace a model file's metadata.

use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::PossibleValuesParser;

use super::output;
use crate::Result;
use crate::files::has_extension;
use crate::files::model::lists::{parse_names, parse_numbers, read_names};
use crate::files::model::{self, Overrides};
use crate::nn::{CropMode, Emnist, Interpolation, Model, PixelOrder, Shape};

const READING: &str = "Reading the data, in place of what the model records";

#[derive(Args, Default)]
#[command(next_help_heading = "Describing the model, in place of its metadata")]
pub struct ModelFlags {
    /// The shape of one sample, such as 1x28x28
    #[arg(long, value_name = "CxHxW")]
    pub input: Option<Shape>,
    /// The layers, such as flatten,dense:64,relu,dense:10
    #[arg(long, value_name = "LIST")]
    pub layers: Option<String>,
    /// Subtracted from pixel/255: one number, or one for each channel
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    mean: Option<String>,
    /// Then divides it
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    std: Option<String>,
    /// The classes' names, such as cat,dog, or a file with one on each line
    #[arg(long, value_name = "LIST")]
    classes: Option<String>,
    /// The file's modules that make up the network, in order, such as stem,body,head
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    modules: Vec<String>,
    /// The share of a picture's short side that is kept, as timm's crop_pct [default: 1]
    #[arg(long, value_name = "SHARE", help_heading = READING)]
    crop: Option<String>,
    /// How a picture gets the model's proportions
    #[arg(long, value_name = "MODE", help_heading = READING, ignore_case = true, value_parser = PossibleValuesParser::new(CropMode::WORDS))]
    crop_mode: Option<String>,
    /// The filter that resizes pictures
    #[arg(long, value_name = "FILTER", help_heading = READING, ignore_case = true, value_parser = PossibleValuesParser::new(Interpolation::WORDS))]
    interpolation: Option<String>,
    /// Apply the mean and std to tensors too, and divide those of bytes by 255
    #[arg(long, value_name = "BOOL", help_heading = READING, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    normalize: Option<bool>,
    /// Whether a table's colours go channel after channel, or r, g, b, r, …
    #[arg(long, value_name = "ORDER", help_heading = READING, ignore_case = true, value_parser = PossibleValuesParser::new(PixelOrder::WORDS))]
    pixel_order: Option<String>,
    /// A table's labels: first, last, none, a name in the header, or a number from 1
    #[arg(long, value_name = "COLUMN", help_heading = READING)]
    label_column: Option<String>,
    /// Whether EMNIST's transposed pictures are stood upright
    #[arg(long, value_name = "HOW", help_heading = READING, ignore_case = true, value_parser = PossibleValuesParser::new(Emnist::WORDS))]
    emnist: Option<String>,
}

impl ModelFlags {
    pub fn overrides(&self) -> Result<Overrides> {
        let reading = [
            ("crop", &self.crop),
            ("crop_mode", &self.crop_mode),
            ("interpolation", &self.interpolation),
            ("normalize", &self.normalize.map(|normalize| normalize.to_string())),
            ("pixel_order", &self.pixel_order),
            ("label_column", &self.label_column),
            ("emnist", &self.emnist),
        ];
        Ok(Overrides {
            modules: self.modules.iter().map(|module| module.trim().into()).collect(),
            reading: reading.iter().filter_map(|&(key, text)| Some((key, text.clone()?))).collect(),
            input: self.input,
            keep_batch_norms: false,
            layers: self.layers.clone(),
            mean: self.mean.as_deref().map(parse_numbers).transpose()?,
            std: self.std.as_deref().map(parse_numbers).transpose()?,
            classes: match self.file() {
                Some(path) => Some(read_names(&path)?),
                None => self.classes.as_deref().map(parse_names),
            },
        })
    }

    /// The file that `--classes` names, if it is not a list.
    pub fn file(&self) -> Option<PathBuf> {
        let flag = self.classes.as_deref()?;
        let path = Path::new(flag);
        // A file's name that is mistyped must not pass for the name of one class.
        let names_file = has_extension(path, &["txt", "csv", "json"]) && !flag.contains(',');
        (names_file || path.is_file()).then(|| path.into())
    }

    /// Reads a model as the flags describe it, and says what its file leaves to assumption.
    pub fn read(&self, path: &Path) -> Result<Model> {
        read_aloud(path, &self.overrides()?)
    }

    /// Every file that [`ModelFlags::read`] may open.
    pub fn files(&self, model: &Path) -> Vec<PathBuf> {
        model::files_of(model).into_iter().chain(self.file()).collect()
    }
}

/// Reads a model, and prints the reader's notes.
pub fn read_aloud(path: &Path, overrides: &Overrides) -> Result<Model> {
    let mut notes = vec![];
    let model = model::read(path, overrides, &mut notes);
    notes.iter().for_each(output::note);
    model
}
