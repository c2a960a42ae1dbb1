//! A checkpoint: a model file that also holds what a training run needs to go on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::model::{self, Overrides, TRAINING_PREFIX};
use super::tensors::TensorFile;
use super::{check_version, has_extension};
use crate::nn::{Flowing, Method, Model, Plan, Progress, Role, Tensors};
use crate::{Error, Result};

const VERSION: u32 = 2;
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
        let Progress { steps_done, moments, metrics, loss_scale } = &self.progress;
        let mut file = model::contents(&self.model)?;
        file.metadata(&key("version"), VERSION);
        file.metadata(&key("run"), &self.run);
        file.metadata(&key("steps"), steps_done);
        file.metadata(&key("flagged"), self.model.reading.flagged.join(","));
        file.reals(&key("tally"), &[metrics.len()], &metrics[..]);
        file.reals(&key("history"), &[self.history.len()], &self.history);
        if let Some(state) = loss_scale {
            file.reals(&key("loss_scale"), &[state.len()], &state[..]);
        }
        for (node, role, _) in self.model.tensors() {
            let (parameter, shape) =
                (node.key_of(role), node.tensor_shape(role).unwrap_or_default());
            for (moment, values) in
                moments.iter().filter_map(|(name, all)| Some((name, all.get(&parameter)?)))
            {
                file.in_precision(
                    self.model.is_f64,
                    &key(format!("{moment}/{parameter}")),
                    shape,
                    values,
                );
            }
        }
        file.write(path)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let file = TensorFile::open(path)?;
        let (run, history, steps_done) = Self::run_in(&file, path)?;
        let mut model =
            Model::load(path, &Overrides { keep_batch_norms: true, ..Overrides::default() })?;
        let moments = match Self::version_of(&file, path)? {
            1 => packed_moments(&file, &model)?,
            _ => named_moments(&file, &model)?,
        };
        let loss_scale = match file.contains(&key("loss_scale")) {
            true => {
                Some(file.reals(&key("loss_scale"))?.values.try_into().map_err(|_| damaged(path))?)
            }
            false => None,
        };
        let metrics = file.reals(&key("tally"))?.values;
        let progress = Progress { steps_done, moments, metrics, loss_scale };
        let flagged = file.metadata(&key("flagged")).unwrap_or_default();
        model.reading.flagged = flagged.split_terminator(',').map(String::from).collect();
        Ok(Self { model, progress, run, history })
    }

    /// Only the settings, the history and the count of steps.
    pub fn read_run(path: &Path) -> Result<(String, Vec<f64>, usize)> {
        Self::run_in(&TensorFile::open(path)?, path)
    }

    fn run_in(file: &TensorFile, path: &Path) -> Result<(String, Vec<f64>, usize)> {
        Self::version_of(file, path)?;
        let text = |name| file.metadata(&key(name)).ok_or_else(|| damaged(path));
        let steps = text("steps")?.parse().map_err(|_| damaged(path))?;
        Ok((text("run")?.into(), file.reals(&key("history"))?.values, steps))
    }

    fn version_of(file: &TensorFile, path: &Path) -> Result<u32> {
        check_version(path, file.metadata(&key("version")).ok_or_else(|| damaged(path))?, VERSION)
    }
}

fn damaged(path: &Path) -> Error {
    Error::file(path, "is not a checkpoint of a training run")
}

type Moments = BTreeMap<&'static str, Tensors>;

fn named_moments(file: &TensorFile, model: &Model) -> Result<Moments> {
    let mut moments = Moments::new();
    for &moment in [Method::Momentum, Method::Adam].iter().flat_map(|method| method.moments()) {
        for (node, role, _) in
            model.tensors().filter(|(_, role, _)| matches!(role, Role::Weight | Role::Bias))
        {
            let name = key(format!("{moment}/{}", node.key_of(role)));
            if file.contains(&name) {
                moments
                    .entry(moment)
                    .or_default()
                    .insert(node.key_of(role), file.reals(&name)?.values);
            }
        }
    }
    Ok(moments)
}

/// Version 1 has the arrays that the device held: the parameters, and then each moment.
fn packed_moments(file: &TensorFile, model: &Model) -> Result<Moments> {
    let count = (1..).take_while(|&index| file.contains(&key(index))).count();
    let method = [Method::Sgd, Method::Momentum].get(count).copied().unwrap_or(Method::Adam);
    let (packing, mut moments) = (Plan::new(model, Flowing::Gradient)?.parameters, Moments::new());
    for (&moment, index) in method.moments().iter().zip(1..) {
        let tensors = packing.unpack(model, &file.reals(&key(index))?.values, |value| value);
        moments
            .insert(moment, tensors.map_err(|cause| file.error(format!("is damaged: {cause}")))?);
    }
    Ok(moments)
}
