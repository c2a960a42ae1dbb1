//! An input gradient as a forward convolution of the output gradient.

use warpsmith_kernels::conv::reverse::{Forward, Reversal, TILE, reverse_weights};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue::Epilogue;
use warpsmith_kernels::gemm::sm90::{DEPTH, step_depth};
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Grid, Slice};

use super::im2col::{runs, side_by_side, stacked};
use crate::Result;
use crate::geometry::{Axis, Conv, MAX_ELEMENTS};
use crate::ops::Gpu;
use crate::ops::epilogue::store;
use crate::ops::gemm::{MainLoop, Operand, for_groups, multiply};
use crate::real::Stored;

/// The new weights may be this many bytes larger than the old.
const SPARE_BYTES: usize = 16 << 20;

/// The most gradients that the window moves at a time: TMA's largest stride.
const MAX_STEP: usize = 8;

/// One axis of the reversed convolution, which makes `block` input pixels at each position.
#[derive(Clone, Copy)]
struct ReversedAxis {
    forward: Axis,
    block: usize,
    /// The gradients from one block to the next.
    step: usize,
    /// The first gradient that reaches the first block; negative if it lies before the image.
    first: isize,
    taps: usize,
    dilation: usize,
}

impl ReversedAxis {
    /// For a filter that moves `step` gradients at a time.
    fn new(forward: Axis, step: usize) -> Self {
        let (block, stride) = ((step * forward.stride).min(forward.size), forward.stride as isize);
        let first = -((forward.span() - 1) as isize - forward.before as isize).div_euclid(stride);
        let last = ((block - 1 + forward.before) as isize / stride).max(first);
        let dilation = if step * forward.stride == 1 { forward.dilation } else { 1 };
        Self { forward, block, step, first, taps: (last - first) as usize / dilation + 1, dilation }
    }

    fn gradients(&self) -> Im2colAxis {
        Im2colAxis {
            size: self.forward.outputs() as u32,
            positions: Divisor::new(self.forward.size.div_ceil(self.block)),
            taps: Divisor::new(self.taps),
            stride: self.step as u32,
            dilation: self.dilation as u32,
            origin: self.first as i32,
        }
    }

    fn blocks(&self) -> Im2colAxis {
        runs(self.forward.size, self.block)
    }

    fn filter(&self) -> Forward {
        let Axis { taps, stride, dilation, before, .. } = self.forward;
        let lead = before as isize - self.first * stride as isize;
        Forward {
            taps: taps as u32,
            stride: stride as u32,
            dilation: Divisor::new(dilation),
            lead: lead as i32,
        }
    }
}

pub struct Reversed {
    conv: Conv,
    x: ReversedAxis,
    y: ReversedAxis,
}

impl Reversed {
    /// The cheapest reversal, unless even its weights would be mostly zeros and too large.
    ///
    /// With few input channels, larger blocks fill the width of a tile and read each gradient
    /// fewer times.
    pub fn new<T>(conv: &Conv, main_loop: MainLoop) -> Option<Self> {
        let limit = (conv.weight_len() + SPARE_BYTES / size_of::<T>()).min(MAX_ELEMENTS);
        let steps =
            (1..=MAX_STEP).flat_map(|down| (1..=MAX_STEP).map(move |across| (across, down)));
        let candidates = steps.map(|(across, down)| Self {
            conv: *conv,
            x: ReversedAxis::new(conv.width, across),
            y: ReversedAxis::new(conv.height, down),
        });
        let fitting = candidates.filter(|candidate| {
            candidate.rows().saturating_mul(candidate.depth()) <= limit / conv.groups
        });
        let is_gathered = !(conv.outputs / conv.groups).is_multiple_of(DEPTH as usize);
        let is_mma_sync = matches!(main_loop, MainLoop::Sm80 { .. });
        // Loading the gradients costs as much as multiplying by this many more columns.
        let loading = match (main_loop.is_one_product(), is_gathered) {
            _ if is_mma_sync => 28,
            (true, _) => 96,
            (_, true) => 64,
            (_, false) => 28,
        };
        let narrowest = if is_mma_sync { 64 } else { 32 };
        fitting.min_by_key(|candidate| {
            let (x, y) = (
                conv.width.size.div_ceil(candidate.x.block),
                conv.height.size.div_ceil(candidate.y.block),
            );
            let rows = candidate.rows();
            let tiles_wide = rows.next_multiple_of(rows.next_power_of_two().clamp(narrowest, 128));
            (x * y * candidate.depth()) as u128
                * (tiles_wide + loading * rows.div_ceil(128)) as u128
        })
    }

    /// The rows of the new weights: the elements of a block.
    fn rows(&self) -> usize {
        (self.x.block * self.y.block).saturating_mul(self.conv.inputs / self.conv.groups)
    }

    fn depth(&self) -> usize {
        (self.x.taps * self.y.taps).saturating_mul(self.conv.outputs / self.conv.groups)
    }

    /// The output gradient: a row for each block, with the gradients that reach it.
    fn gradients(&self) -> Im2col {
        let Conv { batch, outputs, groups, .. } = self.conv;
        let (x, y) = (self.x.gradients(), self.y.gradients());
        side_by_side(Im2col::new(batch, x, y, outputs / groups, outputs), groups)
    }

    /// The input gradient: a row for each block.
    fn blocks(&self) -> Im2col {
        let Conv { batch, inputs, groups, .. } = self.conv;
        let view = match self.x.block * self.y.block {
            1 => Im2col::plain(self.conv.input_len() / inputs, inputs / groups, inputs),
            _ => Im2col::new(batch, self.x.blocks(), self.y.blocks(), inputs / groups, inputs),
        };
        side_by_side(view, groups)
    }

    /// Output channels for which `w` has no filter add nothing.
    pub fn multiply<T: Stored>(
        &self,
        gpu: &Gpu,
        main_loop: MainLoop,
        [dy, w]: [Slice<T>; 2],
        epilogue: Epilogue<T>,
    ) -> Result<()> {
        let (rows, depth, groups) = (self.rows(), self.depth(), self.conv.groups);
        let column_tiles = depth.div_ceil(TILE as usize);
        let reversal = Reversal {
            gradients: self.gradients(),
            blocks: self.blocks(),
            x: self.x.filter(),
            y: self.y.filter(),
            column_tiles: Divisor::new(column_tiles),
        };
        let grid = for_groups(Grid::new(rows.div_ceil(TILE as usize) * column_tiles, 256), groups);
        gpu.rearranged_weights.with_scratch::<T>(
            &gpu.stream,
            groups * rows * depth,
            |mut reversed| {
                // SAFETY: reads stop at the end of `w`, and `reversed` has each group's matrix.
                unsafe {
                    gpu.stream.launch(
                        reverse_weights::kernel(),
                        grid,
                        (w, reversal, reversed.reborrow()),
                    )
                }?;
                let dy = Operand::new(dy, self.gradients()).with_gaps();
                let w = Operand::new(reversed.as_slice(), stacked(rows, depth, groups)).with_gaps();
                multiply(gpu, main_loop, dy, w, store(epilogue, self.blocks()))
            },
        )
    }
}

/// Whether the main loop can read aligned weights [as they are](Operand::flipped), and the input channels fill most
/// of its tiles.
pub fn can_stay_in_place<T: Stored>(main_loop: MainLoop, conv: &Conv) -> bool {
    let [inputs, outputs] = [conv.inputs, conv.outputs].map(|channels| channels / conv.groups);
    main_loop.is_half_wgmma::<T>()
        && [conv.height.stride, conv.width.stride] == [1, 1]
        && outputs.is_multiple_of(step_depth::<T>() as usize)
        && inputs.is_multiple_of(T::LANES)
        && inputs > 32
}

/// For weights that [can stay](can_stay_in_place).
pub fn in_place<T: Stored>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    (dy, w): (Slice<T>, Operand<T>),
    epilogue: Epilogue<T>,
) -> Result<()> {
    let [x, y] = [conv.width, conv.height].map(|axis| ReversedAxis::new(axis, 1));
    let (reversed, w) = (Reversed { conv: *conv, x, y }, w.flipped(x.taps * y.taps));
    let dy = Operand::new(dy, reversed.gradients()).with_gaps();
    multiply(gpu, main_loop, dy, w, store(epilogue, reversed.blocks()))
}
