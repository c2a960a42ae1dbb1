//! A checkpoint: a model file that also holds what a training run needs to go on.

use std::path::{Path, PathBuf};

use super::model::{self, Overrides, TRAINING_PREFIX};
use super::tensors::TensorFile;
use super::{check_version, has_extension};
use crate::nn::{Model, Progress};
use crate::{Error, Result};

const VERSION: u32 = 1;
const EXTENSION: &str = "checkpoint";

pub struct Checkpoint {
    pub model: Model,
    pub progress: Progress,
    /// The settings, in whatever form the command keeps them.
    pub run: String,
    /// Likewise the results so far. They grow with the run, which a header must not.
    pub history: Vec<f64>,
}

fn key(name: impl std::fmt::Display) -> String {
    format!("{TRAINING_PREFIX}{name}")
}

impl Checkpoint {
    /// The checkpoint of the run that writes the model `out`.
    pub fn beside(out: &Path) -> PathBuf {
        out.with_added_extension(EXTENSION)
    }

    /// The model that the run with this checkpoint writes, if `path` names a checkpoint.
    pub fn model_of(path: &Path) -> Option<PathBuf> {
        has_extension(path, &[EXTENSION]).then(|| path.with_extension(""))
    }

    /// Replaces the file atomically.
    pub fn write(&self, path: &Path) -> Result<()> {
        let Progress { steps_done, arrays, metrics } = &self.progress;
        let mut file = model::contents(&self.model)?;
        file.metadata(&key("version"), VERSION);
        file.metadata(&key("run"), &self.run);
        file.metadata(&key("steps"), steps_done);
        file.metadata(&key("flagged"), self.model.reading.flagged.join(","));
        file.reals(&key("tally"), &[metrics.len()], &metrics[..]);
        file.reals(&key("history"), &[self.history.len()], &self.history);
        for (index, array) in arrays.iter().enumerate() {
            file.in_precision(self.model.is_f64, &key(index), &[array.len()], array);
        }
        file.write(path)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let (run, history, steps_done) = Self::run_in(&file, path)?;
        let arrays = (0..).map(key).take_while(|name| file.contains(name));
        let progress = Progress {
            steps_done,
            arrays: arrays.map(|name| Ok(file.reals(&name)?.values)).collect::<Result<_>>()?,
            metrics: file.reals(&key("tally"))?.values,
        };
        let mut model = Model::load(path, &Overrides::default())?;
        let flagged = file.metadata(&key("flagged")).unwrap_or_default();
        model.reading.flagged = flagged.split_terminator(',').map(String::from).collect();
        Ok(Self { model, progress, run, history })
    }

    /// Only the settings, the history and the count of steps.
    pub fn read_run(path: &Path) -> Result<(String, Vec<f64>, usize)> {
        Self::run_in(&TensorFile::open(path)?, path)
    }

    fn run_in(file: &TensorFile, path: &Path) -> Result<(String, Vec<f64>, usize)> {
        let damaged = || Error::file(path, "is not a checkpoint of a training run");
        let text = |name| file.metadata(&key(name)).ok_or_else(damaged);
        check_version(path, text("version")?, VERSION)?;
        let steps = text("steps")?.parse().map_err(|_| damaged())?;
        Ok((text("run")?.into(), file.reals(&key("history"))?.values, steps))
    }
}
