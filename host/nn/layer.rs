//! The kinds of layer, and the shapes that they take and give.

use super::Shape;
use crate::error::require;
use crate::geometry::{Axis, Conv, same_is_lopsided, same_padding, same_upper_padding};
use crate::{Error, Result};

/// The zeros around an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// So many on both sides of the height, and of the width.
    Each([usize; 2]),
    /// Half the filter before, and after it what gives ⌈size / stride⌉ outputs.
    Same,
    /// As many outputs, with an odd zero after the image, as in PyTorch.
    SameUpper,
}

/// How a filter or a pool slides over an image. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: Padding,
}

impl Window {
    pub const fn square(size: usize, stride: usize, padding: usize) -> Self {
        Self {
            size: [size; 2],
            stride: [stride; 2],
            dilation: [1; 2],
            padding: Padding::Each([padding; 2]),
        }
    }

    /// The height's and the width's axis on an image of this shape.
    pub fn axes(&self, input: Shape) -> Result<[Axis; 2]> {
        let axis = |index: usize, size, name| {
            let (taps, dilation) = (self.size[index], self.dilation[index]);
            let (before, after) = match self.padding {
                Padding::Each(padding) => (padding[index], padding[index]),
                Padding::Same => same_padding(taps, dilation),
                Padding::SameUpper => same_upper_padding(size, taps, self.stride[index], dilation),
            };
            let axis = Axis { size, taps, stride: self.stride[index], dilation, before, after };
            axis.check(name).map(|()| axis)
        };
        Ok([axis(0, input.height, "height")?, axis(1, input.width, "width")?])
    }
}

/// What one node of a model computes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    Conv {
        outputs: usize,
        groups: usize,
        window: Window,
    },
    /// One filter for each channel.
    Depthwise(Window),
    /// Flattens its input first, if that is an image.
    Dense {
        outputs: usize,
    },
    Relu,
    Sigmoid,
    /// Zeroes each value with this probability in training, and scales the others up to match.
    Dropout(f64),
    MaxPool(Window),
    AvgPool(Window),
    GlobalAvgPool,
    Flatten,
    /// Holds a place among PyTorch's keys until a reader folds it into the layer before.
    BatchNorm,
    /// The sum of two inputs.
    Add,
}

impl Layer {
    /// The product that a layer with weights computes on `batch` samples.
    ///
    /// A dense layer's is on the flattened input.
    pub fn product(&self, batch: usize, input: Shape) -> Result<Option<Conv>> {
        let inputs = input.channels;
        let sliding = |outputs, groups, window: &Window| {
            let [height, width] = window.axes(input)?;
            Ok::<_, Error>(Conv { batch, inputs, outputs, groups, height, width })
        };
        let conv = match self {
            Self::Conv { outputs, groups, window } => sliding(*outputs, *groups, window)?,
            Self::Depthwise(window) => sliding(inputs, inputs, window)?,
            Self::Dense { outputs } => Conv::dense(batch, input.elements(), *outputs),
            _ => return Ok(None),
        };
        conv.check()?;
        Ok(Some(conv))
    }

    /// The axes of a pooling layer.
    pub fn pool_axes(&self, input: Shape) -> Result<Option<[Axis; 2]>> {
        let axes = match self {
            Self::MaxPool(window) | Self::AvgPool(window) => window.axes(input)?,
            Self::GlobalAvgPool => [input.height, input.width].map(|n| Axis::new(n, n, 1, 0)),
            _ => return Ok(None),
        };
        for Axis { before, taps, .. } in axes {
            require!(before <= taps / 2, "a pool of size {taps} takes padding up to {}", taps / 2);
        }
        Ok(Some(axes))
    }

    pub fn output_shape(&self, input: Shape) -> Result<Shape> {
        let output = if let Some(conv) = self.product(1, input)? {
            Shape::new(conv.outputs, conv.height.outputs(), conv.width.outputs())
        } else if let Some([height, width]) = self.pool_axes(input)? {
            Shape::new(input.channels, height.outputs(), width.outputs())
        } else if *self == Self::Flatten {
            Shape::flat(input.elements())
        } else {
            input
        };
        output.check()?;
        Ok(output)
    }

    /// PyTorch's shape for the weight: `[out, in]` or `[out, in / groups, height, width]`.
    pub fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(self.product(1, input)?.map(|conv| {
            let [outputs, height, width, inputs] = conv.weight_shape();
            match self {
                Self::Dense { .. } => vec![outputs, inputs],
                _ => vec![outputs, inputs, height, width],
            }
        }))
    }

    /// Whether the layer has `psame`, and PyTorch's `same` would pad the other side.
    pub fn pads_unlike_pytorch(&self) -> bool {
        match self {
            Self::Conv { window, .. }
            | Self::Depthwise(window)
            | Self::MaxPool(window)
            | Self::AvgPool(window) => {
                window.padding == Padding::Same && same_is_lopsided(window.size, window.dilation)
            }
            _ => false,
        }
    }

    /// Whether the layer needs rows and columns, which a flatten takes away.
    pub fn needs_image(&self) -> bool {
        matches!(
            self,
            Self::Conv { .. }
                | Self::Depthwise(_)
                | Self::MaxPool(_)
                | Self::AvgPool(_)
                | Self::GlobalAvgPool
        )
    }
}
