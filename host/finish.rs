//! The element-wise work that an operation does to each sum before it stores it.

use crate::Real;

pub use warpsmith_kernels::finish::STABILISER;

/// `out[i] = scale · then(sum[i] + bias[channel of i] + addend[i])`, plus the old `out[i]` when
/// accumulating. `S` is the kind of slice: one on any device, or a plain `&[T]`.
#[derive(Clone, Copy)]
pub struct Finishing<S, T> {
    pub bias: Option<S>,
    pub addend: Option<S>,
    pub then: Then<S>,
    pub scale: T,
    pub accumulate: bool,
}

/// A function of the value `v`, and for some of a tensor shaped as the output.
#[derive(Clone, Copy)]
pub enum Then<S> {
    Keep,
    /// `max(v, 0)`; NaN stays NaN.
    Relu,
    Sigmoid,
    /// 0 where the tensor is 0 or less, else `v`: the gradient through a ReLU with that output.
    ReluSlope(S),
    /// `v·y·(1 − y)`: the gradient through a sigmoid with the output `y`.
    SigmoidSlope(S),
    /// `v·x`.
    Times(S),
    /// `r / (v ± STABILISER)`, moving away from zero; zero counts as positive.
    Dividing(S),
}

/// The function that a layer applies last, in the same kernel as its product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Activation {
    /// None.
    #[default]
    Identity,
    /// `max(v, 0)`. Its slope at zero is 0.
    Relu,
    /// `1 / (1 + e⁻ᵛ)`.
    Sigmoid,
}

impl Activation {
    pub(crate) fn forward<S>(self) -> Then<S> {
        match self {
            Self::Identity => Then::Keep,
            Self::Relu => Then::Relu,
            Self::Sigmoid => Then::Sigmoid,
        }
    }

    /// Takes a gradient back through this function, which gave `y`.
    pub(crate) fn slope<S>(self, y: S) -> Then<S> {
        match self {
            Self::Identity => Then::Keep,
            Self::Relu => Then::ReluSlope(y),
            Self::Sigmoid => Then::SigmoidSlope(y),
        }
    }
}

impl<S, T: Real> Finishing<S, T> {
    /// Stores the sums as they are.
    pub fn plain() -> Self {
        Self { bias: None, addend: None, then: Then::Keep, scale: T::one(), accumulate: false }
    }

    /// The same work on other handles to the same tensors.
    pub fn try_map<R, E>(self, convert: impl Fn(S) -> Result<R, E>) -> Result<Finishing<R, T>, E> {
        Ok(Finishing {
            bias: self.bias.map(&convert).transpose()?,
            addend: self.addend.map(&convert).transpose()?,
            then: match self.then {
                Then::Keep => Then::Keep,
                Then::Relu => Then::Relu,
                Then::Sigmoid => Then::Sigmoid,
                Then::ReluSlope(y) => Then::ReluSlope(convert(y)?),
                Then::SigmoidSlope(y) => Then::SigmoidSlope(convert(y)?),
                Then::Times(x) => Then::Times(convert(x)?),
                Then::Dividing(relevance) => Then::Dividing(convert(relevance)?),
            },
            scale: self.scale,
            accumulate: self.accumulate,
        })
    }
}

impl<S> Then<S> {
    /// The tensor that the function reads, if any.
    pub fn tensor(self) -> Option<S> {
        match self {
            Self::Keep | Self::Relu | Self::Sigmoid => None,
            Self::ReluSlope(tensor)
            | Self::SigmoidSlope(tensor)
            | Self::Times(tensor)
            | Self::Dividing(tensor) => Some(tensor),
        }
    }
}
