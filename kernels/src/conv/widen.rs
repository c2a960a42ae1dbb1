//! The weights that let a layer with one or three input channels be read in aligned vectors.
//!
//! A line of such an image is a row of vectors that ignore where pixels end. The widened convolution
//! makes a run of neighbouring pixels at once, as if they were so many more channels, from the
//! vectors under all of them. Each pixel's filter lies further along those vectors, among zeros.
//!
//! Weights whose channels are padded are a case of this, with runs of one pixel and a line for each tap.

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, bf16, f16};

use crate::epilogue::Epilogue;
use crate::gemm::weight_or_gap;
use crate::storage::{Load, LoadStore};

/// Lengths here are in elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Widening {
    /// The pixels in a run.
    pub pixels: u32,
    pub outputs: u32,
    /// The filter's height.
    pub lines: u32,
    /// One line of a filter, and of a widened filter.
    pub line_len: u32,
    pub wide_line_len: u32,
    /// Where the first pixel's line starts in the widened one, and how much later the next pixel's.
    pub lead: u32,
    pub shift: u32,
}

impl Widening {
    /// The widened weights: `[pixel][output][line][element]`.
    #[inline(always)]
    pub fn weights_len(&self) -> u32 {
        self.pixels * self.outputs * self.lines * self.wide_line_len
    }
}

/// Writes the widened weights, and after them any bias once for each pixel. A thread for each
/// element of `widened`.
#[kernel(instances(<f32>, <bf16>, <f16>))]
pub fn widen_weights<T: Element>(
    w: Input<T>,
    bias: Input<T>,
    widening: Widening,
    widened: Output<T>,
) {
    let Widening { outputs, lines, line_len, wide_line_len, lead, shift, .. } = widening;
    let index = thread::index_1d();
    let value = if index < widening.weights_len() {
        let (wide_line, element) = (index / wide_line_len, index % wide_line_len);
        let (pixel, line) = (wide_line / (outputs * lines), wide_line % (outputs * lines));
        let tap = element.wrapping_sub(lead + pixel * shift);
        weight_or_gap((tap < line_len).then(|| w.load(line * line_len + tap)))
    } else if (index as usize) < widened.len() {
        bias.load((index - widening.weights_len()) % outputs)
    } else {
        return;
    };
    // SAFETY: each thread has its own element.
    unsafe { widened.store_vector(index, [value]) };
}

/// A weight's gradient is the sum of its copies'. A thread for each weight.
#[kernel(instances(<f32>, <bf16>, <f16>))]
pub fn narrow_weight_gradient<T: Element<Accumulator = f32>>(
    widened: Input<f32>,
    widening: Widening,
    epilogue: Epilogue<T>,
) {
    let Widening { pixels, outputs, lines, line_len, wide_line_len, lead, shift } = widening;
    let index = thread::index_1d();
    if (index as usize) < epilogue.out.len() {
        let first = index / line_len * wide_line_len + lead + index % line_len;
        let copy = |pixel| widened.get(first + pixel * (outputs * lines * wide_line_len + shift));
        let copies = [0, 1, 2, 3].map(|pixel| if pixel < pixels { copy(pixel) } else { 0.0 });
        // SAFETY: each thread has its own element.
        unsafe {
            epilogue.store([Some(index)], 0, [[(copies[0] + copies[1]) + (copies[2] + copies[3])]])
        };
    }
}
