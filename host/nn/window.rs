//! How a filter or a pool slides over an image.

use super::Shape;
use crate::Result;
use crate::geometry::{Axis, same_is_lopsided, same_padding, same_upper_padding};

/// The zeros around an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// So many on both sides of the height, and of the width.
    Each([usize; 2]),
    /// So many before and after the height, and the width.
    Uneven([[usize; 2]; 2]),
    /// Half the filter before, and after it what gives ⌈size / stride⌉ outputs.
    Same,
    /// As many outputs, with an odd zero after the image, as in PyTorch.
    SameUpper,
}

/// Pairs are `[height, width]`.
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

    /// The zeros before and after the height, and the width, of an image of this shape.
    pub fn zeros(&self, input: Shape) -> [[usize; 2]; 2] {
        [(0, input.height), (1, input.width)].map(|(index, size)| {
            let (taps, stride, dilation) =
                (self.size[index], self.stride[index], self.dilation[index]);
            match self.padding {
                Padding::Each(padding) => [padding[index]; 2],
                Padding::Uneven(padding) => padding[index],
                Padding::Same => same_padding(taps, dilation).into(),
                Padding::SameUpper => same_upper_padding(size, taps, stride, dilation).into(),
            }
        })
    }

    /// The height's and the width's axis on an image of this shape. If it `rounds_up`, there is
    /// room after the padding for a last window that starts on the image and hangs over.
    pub fn axes(&self, input: Shape, rounds_up: bool) -> Result<[Axis; 2]> {
        let axis = |index: usize, size, name| -> Result<Axis> {
            let (taps, stride, dilation) =
                (self.size[index], self.stride[index], self.dilation[index]);
            let [before, after] = self.zeros(input)[index];
            let room = after.saturating_add(if rounds_up { stride.saturating_sub(1) } else { 0 });
            let axis = Axis { size, taps, stride, dilation, before, after: room };
            axis.check(name)?;
            let last_start = (axis.outputs() - 1).min((before + size - 1) / stride) * stride;
            Ok(Axis {
                after: after.max((last_start + axis.span()).saturating_sub(before + size)),
                ..axis
            })
        };
        Ok([axis(0, input.height, "height")?, axis(1, input.width, "width")?])
    }

    /// Whether it has `psame`, and PyTorch's `same` would pad the other side.
    pub fn pads_unlike_pytorch(&self) -> bool {
        self.padding == Padding::Same && same_is_lopsided(self.size, self.dilation)
    }
}

impl Padding {
    /// So many zeros before and after the height, and the width, in the simplest form.
    pub fn of(zeros: [[usize; 2]; 2]) -> Self {
        let is_even = zeros.iter().all(|[before, after]| before == after);
        if is_even { Self::Each(zeros.map(|[before, _]| before)) } else { Self::Uneven(zeros) }
    }
}
