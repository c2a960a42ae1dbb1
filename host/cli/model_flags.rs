//! The flags that supply or replace a model file's metadata.

use std::path::{Path, PathBuf};

use clap::Args;

use super::output;
use crate::Result;
use crate::files::has_extension;
use crate::files::model::lists::{parse_names, parse_numbers, read_names};
use crate::files::model::{self, Overrides};
use crate::nn::{Model, Shape};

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
}

impl ModelFlags {
    pub fn overrides(&self) -> Result<Overrides> {
        Ok(Overrides {
            input: self.input,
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
        let model = model::read(path, &self.overrides()?)?;
        model::assumption(&model).iter().for_each(output::note);
        Ok(model)
    }
}
