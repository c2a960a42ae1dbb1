//! The arguments of operations that the kernels and the CPU both take. Throughout, `S`
//! is the kind of slice: one on any device, one in kernels' memory, or a plain one.

use std::ops::Range;

pub use warpsmith_kernels::activation::Function;
pub use warpsmith_kernels::gemm::MOMENT_ROWS;
pub use warpsmith_kernels::norm::batch as batch_norm;
pub use warpsmith_kernels::train::augment::Augment;
pub use warpsmith_kernels::train::loss::LossOptions;
pub use warpsmith_kernels::train::loss_scale;

use crate::epilogue::Activation;
use crate::geometry::{Axis, Pool, PoolKind};
use crate::{Real, Result};

/// `function(SCALE · (x − MEAN) + bias)`, by a batch norm's saved coefficients.
#[derive(Clone, Copy)]
pub struct Norm<S, X = S> {
    /// It alone may be stored in 16 bits.
    pub x: X,
    pub saved: S,
    pub bias: S,
    pub function: NormFunction,
}

/// The activation that a batch norm's kernels apply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NormFunction {
    /// One that [is a clamp](Activation::clamp).
    Clamp(Activation),
    /// With a leaky ReLU's slope.
    Other(Function, f64),
}

impl NormFunction {
    pub const NONE: Self = Self::Clamp(Activation::Identity);

    /// Whether `pool` may choose its values before the norm and this function, for the same result.
    pub fn commutes_with(self, pool: &Pool) -> bool {
        let has_no_empty_window =
            |axis: Axis| axis.dilation == 1 && axis.before.max(axis.after) < axis.taps;
        matches!((self, pool.kind), (Self::Clamp(_), PoolKind::Max))
            && [pool.height, pool.width].into_iter().all(has_no_empty_window)
    }
}

impl<S> Norm<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Norm<R>> {
        let Self { x, saved, bias, function } = self;
        Ok(Norm { x: convert(x)?, saved: convert(saved)?, bias: convert(bias)?, function })
    }

    /// The same, with `x` in place of its input.
    pub fn try_map_with<R, X>(self, x: X, convert: impl Fn(S) -> Result<R>) -> Result<Norm<R, X>> {
        Ok(Norm {
            x,
            saved: convert(self.saved)?,
            bias: convert(self.bias)?,
            function: self.function,
        })
    }
}

/// Which channels of each pixel go where.
pub struct ChannelCopy {
    pub source_channels: usize,
    /// Channels may lie outside the source, which has zeros there.
    pub source_first: isize,
    pub target_channels: usize,
    pub target: Range<usize>,
}

impl ChannelCopy {
    /// All `channels` of the target, from those of the source that begin at `source_first`.
    pub fn filling(channels: usize, source_channels: usize, source_first: isize) -> Self {
        Self { source_channels, source_first, target_channels: channels, target: 0..channels }
    }
}

/// Which samples make a batch.
#[derive(Clone, Copy)]
pub struct Selection<S> {
    /// The indices of the samples, batch after batch. The clock picks the batch, round and round.
    pub order: S,
    /// The samples in every batch but the last.
    pub batch: usize,
    /// The label of every sample in the data set.
    pub labels: S,
    pub augment: Augment,
}

impl<S> Selection<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Selection<R>> {
        let (order, labels) = (convert(self.order)?, convert(self.labels)?);
        Ok(Selection { order, batch: self.batch, labels, augment: self.augment })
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
pub struct Update<S> {
    pub gradients: S,
    pub scale: f64,
    pub clip: f64,
    pub weight_decay: f64,
    /// Four for each step, read round and round as the clock goes: the rate, Adam's factor on the
    /// root of the mean square, AdamW's factor on the parameters, and a gap.
    pub rates: S,
}

/// What an optimiser remembers of earlier gradients, and how much of it each step keeps.
pub enum Moments<S> {
    None,
    Momentum { velocity: S, keep: f64 },
    Adam { mean: S, square: S, keep: [f64; 2], epsilon: f64 },
}

impl<S> Update<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Update<R>> {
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
