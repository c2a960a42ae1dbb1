//! What becomes of the checkpoint that a new run finds under its name.

use std::path::Path;

use super::record::Record;
use crate::cli::output;
use crate::files::checkpoint::Checkpoint;
use crate::nn::{Model, Progress};
use crate::{Error, Result};

pub enum EarlierRun {
    /// There is none, or it finished, or it made no step.
    Replaceable,
    /// It is unfinished, and is what the new run would be.
    Same(Box<(Record, Model, Progress)>),
    /// It is unfinished or unreadable.
    Other,
}

impl EarlierRun {
    /// Compares the checkpoint beside `out` with a run that would start from `model`.
    pub fn find(out: &Path, new: &Record, model: &Model) -> Self {
        let path = Checkpoint::beside(out);
        if !path.exists() {
            return Self::Replaceable;
        }
        // The header tells whether it finished, which spares reading its weights.
        let record = Checkpoint::read_run(&path).ok();
        let Some((old, steps)) = record
            .and_then(|(run, history, steps)| Some((Record::from_parts(&run, &history)?, steps)))
        else {
            return Self::Other;
        };
        if steps == 0 || old.epochs.len() >= old.recipe.epochs {
            return Self::Replaceable;
        }
        if !old.has_settings_of(new) {
            return Self::Other;
        }
        let outline = |model: &Model| {
            let layers =
                Vec::from_iter(model.nodes.iter().map(|node| (node.layer, node.inputs.clone())));
            (model.input, layers, model.normalization(), model.classes.clone())
        };
        match Checkpoint::read(&path) {
            Ok(found) if outline(&found.model) == outline(model) => {
                Self::Same((old, found.model, found.progress).into())
            }
            _ => Self::Other,
        }
    }
}

/// Gives the checkpoint beside `out` a name of its own, under which `--resume` finds it.
pub fn keep_aside(out: &Path) -> Result<()> {
    let extension = out.extension().unwrap_or_default();
    let named =
        |number| out.with_extension(format!("unfinished-{number}")).with_added_extension(extension);
    let is_free = |model: &Path| !model.exists() && !Checkpoint::beside(model).exists();
    let model = (1..).map(named).find(|model| is_free(model)).expect("some name is free");
    let (from, to) = (Checkpoint::beside(out), Checkpoint::beside(&model));
    std::fs::rename(&from, &to).map_err(|cause| Error::file(&from, cause))?;
    output::note(format_args!(
        "Kept another run's checkpoint as {}; `train --resume` with {} carries it on",
        to.display(),
        model.display()
    ));
    Ok(())
}
