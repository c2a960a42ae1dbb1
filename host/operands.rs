//! The arguments of training and relevance that the kernels and the CPU both take. Throughout, `S`
//! is the kind of slice: one on any device, one in kernels' memory, or a plain one.

use crate::{Real, Result};

/// Which samples make a batch.
#[derive(Clone, Copy)]
pub struct Selection<S> {
    /// The indices of the samples, batch after batch. The clock picks the batch, round and round.
    pub order: S,
    /// The samples in every batch but the last.
    pub batch: usize,
    /// The label of every sample in the data set.
    pub labels: S,
}

impl<S> Selection<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Selection<R>> {
        let (order, labels) = (convert(self.order)?, convert(self.labels)?);
        Ok(Selection { order, batch: self.batch, labels })
    }
}

/// Which values to drop. Whether one is dropped is a hash of these fields, the clock and its
/// number, so a mask is never stored and is the same on every device.
#[derive(Clone, Copy)]
pub struct Mask {
    pub probability: f64,
    pub seed: u64,
    pub layer: u32,
    /// The number of the tensor's first value.
    pub first: u64,
}

impl Mask {
    /// A value is dropped when its 32 random bits are below this.
    pub fn threshold(&self) -> u32 {
        (self.probability * 2_f64.powi(32)) as u32
    }

    /// Scales the kept values so that their expected sum stays the same.
    pub fn scale<T: Real>(&self) -> T {
        T::of(1.0 / (1.0 - self.probability))
    }
}

/// What every optimiser needs. It follows `clip(scale · gradient) + weight_decay · parameter`.
#[derive(Clone, Copy)]
pub struct Update<S, T> {
    pub gradients: S,
    pub scale: T,
    pub clip: T,
    pub weight_decay: T,
    /// A pair for each step, read round and round as the clock goes: the rate, and Adam's factor
    /// on the root of the mean square.
    pub rates: S,
}

/// What an optimiser remembers of earlier gradients, and how much of it each step keeps.
pub enum Moments<S> {
    None,
    Momentum { velocity: S, keep: f64 },
    Adam { mean: S, square: S, keep: [f64; 2], epsilon: f64 },
}

impl<S, T> Update<S, T> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Update<R, T>> {
        let Self { gradients, scale, clip, weight_decay, rates } = self;
        let (gradients, rates) = (convert(gradients)?, convert(rates)?);
        Ok(Update { gradients, scale, clip, weight_decay, rates })
    }
}

impl<S> Moments<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Moments<R>> {
        Ok(match self {
            Self::None => Moments::None,
            Self::Momentum { velocity, keep } => {
                Moments::Momentum { velocity: convert(velocity)?, keep }
            }
            Self::Adam { mean, square, keep, epsilon } => {
                Moments::Adam { mean: convert(mean)?, square: convert(square)?, keep, epsilon }
            }
        })
    }
}

/// A factor for each sign. Zero has the factor 0.
#[derive(Clone, Copy)]
pub struct Gains<T> {
    pub positive: T,
    pub negative: T,
}

impl<T: Real> Gains<T> {
    /// Keeps what is positive.
    pub fn positive() -> Self {
        Self { positive: T::one(), negative: T::zero() }
    }

    /// Keeps what is negative.
    pub fn negative() -> Self {
        Self { positive: T::zero(), negative: T::one() }
    }
}

/// The results of splitting the relevance of `sum = rest + addend`.
pub struct SumParts<S> {
    pub rest: S,
    pub rest_relevance: S,
    pub addend_relevance: S,
    /// Whether to add to `addend_relevance` rather than overwrite it.
    pub accumulate: bool,
}

impl<S> SumParts<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<SumParts<R>> {
        Ok(SumParts {
            rest: convert(self.rest)?,
            rest_relevance: convert(self.rest_relevance)?,
            addend_relevance: convert(self.addend_relevance)?,
            accumulate: self.accumulate,
        })
    }
}
