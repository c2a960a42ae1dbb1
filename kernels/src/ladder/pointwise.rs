//! The 1×1 convolution `y = relu(x·wᵀ + bias)`, and its first rung.

use warpsmith_device::prelude::*;

pub use crate::deprecated::pointwise::*;
/// `x` is `[pixels][inputs]`, `w` is `[outputs][inputs]` and `y` is `[pixels][outputs]`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct PointwiseShape {
    pub pixels: u32,
    pub inputs: u32,
    pub outputs: u32,
}

impl PointwiseShape {
    /// Where a pixel's row of `x` starts. A tile that hangs over the edge reads the last row again,
    /// which keeps a test out of its inner loop.
    pub fn x_row(self, pixel: u32) -> usize {
        (pixel.min(self.pixels - 1) * self.inputs) as usize
    }

    /// Likewise for an output's row of `w`.
    pub fn w_row(self, output: u32) -> usize {
        (output.min(self.outputs - 1) * self.inputs) as usize
    }

    /// How many squares of `side` it takes to cover `y`.
    pub fn tiles(self, side: u32) -> u32 {
        self.pixels.div_ceil(side) * self.outputs.div_ceil(side)
    }

    /// The first pixel and the first output of one of those squares.
    pub fn corner(self, side: u32, tile: u32) -> (u32, u32) {
        let (down, across) = div_rem(tile, self.outputs.div_ceil(side));
        (down * side, across * side)
    }

    /// Makes a sum an element of `y`, unless it lies over the edge.
    ///
    /// # Safety
    /// No other thread has this pixel and output.
    pub unsafe fn store(self, y: Output<f32>, bias: Input<f32>, pixel: u32, output: u32, sum: f32) {
        if pixel < self.pixels && output < self.outputs {
            // SAFETY: the caller's promise.
            unsafe { y.write(pixel * self.outputs + output, (sum + bias.get(output)).max(0.0)) };
        }
    }
}

/// The quotient and the remainder. Rust traps on a zero divisor, and `max` spares it the test.
pub fn div_rem(n: u32, divisor: u32) -> (u32, u32) {
    (n / divisor.max(1), n % divisor.max(1))
}

/// `for (k = first; k < end; k += step) body(k)`, unrolled by four. nvcc does that unasked; the
/// builder unrolls only loops of constant length.
pub fn for_every(first: u32, end: u32, step: u32, mut body: impl FnMut(usize)) {
    let mut k = first;
    while k + 3 * step < end {
        // Each turn should be a constant offset in a load. A sum of `u32` could wrap around, and
        // one whose low bits are known would become an `or`.
        let start = opaque(k) as usize;
        for turn in 0..4 {
            body(start + turn * step as usize);
        }
        k += 4 * step;
    }
    for turn in 0..3 {
        if k + turn * step >= end {
            break;
        }
        body((k + turn * step) as usize);
    }
}

/// Rung 1: a thread for each element of `y`. Neighbouring threads read different rows of `w`, so
/// each load of a warp touches 32 cache lines.
#[kernel]
pub fn ladder_per_output(
    x: Input<f32>,
    w: Input<f32>,
    bias: Input<f32>,
    y: Output<f32>,
    shape: PointwiseShape,
) {
    let (pixel, output) = div_rem(thread::index_1d(), shape.outputs);
    let (x_row, w_row) = (shape.x_row(pixel), shape.w_row(output));
    let mut sum = 0.0;
    for k in 0..shape.inputs as usize {
        sum = x.get(x_row + k).mul_add(w.get(w_row + k), sum);
    }
    // SAFETY: each thread has its own element.
    unsafe { shape.store(y, bias, pixel, output, sum) };
}
