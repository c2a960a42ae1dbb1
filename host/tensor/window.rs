//! How a filter or a pool moves over an image.

use crate::geometry::{Axis, same_padding, same_upper_padding};

/// The border around an image. Pairs are `[height, width]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// As much before the image as after it.
    Even([usize; 2]),
    /// Different amounts before and after.
    Uneven {
        /// Above and to the left.
        before: [usize; 2],
        /// Below and to the right.
        after: [usize; 2],
    },
    /// Enough for `⌈size / stride⌉` outputs. Half of the filter's span, rounded down, comes before
    /// the image, so an even filter has more before than after; PyTorch's `"same"` is the reverse.
    Same,
    /// The least that gives `⌈size / stride⌉` outputs, with an odd one after the image: the `"same"`
    /// of PyTorch and TensorFlow, and ONNX's `SAME_UPPER`.
    SameUpper,
}

/// Everything about a filter's movement but its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WindowOptions {
    pub stride: [usize; 2],
    pub padding: Padding,
    pub dilation: [usize; 2],
}

impl Default for WindowOptions {
    fn default() -> Self {
        Self { stride: [1, 1], padding: Padding::Even([0, 0]), dilation: [1, 1] }
    }
}

impl WindowOptions {
    /// The height and the width, not yet checked.
    pub fn axes(&self, size: [usize; 2], taps: [usize; 2]) -> [Axis; 2] {
        [0, 1].map(|axis| {
            let (taps, stride, dilation) = (taps[axis], self.stride[axis], self.dilation[axis]);
            let (before, after) = match self.padding {
                Padding::Even(both) => (both[axis], both[axis]),
                Padding::Uneven { before, after } => (before[axis], after[axis]),
                Padding::Same => same_padding(taps, dilation),
                Padding::SameUpper => same_upper_padding(size[axis], taps, stride, dilation),
            };
            Axis { size: size[axis], taps, stride, dilation, before, after }
        })
    }
}
