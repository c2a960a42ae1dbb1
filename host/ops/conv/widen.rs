//! Large layers with few input channels, as aligned GEMMs over runs of pixels.

use warpsmith_device::Output;
use warpsmith_kernels::conv::widen::{Widening, narrow_weight_gradient, widen_weights};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::gather::{self, GatherKernel, Rearrangement};
use super::im2col::axis_of;
use crate::Result;
use crate::geometry::Conv;
use crate::ops::epilogue::{parameter, store};
use crate::ops::gemm::{MainLoop, Operand, multiply};
use crate::ops::{Epilogue, Gpu};
use crate::real::{Stored, Wide};

/// With fewer output pixels for each multiprocessor, the extra launch costs more than it saves.
const LEAST_PIXELS: usize = 256;

/// Wider windows hardly gain, and their weights would not be small.
const MAX_FILTER_LEN: usize = 512;
const MAX_OUTPUTS: usize = 1024;

pub struct Widened {
    widening: Widening,
    /// The input as lines of vectors: a row for each run.
    input: Im2col,
    /// The output: a row for each run.
    output: Im2col,
    weights: Im2col,
}

impl Widened {
    /// `None` unless the layer is unaligned, and its lines are whole vectors and whole runs.
    pub fn new<T: Stored>(gpu: &Gpu, main_loop: MainLoop, conv: &Conv) -> Option<Self> {
        // Unaligned 16-bit floats have no quick loader, so there even a small layer gains.
        let is_large = T::IS_HALF || conv.output_pixels() >= LEAST_PIXELS * gpu.multiprocessors();
        let mut lens = [T::LANES, 4].into_iter().filter(|_| main_loop.wants_vec4s() && is_large);
        lens.find_map(|len| Self::in_vectors_of(len, conv))
    }

    fn in_vectors_of(len: usize, conv: &Conv) -> Option<Self> {
        let Conv { batch, inputs, outputs, groups, height, width } = *conv;
        let shift = width.stride * inputs;
        let pixels = [1, 2, 4].into_iter().find(|pixels| (pixels * shift).is_multiple_of(len))?;
        let suits = (groups, width.dilation) == (1, 1)
            && !conv.is_pointwise()
            && !inputs.is_multiple_of(4)
            && (width.size * inputs).is_multiple_of(len)
            && width.outputs().is_multiple_of(pixels)
            && [shift, width.before * inputs, conv.weight_len() / outputs]
                .iter()
                .all(|&len| len <= MAX_FILTER_LEN)
            && outputs <= MAX_OUTPUTS;
        let padding_vectors = (width.before * inputs).div_ceil(len);
        let (lead, line_len) = (len * padding_vectors - width.before * inputs, width.taps * inputs);
        let vectors = (lead + (pixels - 1) * shift + line_len).div_ceil(len);
        let (rows, depth) = (pixels * outputs, height.taps.saturating_mul(len * vectors));
        if !suits || depth > 4 * MAX_FILTER_LEN {
            return None;
        }
        let x = Im2colAxis {
            size: (width.size * inputs / len) as u32,
            positions: Divisor::new(width.outputs() / pixels),
            taps: Divisor::new(vectors),
            stride: (pixels * shift / len) as u32,
            dilation: 1,
            origin: -(padding_vectors as i32),
        };
        let [pixels, outputs, lines, line_len, wide_line_len, lead, shift] =
            [pixels, outputs, height.taps, line_len, len * vectors, lead, shift]
                .map(|len| len as u32);
        Some(Self {
            widening: Widening { pixels, outputs, lines, line_len, wide_line_len, lead, shift },
            input: Im2col::new(batch, x, axis_of(&height), len, len),
            output: Im2col::plain(conv.output_len() / rows, rows, rows),
            weights: Im2col::plain(rows, depth, depth),
        })
    }

    pub fn forward<T: Stored>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [x, w]: [Slice<T>; 2],
        epilogue: Epilogue<T>,
        (y, moments): (SliceMut<T>, Output<Wide<T>>),
    ) -> Result<()> {
        let weights_len = self.widening.weights_len() as usize;
        let len = weights_len + epilogue.bias.map_or(0, |_| self.weights.rows as usize);
        gpu.rearranged_weights.with_scratch::<T>(&gpu.stream, len, |mut widened| {
            let arguments = (w, epilogue.bias, self.widening, widened.reborrow());
            let kernel = widen_weights::kernel().expect("no main loop wants a widened `f64`");
            // SAFETY: `w` and the bias are the layer's, and `widened` has room for both.
            unsafe { gpu.stream.launch(kernel, Grid::covering(len), arguments) }?;
            let widened = widened.as_slice();
            let epilogue = Epilogue {
                bias: epilogue.bias.map(|_| widened.part(weights_len..len)),
                ..epilogue
            };
            let result = Store { moments, ..store(parameter(epilogue, y), self.output) };
            multiply(
                gpu,
                main_loop,
                Operand::new(x, self.input),
                Operand::new(widened, self.weights).with_gaps(),
                result,
            )
        })
    }

    pub fn weight_gradient<T: Stored>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [x, dy]: [Slice<T>; 2],
        epilogue: kernels::Epilogue<T>,
    ) -> Result<()> {
        let len = self.widening.weights_len() as usize;
        gather::weight_gradient(gpu, (self.widening, len), epilogue, |into_sums| {
            let (x, dy) = (Operand::new(x, self.input), Operand::new(dy, self.output));
            multiply(
                gpu,
                main_loop,
                dy.transposed(),
                x.transposed(),
                store(into_sums, self.weights),
            )
        })
    }
}

impl Rearrangement for Widening {
    const WEIGHTS_PER_THREAD: usize = 1;

    fn kernel<T: Stored>() -> Option<GatherKernel<Self, T>> {
        narrow_weight_gradient::kernel()
    }
}
