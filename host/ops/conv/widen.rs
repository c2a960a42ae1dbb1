//! Large layers with few input channels, as aligned GEMMs over runs of pixels.

use warpsmith_kernels::conv::widen::{Widening, narrow_weight_gradient, widen_weights};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::im2col::axis_of;
use crate::geometry::Conv;
use crate::ops::epilogue::{parameter, store};
use crate::ops::gemm::{MainLoop, Operand, multiply};
use crate::ops::{Epilogue, Gpu};
use crate::{Real, Result};

/// With fewer output pixels for each multiprocessor, the extra launch costs more than it saves.
const LEAST_PIXELS: usize = 256;

/// Wider windows hardly gain, and their weights would not be small.
const MAX_FILTER_LEN: usize = 512;
const MAX_OUTPUTS: usize = 1024;

pub struct Widened {
    widening: Widening,
    /// The input as lines of vec4s: a row for each run.
    input: Im2col,
    /// The output: a row for each run.
    output: Im2col,
    weights: Im2col,
}

impl Widened {
    /// `None` unless the layer is unaligned, and its lines are whole vec4s and whole runs.
    pub fn new(gpu: &Gpu, main_loop: MainLoop, conv: &Conv) -> Option<Self> {
        let Conv { batch, inputs, outputs, groups, height, width } = *conv;
        let shift = width.stride * inputs;
        let pixels = [1, 2, 4].into_iter().find(|pixels| (pixels * shift).is_multiple_of(4))?;
        let suits = main_loop.wants_vec4s()
            && (groups, width.dilation) == (1, 1)
            && !conv.is_pointwise()
            && !inputs.is_multiple_of(4)
            && (width.size * inputs).is_multiple_of(4)
            && width.outputs().is_multiple_of(pixels)
            && [shift, width.before * inputs, conv.weight_len() / outputs]
                .iter()
                .all(|&len| len <= MAX_FILTER_LEN)
            && outputs <= MAX_OUTPUTS
            && conv.output_pixels() >= LEAST_PIXELS * gpu.multiprocessors();
        let padding_vec4s = (width.before * inputs).div_ceil(4);
        let (lead, line_len) = (4 * padding_vec4s - width.before * inputs, width.taps * inputs);
        let vec4s = (lead + (pixels - 1) * shift + line_len).div_ceil(4);
        let (rows, depth) = (pixels * outputs, height.taps.saturating_mul(4 * vec4s));
        if !suits || depth > 4 * MAX_FILTER_LEN {
            return None;
        }
        let x = Im2colAxis {
            size: (width.size * inputs / 4) as u32,
            positions: Divisor::new(width.outputs() / pixels),
            taps: Divisor::new(vec4s),
            stride: (pixels * shift / 4) as u32,
            dilation: 1,
            origin: -(padding_vec4s as i32),
        };
        let [pixels, outputs, lines, line_len, wide_line_len, lead, shift] =
            [pixels, outputs, height.taps, line_len, 4 * vec4s, lead, shift].map(|len| len as u32);
        Some(Self {
            widening: Widening { pixels, outputs, lines, line_len, wide_line_len, lead, shift },
            input: Im2col::new(batch, x, axis_of(&height), 4, 4),
            output: Im2col::plain(conv.output_len() / rows, rows, rows),
            weights: Im2col::plain(rows, depth, depth),
        })
    }

    pub fn forward<T: Real>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [x, w]: [Slice<T>; 2],
        epilogue: Epilogue<T>,
        y: SliceMut<T>,
    ) -> Result<()> {
        let weights_len = self.widening.weights_len() as usize;
        let len = weights_len + epilogue.bias.map_or(0, |_| self.weights.rows as usize);
        gpu.rearranged_weights.with_scratch::<T>(&gpu.stream, len, |mut widened| {
            let arguments = (
                w.cast::<f32>(),
                epilogue.bias.map(Slice::cast::<f32>),
                self.widening,
                widened.reborrow().cast::<f32>(),
            );
            // SAFETY: `w` and the bias are the layer's, and `widened` has room for both.
            unsafe { gpu.stream.launch(widen_weights::KERNEL, Grid::covering(len), arguments) }?;
            let widened = widened.as_slice();
            let epilogue = Epilogue {
                bias: epilogue.bias.map(|_| widened.part(weights_len..len)),
                ..epilogue
            };
            let result = store(parameter(epilogue, y), self.output);
            multiply(
                gpu,
                main_loop,
                Operand::new(x, self.input),
                Operand::new(widened, self.weights).with_gaps(),
                result,
            )
        })
    }

    pub fn weight_gradient<T: Real>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [x, dy]: [Slice<T>; 2],
        epilogue: Epilogue<T>,
        dw: SliceMut<T>,
    ) -> Result<()> {
        let grid = Grid::covering(dw.len());
        let epilogue: kernels::Epilogue<f32> = parameter(epilogue, dw).cast();
        gpu.rearranged_weights.with_scratch::<T>(
            &gpu.stream,
            self.widening.weights_len() as usize,
            |mut widened| {
                let result = store(parameter(Epilogue::plain(), widened.reborrow()), self.weights);
                let (x, dy) = (Operand::new(x, self.input), Operand::new(dy, self.output));
                multiply(gpu, main_loop, dy.transposed(), x.transposed(), result)?;
                let arguments = (widened.as_slice().cast::<f32>(), self.widening, epilogue);
                // SAFETY: the GEMM has filled `widened`, and `dw` is as long as the layer's weights.
                Ok(unsafe { gpu.stream.launch(narrow_weight_gradient::KERNEL, grid, arguments) }?)
            },
        )
    }
}
