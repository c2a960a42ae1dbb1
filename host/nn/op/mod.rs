//! The kinds of layer. Each has a file with its text, its shape rule, its [`Properties`], which
//! include how relevance passes through it, and its forward and backward pass.

mod activation;
mod add;
mod batch_norm;
mod concat;
mod conv;
mod dense;
mod dropout;
mod flatten;
mod identity;
mod layer_norm;
mod multiply;
mod pool;
mod scale;
mod slice;

use std::fmt;
use std::ops::RangeInclusive;

pub use activation::Nonlinearity;
pub use batch_norm::BatchNorm;
pub use conv::Convolution;
pub use dense::Dense;
pub use layer_norm::LayerNorm;
pub use pool::{Extent, Pooling};
pub use scale::Scale;
pub use slice::ChannelSlice;

use super::Shape;
use super::plan::Tail;
use crate::device::{Epilogue, Slice, SliceMut};
use crate::epilogue::Activation;
use crate::geometry::Conv;
use crate::operands::Function;
use crate::{Device, Real, Result};

/// What one node of a model computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Activation(Nonlinearity),
    Add,
    BatchNorm(BatchNorm),
    Concat,
    Conv(Convolution),
    Dense(Dense),
    Dropout(dropout::Dropout),
    Flatten,
    Identity,
    LayerNorm(LayerNorm),
    Multiply,
    Pool(Pooling),
    Scale(Scale),
    Slice(ChannelSlice),
}

/// Takes the fields of an entry in a layer list, if the first is a name that it knows.
type Parser = fn(&[&str]) -> Result<Option<Layer>>;

/// How each kind is written, for messages, and what reads it.
pub(super) const SYNTAX: [(&str, Parser); 10] = [
    ("conv:OUT:kK, depthwise:kK", conv::parse),
    ("dense:OUT", dense::parse),
    (activation::NAMES, activation::parse),
    ("dropout:P", dropout::parse),
    ("maxpool:K, avgpool:K, globalavgpool, adaptiveavgpool:K", pool::parse),
    ("batchnorm", batch_norm::parse),
    ("layernorm", layer_norm::parse),
    ("slice:FROM:TO", slice::parse),
    ("scale", scale::parse),
    ("flatten, identity, add, multiply, concat", |fields| {
        use Layer::{Add, Concat, Flatten, Identity, Multiply};
        let all = [Flatten, Identity, Add, Multiply, Concat];
        Ok(all.into_iter().find(|layer| fields == [layer.op().name()]))
    }),
];

impl Layer {
    pub const RELU: Self = Self::activation(Function::Relu);
    pub const SIGMOID: Self = Self::activation(Function::Sigmoid);

    pub const fn activation(function: Function) -> Self {
        Self::Activation(Nonlinearity { function, slope: 0.0 })
    }

    pub const fn dense(outputs: usize) -> Self {
        Self::Dense(Dense { outputs })
    }

    pub fn op(&self) -> &dyn Op {
        match self {
            Self::Activation(op) => op,
            Self::Add => &add::Add,
            Self::BatchNorm(op) => op,
            Self::Concat => &concat::Concat,
            Self::Conv(op) => op,
            Self::Dense(op) => op,
            Self::Dropout(op) => op,
            Self::Flatten => &flatten::Flatten,
            Self::Identity => &identity::Identity,
            Self::LayerNorm(op) => op,
            Self::Multiply => &multiply::Multiply,
            Self::Pool(op) => op,
            Self::Scale(op) => op,
            Self::Slice(op) => op,
        }
    }

    /// What runs a step with this layer. One that is fused or free never begins a step.
    pub(crate) fn compute<T: Real>(&self) -> &dyn Compute<T> {
        match self {
            Self::Activation(op) => op,
            Self::BatchNorm(op) => op,
            Self::Concat => &concat::Concat,
            Self::Conv(_) | Self::Dense(_) => &conv::Gemm,
            Self::Add | Self::Dropout(_) | Self::Flatten | Self::Identity => &identity::Identity,
            Self::LayerNorm(op) => op,
            Self::Multiply => &multiply::Multiply,
            Self::Pool(op) => op,
            Self::Scale(op) => op,
            Self::Slice(op) => op,
        }
    }

    pub fn properties(&self) -> Properties {
        self.op().properties()
    }

    /// Whether, outside training, it is a factor and a term for each channel.
    pub fn is_foldable(&self) -> bool {
        matches!(self, Self::BatchNorm(_) | Self::Scale(_))
    }

    /// Whether its weights are constants, which training leaves alone.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::Scale(Scale { is_fixed: true }))
    }

    /// Whether it is a convolution or a dense layer.
    pub fn is_linear(&self) -> bool {
        self.properties().relevance == Relevance::ByRule
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.op().name())?;
        self.op().write_options(f)
    }
}

/// All about a kind of layer that needs no device.
pub trait Op {
    /// The word that its entry in a layer list starts with.
    fn name(&self) -> &'static str;

    /// The rest of that entry.
    fn write_options(&self, _: &mut fmt::Formatter) -> fmt::Result {
        Ok(())
    }

    fn properties(&self) -> Properties;

    /// Refuses inputs that do not suit it. There are as many as it takes.
    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape>;

    /// PyTorch's shape for its weight. A bias has an element for each of the first axis.
    fn weight_shape(&self, _input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(None)
    }

    /// The convolution that a linear layer is, for one sample.
    fn conv(&self, _input: Shape) -> Result<Option<Conv>> {
        Ok(None)
    }

    /// Whether its kernels read the master weights of a network that computes in 16 bits.
    fn keeps_full_precision(&self) -> bool {
        false
    }

    /// The elements that a pass over `rows` samples saves for the way back, beside the input.
    fn saved_len(&self, _input: Shape, _rows: usize) -> usize {
        0
    }
}

/// What the passes over a graph may rely on. There are no defaults, so each op must say.
#[derive(Clone, Debug)]
pub struct Properties {
    pub inputs: RangeInclusive<usize>,
    pub layout: Layout,
    pub fusion: Fusion,
    pub sign: Sign,
    /// Whether an output is zero where the input that gets its relevance is.
    pub keeps_zero: bool,
    pub relevance: Relevance,
}

/// What an op makes of the order of its input's values. A flatten moves nothing, so a vector may
/// lie in memory as the NHWC image that it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// It needs rows and columns, and refuses a vector.
    Image,
    /// It takes any order, and gives a vector.
    ToVector,
    /// It takes any order, if its parameters have that order too, and keeps it.
    Kept,
    /// It needs the channels in their own order.
    Ordered,
}

/// Where an op's work is done.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fusion {
    /// In a step of its own, whose epilogue may take later ops.
    Open,
    /// In a step of its own that has no epilogue.
    Closed,
    /// Nowhere.
    Free,
    /// As the addend of an earlier step's epilogue.
    Addend,
    /// As its activation, whose gradient follows from the output alone.
    Activation(Activation),
    /// In place after an earlier step, with this probability.
    Dropout(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Any,
    NeverNegative,
    /// Never negative unless an input is.
    Kept,
}

/// How relevance gets from an op's output to its inputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relevance {
    /// By the [`Rule`](crate::Rule) that the composite gives it.
    ByRule,
    /// In proportion to the terms of each output's sum.
    Proportional,
    /// As a gradient would: back to where each value came from.
    AsGradient,
    /// Each element's goes to the same element of the first input, and none to any other.
    Unchanged,
}

/// What a step reads.
pub(crate) struct Operands<'a, T: Real> {
    pub device: &'a Device,
    pub rows: usize,
    /// For a linear layer, on all the rows.
    pub conv: Option<Conv>,
    pub inputs: Vec<Slice<'a, T>>,
    /// One for each input.
    pub shapes: &'a [Shape],
    /// Empty for an op without one.
    pub weight: Slice<'a, T>,
    pub bias: Option<Slice<'a, T>>,
    pub tail: Tail,
    /// Whether a batch norm takes the batch's statistics. An input gradient does not ask.
    pub is_training: bool,
    /// Whether the gradient serves [`Relevance::Proportional`], which takes the layer as linear.
    pub is_linearized: bool,
}

/// What a step's forward pass writes.
pub(crate) struct Forward<'a, T: Real> {
    /// As long as [`Step::saved_len`](super::Step::saved_len) says.
    pub saved: SliceMut<'a, T>,
    /// A batch norm's running means and then variances.
    pub running: SliceMut<'a, T>,
    /// It has the step's bias.
    pub epilogue: Epilogue<'a, T>,
    pub y: SliceMut<'a, T>,
    /// For a batch norm: `y` starts with so many of its input's moments, which the step before made.
    pub moments: Option<usize>,
}

/// The gradient before a step's activation, and where those of its parameters go.
pub(crate) struct ParameterGradients<'a, T: Real> {
    pub saved: SliceMut<'a, T>,
    pub dy: Slice<'a, T>,
    pub summing: Epilogue<'a, T>,
    pub weight: SliceMut<'a, T>,
    /// `None` too if another launch has made it.
    pub bias: Option<SliceMut<'a, T>>,
}

/// The gradient before a step's activation, and where that of one input goes.
pub(crate) struct Backward<'a, T: Real> {
    /// Its number among the step's inputs.
    pub input: usize,
    pub saved: Slice<'a, T>,
    pub dy: Slice<'a, T>,
    pub epilogue: Epilogue<'a, T>,
    pub dx: SliceMut<'a, T>,
}

/// An op's work on a device. None of it allocates or waits.
pub(crate) trait Compute<T: Real> {
    /// `y = epilogue(op(inputs))`.
    fn forward(&self, on: &Operands<T>, pass: Forward<T>) -> Result<()>;

    /// For an op with a weight. In training it comes before [`Compute::input_gradient`].
    fn parameter_gradients(&self, _: &Operands<T>, _: ParameterGradients<T>) -> Result<()> {
        unreachable!("an op with a weight has its own")
    }

    /// `dx = epilogue(∂loss/∂input)`.
    fn input_gradient(&self, on: &Operands<T>, pass: Backward<T>) -> Result<()>;
}
