//! The shapes that kernels take as their last parameter.

/// A layer `y = x·wᵀ`, with a row of `x` and `y` for each sample.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Dense {
    pub batch: u32,
    pub inputs: u32,
    pub outputs: u32,
}

/// How a filter slides along the height or the width of an image.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Axis {
    pub inputs: u32,
    pub outputs: u32,
    pub taps: u32,
    pub stride: u32,
    pub dilation: u32,
    /// Zeros before the input.
    pub padding: u32,
}

impl Axis {
    /// The input under this tap of this output, unless that is padding.
    #[inline(always)]
    pub fn input(self, output: u32, tap: u32) -> Option<u32> {
        let input = (output * self.stride + tap * self.dilation).wrapping_sub(self.padding);
        (input < self.inputs).then_some(input)
    }

    /// The output that has this input under this tap, if one does.
    #[inline(always)]
    pub fn output(self, input: u32, tap: u32) -> Option<u32> {
        let distance = (input + self.padding).checked_sub(tap * self.dilation)?;
        let (output, remainder) = div_rem(distance, self.stride);
        (remainder == 0 && output < self.outputs).then_some(output)
    }
}

/// A convolution as PyTorch defines it: the filter is not flipped.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Conv {
    pub batch: u32,
    /// Input channels.
    pub inputs: u32,
    /// Output channels.
    pub outputs: u32,
    pub groups: u32,
    pub height: Axis,
    pub width: Axis,
}

impl Conv {
    pub fn input_pixels(self) -> u32 {
        self.batch * self.height.inputs * self.width.inputs
    }

    pub fn output_pixels(self) -> u32 {
        self.batch * self.height.outputs * self.width.outputs
    }

    pub fn taps(self) -> u32 {
        self.height.taps * self.width.taps
    }

    /// The input pixel under this tap of this output pixel. Pixels are counted through the batch.
    #[inline(always)]
    pub fn input_pixel(self, output_pixel: u32, tap: u32) -> Option<u32> {
        let Self { height, width, .. } = self;
        let [image, row, column] = coordinates(output_pixel, height.outputs, width.outputs);
        let (down, across) = div_rem(tap, width.taps);
        let (row, column) = height.input(row, down).zip(width.input(column, across))?;
        Some((image * height.inputs + row) * width.inputs + column)
    }

    /// The reverse of [`Conv::input_pixel`].
    #[inline(always)]
    pub fn output_pixel(self, input_pixel: u32, tap: u32) -> Option<u32> {
        let Self { height, width, .. } = self;
        let [image, row, column] = coordinates(input_pixel, height.inputs, width.inputs);
        let (down, across) = div_rem(tap, width.taps);
        let (row, column) = height.output(row, down).zip(width.output(column, across))?;
        Some((image * height.outputs + row) * width.outputs + column)
    }
}

/// Splits an index into an array `[_][rows][columns]`.
#[inline(always)]
pub fn coordinates(index: u32, rows: u32, columns: u32) -> [u32; 3] {
    let (rest, column) = div_rem(index, columns);
    let (first, row) = div_rem(rest, rows);
    [first, row, column]
}

/// For a divisor that is not zero. `/` would test for that, and the test keeps the compiler from
/// moving a division, which is slow on a GPU, out of a loop.
#[inline(always)]
pub fn div_rem(dividend: u32, divisor: u32) -> (u32, u32) {
    (dividend / divisor.max(1), dividend % divisor.max(1))
}
