//! Tells a model that has diverged from one that is worth keeping.
//!
//! An epoch's own loss does not: it may be huge and finite, and it comes before the last update.

use crate::nn::{Exam, Model, Trainer};
use crate::{Real, Result};

/// A loss this many times the first is divergence. One bold step of Adam on a wide layer can
/// multiply it by a hundred.
const MAX_GROWTH: f64 = 1000.0;

pub struct Watch<T: Real> {
    probe: Exam<T>,
    /// The loss of giving every class the same probability.
    guessing: f64,
    first: f64,
    latest: Option<f64>,
}

impl<T: Real> Watch<T> {
    /// Measures `first_loss`, unless the run has recorded it.
    pub fn new(
        trainer: &mut Trainer<T>,
        model: &Model,
        first_loss: &mut Option<f64>,
    ) -> Result<Self> {
        let mut probe = trainer.probe()?;
        let first = first_loss.map_or_else(|| trainer.loss_on(&mut probe), Ok)?;
        *first_loss = Some(first);
        let guessing = (model.output_shape().elements() as f64).ln();
        Ok(Self { probe, guessing, first, latest: None })
    }

    /// The inner error says how the weights at the end of `epoch` have diverged.
    pub fn judge(&mut self, trainer: &mut Trainer<T>, epoch: usize) -> Result<Result<(), String>> {
        let (first, loss) = (self.first, trainer.loss_on(&mut self.probe)?);
        self.latest = Some(loss);
        Ok(if loss <= MAX_GROWTH * first.max(self.guessing) {
            Ok(())
        } else {
            Err(format!(
                "the run diverged: the loss went from {first:.3} to {loss:.3e} by epoch {epoch}"
            ))
        })
    }

    /// A note, if the latest weights know no more than the number of classes.
    pub fn doubt(&self) -> Option<String> {
        let (loss, guessing) = (self.latest?, self.guessing);
        (loss > 0.98 * guessing).then(|| {
            format!(
                "On training samples the model's loss is {loss:.3}, and that of guessing \
                 {guessing:.3}. If it diverged, lower --lr; otherwise add --epochs"
            )
        })
    }
}
