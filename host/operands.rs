//! The arguments of operations that the kernels and the CPU both take. Throughout, `S`
//! is the kind of slice: one on any device, one in kernels' memory, or a plain one.

use std::ops::Range;

pub use warpsmith_kernels::activation::Function;
pub use warpsmith_kernels::norm::batch as batch_norm;
pub use warpsmith_kernels::train::augment::Augment;
pub use warpsmith_kernels::train::loss::LossOptions;

use crate::{Real, Result};

/// `scale · (x − centre) + other[1] · other[0] + shift`. The coefficients have an element for each
/// channel of each segment of `x`.
#[derive(Clone, Copy)]
pub struct Affine<S> {
    pub x: S,
    pub centre: Option<S>,
    pub scale: S,
    /// Another tensor, and its own scale.
    pub other: Option<[S; 2]>,
    pub shift: Option<S>,
}

impl<S> Affine<S> {
    pub fn scaled(x: S, scale: S) -> Self {
        Self { x, centre: None, scale, other: None, shift: None }
    }

    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<Affine<R>> {
        let pair =
            |[tensor, scale]: [S; 2]| -> Result<_> { Ok([convert(tensor)?, convert(scale)?]) };
        Ok(Affine {
            x: convert(self.x)?,
            centre: self.centre.map(&convert).transpose()?,
            scale: convert(self.scale)?,
            other: self.other.map(pair).transpose()?,
            shift: self.shift.map(&convert).transpose()?,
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
pub struct Update<S, T> {
    pub gradients: S,
    pub scale: T,
    pub clip: T,
    pub weight_decay: T,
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
