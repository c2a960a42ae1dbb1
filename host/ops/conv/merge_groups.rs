//! Layers with narrow groups, as GEMMs over several groups at a time.

use warpsmith_kernels::conv::merge_groups::{Merging, diagonal_blocks, merge_weights};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::sm90::step_depth;
use warpsmith_runtime::{Grid, Slice};

use super::gather::{self, GatherKernel, MOST_WEIGHTS, Rearrangement};
use super::{im2col, reverse};
use crate::Result;
use crate::geometry::Conv;
use crate::ops::Gpu;
use crate::ops::epilogue::store;
use crate::ops::gemm::{MAX_GROUPS, MainLoop, Operand, multiply};
use crate::real::Stored;

/// With fewer products for each multiprocessor, the extra launch costs more than it saves.
const LEAST_PRODUCTS: usize = 1 << 19;

pub struct Merged {
    conv: Conv,
    merging: Merging,
}

impl Merged {
    /// `None` unless the layer is large, and whole groups fill the rows of TMA's boxes. Only `wgmma` in 16 bits is
    /// quick enough.
    pub fn new<T: Stored>(gpu: &Gpu, main_loop: MainLoop, conv: &Conv) -> Option<Self> {
        let (narrow, wide) = (conv.inputs / conv.groups, step_depth::<T>() as usize);
        let suits = main_loop.is_half_wgmma::<T>()
            && conv.inputs == conv.outputs
            && conv.inputs.is_multiple_of(wide)
            && (4..wide).contains(&narrow)
            && wide.is_multiple_of(narrow)
            && conv.groups <= MAX_GROUPS
            && conv.weight_len() / narrow <= MOST_WEIGHTS / wide
            && conv.output_pixels().saturating_mul(conv.weight_len())
                >= LEAST_PRODUCTS * gpu.multiprocessors();
        suits.then(|| {
            let [taps, narrow] = [conv.height.taps * conv.width.taps, narrow].map(Divisor::new);
            let merging = Merging { taps, narrow, wide: Divisor::new(wide) };
            Self { conv: Conv { groups: conv.inputs / wide, ..*conv }, merging }
        })
    }

    /// `None` where a direct kernel is quicker: those take groups of up to 16 channels in one step, though under a
    /// stride they cannot slide, and then lose on groups of 8.
    pub fn convolve<T: Stored>(
        &self,
        gpu: &Gpu,
        (main_loop, is_input_gradient): (MainLoop, bool),
        [x, w]: [Slice<T>; 2],
        epilogue: kernels::Epilogue<T>,
    ) -> Option<Result<()>> {
        let (conv, len) = (&self.conv, self.conv.weight_len());
        let is_quicker = match self.merging.narrow.get() {
            8 => !is_input_gradient && conv.width.stride > 1,
            narrow => narrow > 16,
        };
        let can_read = !is_input_gradient || reverse::can_stay_in_place::<T>(main_loop, conv);
        (is_quicker && w.is_aligned() && can_read).then_some(())?;
        Some(gpu.rearranged_weights.with_scratch::<T>(&gpu.stream, len, |mut merged| {
            let (kernel, grid) = (
                merge_weights::kernel().expect("only 16-bit floats are merged"),
                Grid::covering(len / 4),
            );
            // SAFETY: `w` is the layer's, and `merged` the merged layer's.
            unsafe { gpu.stream.launch(kernel, grid, (w, self.merging, merged.reborrow())) }?;
            let w = Operand::new(merged.as_slice(), im2col::weights(conv)).with_gaps();
            if is_input_gradient {
                return reverse::in_place(gpu, main_loop, conv, (x, w), epilogue);
            }
            let x = Operand::new(x, im2col::input(conv));
            multiply(gpu, main_loop, x, w, store(epilogue, im2col::output(conv)))
        }))
    }

    pub fn weight_gradient<T: Stored>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [x, dy]: [Slice<T>; 2],
        epilogue: kernels::Epilogue<T>,
    ) -> Result<()> {
        let conv = &self.conv;
        gather::weight_gradient(gpu, (self.merging, conv.weight_len()), epilogue, |into_sums| {
            let (x, dy) =
                (Operand::new(x, im2col::input(conv)), Operand::new(dy, im2col::output(conv)));
            let wide = self.merging.wide.get() as usize;
            let view = im2col::stacked(conv.weight_len() / conv.outputs, wide, conv.groups);
            multiply(gpu, main_loop, x.transposed(), dy.transposed(), store(into_sums, view))
        })
    }
}

impl Rearrangement for Merging {
    const WEIGHTS_PER_THREAD: usize = 4;

    fn kernel<T: Stored>() -> Option<GatherKernel<Self, T>> {
        diagonal_blocks::kernel()
    }
}
