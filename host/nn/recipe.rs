//! How to train: the settings, and defaults that suit the size of a data set.

use std::f64::consts::PI;

use super::{BatchNormMode, Freeze, Method};

/// How the learning rate changes from the first step of a run to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Schedule {
    /// Stays as it is.
    Constant,
    /// Falls in a straight line towards zero.
    Linear,
    /// Falls towards zero along half a cosine, as `CosineAnnealingLR` does.
    Cosine,
    /// The cosine, ramped up over the first twentieth of the run.
    WarmCosine,
}

impl Schedule {
    /// The share of the full rate at `step`, counted from zero, of `steps`.
    pub(super) fn factor(self, step: usize, steps: usize) -> f64 {
        let done = step as f64 / steps as f64;
        let cosine = (1.0 + (PI * done).cos()) / 2.0;
        match self {
            Self::Constant => 1.0,
            Self::Linear => 1.0 - done,
            Self::Cosine => cosine,
            Self::WarmCosine => cosine * (20.0 * (step + 1) as f64 / steps as f64).min(1.0),
        }
    }
}

/// The settings of a training run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// Passes over the data.
    pub epochs: usize,
    /// Samples in each update. An epoch's last batch takes what is left.
    pub batch: usize,
    /// Decides the order of the samples, which are held back, the dropout masks, flips and crops.
    pub seed: u64,
    /// The optimiser.
    pub method: Method,
    /// The full learning rate. That of [`Recipe::for_samples`] suits Adam; with another method, start
    /// from 0.1 for SGD and 0.03 for momentum.
    pub rate: f64,
    /// How the rate changes.
    pub schedule: Schedule,
    /// See [`Optimizer::with_weight_decay`](super::Optimizer::with_weight_decay).
    pub weight_decay: f64,
    /// See [`Optimizer::with_clip`](super::Optimizer::with_clip).
    pub clip: Option<f64>,
    /// The share of the samples to hold back, from 0 to below 1.
    pub validation: f64,
    /// See [`Network::with_label_smoothing`](super::Network::with_label_smoothing).
    pub label_smoothing: f64,
    /// Which statistics batch norms take.
    pub batch_norm: BatchNormMode,
    /// The layers that do not learn.
    pub freeze: Freeze,
    /// Whether half of the images in each batch are mirrored, left to right.
    pub flip: bool,
    /// Whether each image is padded by an eighth on every side, and cropped back at random. The
    /// padding is black for pixels, and zero for other samples.
    pub crop: bool,
}

impl Recipe {
    /// Settings that train well on so many samples. Small data sets get smaller batches and more
    /// epochs, so that they too get enough updates.
    pub fn for_samples(samples: usize) -> Self {
        let batch = (samples / 200).clamp(16, 128).next_power_of_two();
        Self {
            epochs: 600_usize.div_ceil(samples.div_ceil(batch).max(1)).clamp(8, 50),
            batch,
            seed: 1,
            method: Method::Adam,
            rate: Method::Adam.default_rate(),
            schedule: Schedule::WarmCosine,
            weight_decay: 0.0,
            clip: None,
            validation: 0.0,
            label_smoothing: 0.0,
            batch_norm: BatchNormMode::Train,
            freeze: Freeze::Nothing,
            flip: false,
            crop: false,
        }
    }
}

impl Method {
    /// A full rate that suits the built-in models under [`Schedule::WarmCosine`].
    pub(crate) fn default_rate(self) -> f64 {
        match self {
            Self::Sgd => 0.1,
            Self::Momentum => 0.03,
            Self::Adam | Self::AdamW => 0.002,
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_abs_diff_eq;

    use super::*;

    #[test]
    fn schedules_pass_through_their_known_points() {
        for (schedule, step, factor) in [
            (Schedule::Constant, 99, 1.0),
            (Schedule::Linear, 25, 0.75),
            (Schedule::Cosine, 0, 1.0),
            (Schedule::Cosine, 25, 0.5 + 0.125_f64.sqrt()),
            (Schedule::WarmCosine, 0, 0.2),
            (Schedule::WarmCosine, 50, 0.5),
        ] {
            assert_abs_diff_eq!(schedule.factor(step, 100), factor, epsilon = 1e-15);
        }
    }

    #[test]
    fn smaller_data_gets_smaller_batches_and_more_epochs() {
        let sizes = [60_000, 5000, 400, 3].map(Recipe::for_samples).map(|r| (r.batch, r.epochs));
        assert_eq!(sizes, [(128, 8), (32, 8), (16, 24), (16, 50)]);
    }
}
