//! Tells a model that has diverged from one that is worth keeping.
//!
//! An epoch's own loss does not: it may be huge and finite, and it comes before the last update.

use super::record::Mark;
use crate::nn::{Exam, Model, Trainer};
use crate::{Real, Result};

/// A loss this many times the first is divergence. One bold step of Adam on a wide layer can
/// multiply it by a hundred.
const MAX_GROWTH: f64 = 1000.0;

/// The same for the mean over an epoch's batches, once the first bold steps are past.
const MAX_MEAN_GROWTH: f64 = 10.0;
const BOLD_STEPS: usize = 50;

/// A model that is right this much more often than chance has learned, whatever its loss.
const ABOVE_CHANCE: f64 = 0.1;

pub struct Watch<T: Real> {
    probe: Exam<T>,
    /// The loss of giving every class the same probability.
    guessing: f64,
    /// That of giving each its share of the data.
    informed_guessing: f64,
    first: f64,
    latest: Option<f64>,
    /// The highest loss since the run diverged, until it does better than guessing. A loss that
    /// merely falls again is usually that of dead units.
    peak: Option<f64>,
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
        let informed_guessing = trainer.guessing_loss_on(&probe)?;
        Ok(Self { probe, guessing, informed_guessing, first, latest: None, peak: None })
    }

    /// The inner error says how the run has diverged by the end of `epoch`, which got this `mark`.
    pub fn judge(
        &mut self,
        trainer: &mut Trainer<T>,
        epoch: usize,
        mark: Option<Mark>,
    ) -> Result<Result<(), String>> {
        let (first, loss) = (self.first, trainer.loss_on(&mut self.probe)?);
        self.latest = Some(loss);
        let usual = first.max(self.guessing);
        let own = Some(loss).filter(|loss| loss.is_nan() || *loss > MAX_GROWTH * usual);
        let mean = mark.map(|mark| mark.loss).filter(|&mean| mean > MAX_MEAN_GROWTH * usual);
        let mean = mean.filter(|_| trainer.steps_done() > BOLD_STEPS);
        let chance = (-self.guessing).exp();
        let is_often_right = mark.is_some_and(|mark| mark.accuracy > chance + ABOVE_CHANCE);
        let has_recovered = own.is_none() && (beats(loss, self.guessing) || is_often_right);
        self.peak = [self.peak, own, mean]
            .into_iter()
            .flatten()
            .reduce(f64::max)
            .filter(|_| !has_recovered);
        Ok(self.peak.map_or(Ok(()), |peak| {
            Err(format!(
                "the run diverged: the loss went from {first:.3} to {peak:.3e} by epoch {epoch}"
            ))
        }))
    }

    /// A note, if the latest weights know no more than how common each class is.
    pub fn doubt(&self) -> Option<String> {
        let (loss, guessing) = (self.latest?, self.informed_guessing);
        (!beats(loss, guessing)).then(|| {
            format!(
                "On training samples the model's loss is {loss:.3}, and that of guessing \
                 {guessing:.3}. If it diverged, lower --lr; otherwise add --epochs"
            )
        })
    }
}

fn beats(loss: f64, guessing: f64) -> bool {
    loss <= 0.98 * guessing
}
