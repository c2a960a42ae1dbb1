//! The shapes of convolutions and pools, and the limits on them.
//!
//! Activations are `[batch][height][width][channels]`. Weights are
//! `[outputs][filter height][filter width][inputs / groups]`.

pub use warpsmith_kernels::uneven_pool::Bins;

use crate::Result;
use crate::epilogue::Activation;
use crate::error::require;

/// The most elements in one tensor. Kernels index with 32 bits and need room for a last tile.
pub const MAX_ELEMENTS: usize = 2_000_000_000;

/// The most that a padded axis, a stride or a dilation may measure.
pub const MAX_EXTENT: usize = 1 << 29;

/// The number of elements in a tensor of this shape, if it is within [`MAX_ELEMENTS`].
pub fn element_count(name: &str, shape: &[usize]) -> Result<usize> {
    let count = shape.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
    require!(
        count <= MAX_ELEMENTS,
        "{name} of shape {shape:?} is past the limit of {MAX_ELEMENTS} elements in a tensor"
    );
    Ok(count)
}

/// The zeros before and after an image that give `⌈size / stride⌉` outputs. An odd one goes before.
pub fn same_padding(taps: usize, dilation: usize) -> (usize, usize) {
    let reach = taps.saturating_sub(1).saturating_mul(dilation);
    (reach.div_ceil(2), reach / 2)
}

/// ONNX's `SAME_UPPER`: the fewest zeros that give `⌈size / stride⌉` outputs, with an odd one
/// after the image. It is TensorFlow's `same`, and PyTorch's, which needs a stride of 1.
pub fn same_upper_padding(
    size: usize,
    taps: usize,
    stride: usize,
    dilation: usize,
) -> (usize, usize) {
    let reach = taps.saturating_sub(1).saturating_mul(dilation);
    let past_last_start = size.saturating_sub(1).checked_rem(stride).unwrap_or(0);
    let zeros = reach.saturating_sub(past_last_start);
    (zeros / 2, zeros.div_ceil(2))
}

/// Whether [`same_padding`] is lopsided, and so not PyTorch's.
pub fn same_is_lopsided(taps: [usize; 2], dilation: [usize; 2]) -> bool {
    [0, 1]
        .map(|axis| same_padding(taps[axis], dilation[axis]))
        .iter()
        .any(|(before, after)| before != after)
}

/// How a filter slides along the height or the width of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The input's size.
    pub size: usize,
    /// The filter's size.
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Zeros before the input.
    pub before: usize,
    /// Zeros after the input.
    pub after: usize,
}

impl Axis {
    /// A one-tap filter that visits each of `size` positions.
    pub const fn pointwise(size: usize) -> Self {
        Self { size, taps: 1, stride: 1, dilation: 1, before: 0, after: 0 }
    }

    /// An undilated filter with equal padding on both sides.
    pub const fn new(size: usize, taps: usize, stride: usize, padding: usize) -> Self {
        Self { size, taps, stride, dilation: 1, before: padding, after: padding }
    }

    /// The distance that the filter covers, gaps included.
    pub fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    /// The output's size. The axis must have passed [`Axis::check`].
    pub fn outputs(&self) -> usize {
        (self.before + self.size + self.after - self.span()) / self.stride + 1
    }

    /// The most outputs that read one input: the terms that this axis gives an input's gradient.
    pub fn most_readers(&self) -> usize {
        // Two taps reach the same input only if they are a whole number of strides apart.
        let apart = (1..self.taps).find(|taps| (taps * self.dilation).is_multiple_of(self.stride));
        apart.map_or(1, |apart| self.taps.div_ceil(apart)).min(self.outputs())
    }

    pub fn is_pointwise(&self) -> bool {
        (self.taps, self.stride, self.before, self.after) == (1, 1, 0, 0)
    }

    /// Refuses an axis with no output. `name` is "height" or "width".
    pub fn check(&self, name: &str) -> Result<()> {
        let padded = self.size.saturating_add(self.before).saturating_add(self.after);
        for (what, value) in [
            ("input", self.size),
            ("filter", self.taps),
            ("stride", self.stride),
            ("dilation", self.dilation),
            ("padded input", padded),
        ] {
            require!(value > 0, "the {what} is zero in {name}; it must be at least 1");
            require!(
                value <= MAX_EXTENT,
                "the {what} is {value} in {name}, past the limit of {MAX_EXTENT}"
            );
        }
        require!(
            self.span() <= padded,
            "no output: the filter covers {} in {name}, but the padded input only {padded}",
            self.span()
        );
        Ok(())
    }
}

/// A cross-correlation. Dense, 1×1 and depthwise layers are special cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conv {
    pub batch: usize,
    /// Input channels.
    pub inputs: usize,
    /// Output channels.
    pub outputs: usize,
    pub groups: usize,
    pub height: Axis,
    pub width: Axis,
}

impl Conv {
    /// `y = x·wᵀ` for `rows` rows.
    pub const fn dense(rows: usize, inputs: usize, outputs: usize) -> Self {
        let point = Axis::pointwise(1);
        Self { batch: rows, inputs, outputs, groups: 1, height: point, width: point }
    }

    pub fn input_shape(&self) -> [usize; 4] {
        [self.batch, self.height.size, self.width.size, self.inputs]
    }

    pub fn output_shape(&self) -> [usize; 4] {
        [self.batch, self.height.outputs(), self.width.outputs(), self.outputs]
    }

    pub fn weight_shape(&self) -> [usize; 4] {
        [self.outputs, self.height.taps, self.width.taps, self.inputs / self.groups]
    }

    pub fn input_len(&self) -> usize {
        self.input_shape().iter().product()
    }

    pub fn output_len(&self) -> usize {
        self.output_shape().iter().product()
    }

    pub fn weight_len(&self) -> usize {
        self.weight_shape().iter().product()
    }

    /// Output positions in the whole batch.
    pub fn output_pixels(&self) -> usize {
        self.batch * self.height.outputs() * self.width.outputs()
    }

    /// Whether each output pixel depends on the same input pixel alone.
    pub fn is_pointwise(&self) -> bool {
        self.height.is_pointwise() && self.width.is_pointwise()
    }

    /// Refuses, by name, a shape that is empty, inconsistent or too large.
    pub fn check(&self) -> Result<()> {
        let Self { batch, inputs, outputs, groups, .. } = *self;
        for (what, count) in [
            ("batch size", batch),
            ("number of input channels", inputs),
            ("number of output channels", outputs),
            ("number of groups", groups),
        ] {
            require!(count > 0, "the {what} is zero; it must be at least 1");
        }
        require!(
            inputs % groups == 0 && outputs % groups == 0,
            "{groups} groups do not divide {inputs} input and {outputs} output channels"
        );
        self.height.check("height")?;
        self.width.check("width")?;
        element_count("the input", &self.input_shape())?;
        element_count("the output", &self.output_shape())?;
        element_count("the weight", &self.weight_shape())?;
        Ok(())
    }
}

/// A depthwise convolution whose result goes straight into a 1×1 convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Separable {
    /// Has as many groups as input channels.
    pub depthwise: Conv,
    /// What stands between the two stages.
    pub between: Activation,
    /// Output channels of the 1×1 stage.
    pub outputs: usize,
}

impl Separable {
    pub fn pointwise(&self) -> Conv {
        Conv::dense(self.depthwise.output_pixels(), self.depthwise.outputs, self.outputs)
    }

    pub fn check(&self) -> Result<()> {
        let Conv { inputs, groups, .. } = self.depthwise;
        self.depthwise.check()?;
        require!(groups == inputs, "a depthwise stage needs {inputs} groups, not {groups}");
        require!(
            self.between.clamp::<f32>().is_some(),
            "only a ReLU or a ReLU6 can stand between the stages of a separable convolution"
        );
        self.pointwise().check()
    }
}

/// The weights of a separable convolution.
#[derive(Clone, Copy)]
pub struct SeparableWeights<S> {
    pub depthwise: S,
    pub depthwise_bias: Option<S>,
    pub pointwise: S,
}

impl<S> SeparableWeights<S> {
    pub fn try_map<R>(self, convert: impl Fn(S) -> Result<R>) -> Result<SeparableWeights<R>> {
        Ok(SeparableWeights {
            depthwise: convert(self.depthwise)?,
            depthwise_bias: self.depthwise_bias.map(&convert).transpose()?,
            pointwise: convert(self.pointwise)?,
        })
    }
}

/// What a pool takes from each window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    /// The largest value, ignoring the padding. A tie goes to the first in row-major order.
    Max,
    /// The mean, counting the padding as zeros.
    Average,
}

/// A window that slides over each channel on its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub kind: PoolKind,
    pub batch: usize,
    pub channels: usize,
    pub height: Axis,
    pub width: Axis,
}

impl Pool {
    pub fn input_shape(&self) -> [usize; 4] {
        [self.batch, self.height.size, self.width.size, self.channels]
    }

    pub fn output_shape(&self) -> [usize; 4] {
        [self.batch, self.height.outputs(), self.width.outputs(), self.channels]
    }

    pub fn input_len(&self) -> usize {
        self.input_shape().iter().product()
    }

    pub fn output_len(&self) -> usize {
        self.output_shape().iter().product()
    }

    /// Refuses, by name, a shape that is empty or too large, or a window of padding alone.
    pub fn check(&self) -> Result<()> {
        require!(self.batch > 0, "the batch size is zero; it must be at least 1");
        require!(self.channels > 0, "the number of channels is zero; it must be at least 1");
        for (name, axis) in [("height", self.height), ("width", self.width)] {
            axis.check(name)?;
            let (padding, span) = (axis.before.max(axis.after), axis.span());
            require!(
                padding < span,
                "the padding is {padding} in {name}; a pool's must be less than its window of {span}"
            );
        }
        element_count("the input", &self.input_shape())?;
        element_count("the output", &self.output_shape())?;
        Ok(())
    }
}

/// An average pool whose windows do not all have one divisor.
#[derive(Clone, Copy, Debug)]
pub struct UnevenPool {
    pub batch: usize,
    pub channels: usize,
    /// Down and across.
    pub bins: [Bins; 2],
}

/// The windows of PyTorch's adaptive pools along one axis.
pub fn adaptive_bins(inputs: usize, outputs: usize) -> Bins {
    let (inputs, outputs) = (inputs as u32, outputs as u32);
    let (stride, taps, counted) = (inputs, inputs, [0, inputs]);
    Bins { inputs, outputs, stride, taps, parts: outputs, before: 0, counted }
}

impl UnevenPool {
    /// The lengths of the input and of the output, unless a shape is empty or too large.
    pub fn check(&self) -> Result<[usize; 2]> {
        for Bins { inputs, outputs, stride, taps, parts, before, .. } in self.bins {
            let sizes = [inputs, outputs, stride, taps, parts, before.max(1)];
            let fits = sizes.iter().all(|&size| (1..=MAX_EXTENT).contains(&(size as usize)));
            require!(fits, "a pool's sizes must be from 1 to {MAX_EXTENT}");
        }
        let len = |size: fn(Bins) -> u32| {
            let [height, width] = self.bins.map(|bins| size(bins) as usize);
            element_count("a pool's tensor", &[self.batch, height, width, self.channels])
        };
        require!(self.batch > 0 && self.channels > 0, "a pool needs samples and channels");
        Ok([len(|bins| bins.inputs)?, len(|bins| bins.outputs)?])
    }
}

/// A copy of a 4-D tensor with its axes in another order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rearrangement {
    /// The input's shape.
    pub shape: [usize; 4],
    /// For each axis of the output, the axis of the input that it runs along.
    pub order: [usize; 4],
    /// The axes of the input that are read backwards.
    pub flipped: [bool; 4],
}

impl Rearrangement {
    /// NCHW to NHWC, or OIHW to OHWI. `flip` turns each image or filter by half a circle.
    pub const fn to_channels_last(shape: [usize; 4], flip: bool) -> Self {
        Self { shape, order: [0, 2, 3, 1], flipped: [false, false, flip, flip] }
    }

    /// NHWC to NCHW, or OHWI to OIHW. `flip` turns each image or filter by half a circle.
    pub const fn to_channels_first(shape: [usize; 4], flip: bool) -> Self {
        Self { shape, order: [0, 3, 1, 2], flipped: [false, flip, flip, false] }
    }

    /// Turns each OHWI filter by half a circle.
    pub const fn flip(shape: [usize; 4]) -> Self {
        Self { shape, order: [0, 1, 2, 3], flipped: [false, true, true, false] }
    }

    pub fn output_shape(&self) -> [usize; 4] {
        self.order.map(|axis| self.shape[axis])
    }

    /// Where the first output lies in the input, and how far a step along each output axis moves.
    pub fn walk(&self) -> (usize, [isize; 4]) {
        let step = |axis: usize| self.shape[axis + 1..].iter().product::<usize>();
        let flipped = (0..4).filter(|&axis| self.flipped[axis]);
        let first = flipped.map(|axis| (self.shape[axis] - 1) * step(axis)).sum();
        let sign = |axis: usize| if self.flipped[axis] { -1 } else { 1 };
        (first, self.order.map(|axis| sign(axis) * step(axis) as isize))
    }

    /// Returns the number of elements, unless it is zero or too large.
    pub fn check(&self) -> Result<usize> {
        let Self { shape, order, .. } = self;
        require!((0..4).all(|axis| order.contains(&axis)), "{order:?} is no order of four axes");
        require!(!shape.contains(&0), "a tensor of shape {shape:?} is empty");
        element_count("a tensor", shape)
    }
}
