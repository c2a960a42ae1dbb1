//! The epilogue: the element-wise work that an operation does to each sum before it stores it.

use crate::Real;

pub use warpsmith_kernels::epilogue::{Clamp, STABILISER};

/// `out[i] = scale · op(sum[i] + bias[channel of i] + addend[i])`, plus the old `out[i]` when
/// accumulating. `S` is the kind of slice: one on any device, or a plain `&[T]`.
#[derive(Clone, Copy)]
pub struct GenericEpilogue<S, T> {
    pub bias: Option<S>,
    pub addend: Option<S>,
    pub op: EpilogueOp<S>,
    pub scale: T,
    pub accumulate: bool,
}

/// A function of the value `v`, and for some of a tensor shaped as the output.
#[derive(Clone, Copy)]
pub enum EpilogueOp<S> {
    Keep,
    /// `max(v, 0)`; NaN stays NaN.
    Relu,
    /// The same, up to 6.
    Relu6,
    Sigmoid,
    /// 0 where the tensor is 0 or less, else `v`: the gradient through a ReLU with that output.
    ReluGradient(S),
    /// The same, and 0 where it is 6 or more.
    Relu6Gradient(S),
    /// `v·y·(1 − y)`: the gradient through a sigmoid with the output `y`.
    SigmoidGradient(S),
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
    /// `min(max(v, 0), 6)`. Its slope at 0 and at 6 is 0.
    Relu6,
}

impl Activation {
    pub(crate) fn is_never_negative(self) -> bool {
        match self {
            Self::Identity => false,
            Self::Relu | Self::Relu6 | Self::Sigmoid => true,
        }
    }

    /// Whether zero stays zero.
    pub(crate) fn keeps_zero(self) -> bool {
        match self {
            Self::Identity | Self::Relu | Self::Relu6 => true,
            Self::Sigmoid => false,
        }
    }

    /// Whether its gradient, taken from an output that dropout has changed, is still right but
    /// for the scale.
    pub(crate) fn survives_dropout(self) -> bool {
        match self {
            Self::Identity | Self::Relu => true,
            Self::Relu6 | Self::Sigmoid => false,
        }
    }

    /// The bounds that it holds values within, if that is all it does.
    pub(crate) fn clamp<T: Real>(self) -> Option<Clamp<T>> {
        let [floor, ceiling] = match self {
            Self::Identity => [f64::NAN; 2],
            Self::Relu => [0.0, f64::NAN],
            Self::Relu6 => [0.0, 6.0],
            Self::Sigmoid => return None,
        };
        Some(Clamp { floor: T::of(floor), ceiling: T::of(ceiling) })
    }

    pub(crate) fn forward<S>(self) -> EpilogueOp<S> {
        match self {
            Self::Identity => EpilogueOp::Keep,
            Self::Relu => EpilogueOp::Relu,
            Self::Relu6 => EpilogueOp::Relu6,
            Self::Sigmoid => EpilogueOp::Sigmoid,
        }
    }

    /// Takes a gradient back through this function, which gave `y`.
    pub(crate) fn activation_gradient<S>(self, y: S) -> EpilogueOp<S> {
        match self {
            Self::Identity => EpilogueOp::Keep,
            Self::Relu => EpilogueOp::ReluGradient(y),
            Self::Relu6 => EpilogueOp::Relu6Gradient(y),
            Self::Sigmoid => EpilogueOp::SigmoidGradient(y),
        }
    }
}

impl<S, T: Real> GenericEpilogue<S, T> {
    /// Stores the sums as they are.
    pub fn plain() -> Self {
        Self { bias: None, addend: None, op: EpilogueOp::Keep, scale: T::one(), accumulate: false }
    }

    /// The same work on other handles to the same tensors.
    pub fn try_map<R, E>(
        self,
        convert: impl Fn(S) -> Result<R, E>,
    ) -> Result<GenericEpilogue<R, T>, E> {
        Ok(GenericEpilogue {
            bias: self.bias.map(&convert).transpose()?,
            addend: self.addend.map(&convert).transpose()?,
            op: match self.op {
                EpilogueOp::Keep => EpilogueOp::Keep,
                EpilogueOp::Relu => EpilogueOp::Relu,
                EpilogueOp::Relu6 => EpilogueOp::Relu6,
                EpilogueOp::Sigmoid => EpilogueOp::Sigmoid,
                EpilogueOp::ReluGradient(y) => EpilogueOp::ReluGradient(convert(y)?),
                EpilogueOp::Relu6Gradient(y) => EpilogueOp::Relu6Gradient(convert(y)?),
                EpilogueOp::SigmoidGradient(y) => EpilogueOp::SigmoidGradient(convert(y)?),
                EpilogueOp::Times(x) => EpilogueOp::Times(convert(x)?),
                EpilogueOp::Dividing(relevance) => EpilogueOp::Dividing(convert(relevance)?),
            },
            scale: self.scale,
            accumulate: self.accumulate,
        })
    }
}

impl<S> EpilogueOp<S> {
    /// The tensor that the function reads, if any.
    pub fn tensor(self) -> Option<S> {
        match self {
            Self::Keep | Self::Relu | Self::Relu6 | Self::Sigmoid => None,
            Self::ReluGradient(tensor)
            | Self::Relu6Gradient(tensor)
            | Self::SigmoidGradient(tensor)
            | Self::Times(tensor)
            | Self::Dividing(tensor) => Some(tensor),
        }
    }
}
