//! How an operand reaches the stages of a Hopper pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::pad_rows;
use warpsmith_kernels::gemm::sm90::{self as kernels, CopyMode, DEPTH};
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Cut, Grid, TensorMapLayout};

use super::Operand;
use crate::Result;
use crate::ops::Gpu;
use crate::ops::scratch::Scratch;

/// What a small launch costs. An unaligned gather takes a cycle for each element.
const LAUNCH_CYCLES: usize = 4000;

/// The most elements that padding may add to an operand, which bounds the scratch memory.
const MAX_PADDING: usize = 1 << 20;

/// TMA takes tap offsets up to this.
const MAX_TAP_OFFSET: u32 = 255;

#[derive(Clone, Copy)]
pub struct OperandLayout<'a> {
    pub operand: Operand<'a, f32>,
    mode: CopyMode,
    /// Whether an aligned copy is made first.
    pads: bool,
}

impl<'a> OperandLayout<'a> {
    /// TMA takes what it can. Of the rest, an ordinary matrix is padded if gathering its
    /// elements one by one, `reads` times over, would take longer than another launch. The
    /// kernel's steps are `depth` elements long.
    pub fn new(gpu: &Gpu, operand: Operand<'a, f32>, reads: usize, depth: u32) -> Self {
        let Im2col { rows, columns, x, y, channels, is_plain, groups, .. } = operand.view;
        // Past the end of k a box must find zeros, and not the next group.
        let [channel_step, row_step] = group_step(&operand.view);
        let along_k = if operand.transposed { row_step } else { channel_step };
        let keeps_to_group = along_k.is_multiple_of(depth) && channel_step.is_multiple_of(4);
        let (rows, columns) = (rows as usize, columns as usize);
        let reachable =
            |axis_of: Im2colAxis| (axis_of.taps.get() - 1) * axis_of.dilation <= MAX_TAP_OFFSET;
        let gathered =
            reads.saturating_mul(rows.next_multiple_of(32) * columns.next_multiple_of(32));
        let is_worth_padding = groups == 1
            && gathered / gpu.multiprocessors() > LAUNCH_CYCLES
            && rows * (columns.next_multiple_of(4) - columns) <= MAX_PADDING;
        let (mode, pads) = match operand.data.suits_tensor_map(&layout(&operand.view, 32)) {
            true if is_plain && keeps_to_group => (CopyMode::TmaTiled, false),
            // A box must not straddle two taps.
            true if !is_plain
                && channels.get().is_multiple_of(DEPTH)
                && reachable(x)
                && reachable(y) =>
            {
                (CopyMode::TmaIm2col, false)
            }
            _ if is_plain && is_worth_padding => (CopyMode::TmaTiled, true),
            _ => (CopyMode::Gather, false),
        };
        Self { operand, mode, pads }
    }

    /// Whether its elements must be gathered one by one.
    pub fn is_unaligned(&self) -> bool {
        self.mode == CopyMode::Gather && !self.operand.matrix().is_vec4
    }

    /// The producers' cycles for one step of `rows` rows.
    pub fn load_cycles(&self, rows: usize) -> usize {
        match self.mode {
            CopyMode::TmaTiled | CopyMode::TmaIm2col => rows,
            CopyMode::Gather if self.is_unaligned() => 32 * rows,
            CopyMode::Gather => 5 * rows,
        }
    }

    /// Gives `work` the operand as a kernel with tiles of `tile_rows` rows takes it.
    pub fn with_parameters(
        self,
        gpu: &Gpu,
        scratch: &Scratch,
        (tile_rows, round_to_tf32): (u32, bool),
        work: impl FnOnce(TensorMap, kernels::StagedOperand) -> Result<()>,
    ) -> Result<()> {
        let Self { operand, mode, pads } = self;
        let describe = |operand: Operand<f32>| {
            let (matrix, [group_channels, group_rows]) =
                (operand.matrix(), group_step(&operand.view));
            let described = kernels::StagedOperand { matrix, mode, group_channels, group_rows };
            if mode == CopyMode::Gather {
                return work(TensorMap::UNUSED, described);
            }
            let layout = layout(&operand.view, described.box_rows(tile_rows));
            work(operand.data.tensor_map(&TensorMapLayout { round_to_tf32, ..layout })?, described)
        };
        if pads { with_padded_rows(gpu, scratch, operand, describe) } else { describe(operand) }
    }
}

/// Gives `work` a copy of an ordinary matrix whose rows are whole vec4s, filled up with zeros.
pub fn with_padded_rows(
    gpu: &Gpu,
    scratch: &Scratch,
    operand: Operand<f32>,
    work: impl FnOnce(Operand<f32>) -> Result<()>,
) -> Result<()> {
    let (rows, columns) = (operand.view.rows as usize, operand.view.columns as usize);
    let pitch = columns.next_multiple_of(4);
    scratch.with_scratch(&gpu.stream, rows * pitch, |mut padded| {
        let arguments = (operand.matrix(), Divisor::new(pitch / 4), padded.reborrow());
        // SAFETY: the view lies within its array, and `padded` has as many rows.
        unsafe {
            gpu.stream.launch(pad_rows::KERNEL, Grid::covering(rows * pitch / 4), arguments)
        }?;
        let view = Im2col::plain(rows, columns, pitch);
        work(Operand { data: padded.as_slice(), view, ..operand })
    })
}

/// The channels and the rows from one group to the next. Activations have their groups side by side,
/// and weights one below another.
fn group_step(view: &Im2col) -> [u32; 2] {
    [view.group_stride % view.pitch, view.group_stride / view.pitch]
}

/// One tensor map covers all groups.
fn layout(view: &Im2col, box_rows: u32) -> TensorMapLayout {
    let Im2col { x, y, pitch, groups, .. } = *view;
    let [more_channels, more_rows] = group_step(view).map(|step| (groups - 1) * step);
    let (channels, rows) = (view.channels.get() + more_channels, view.rows + more_rows);
    let (sizes, cut) = if view.is_plain {
        ([channels, rows, 1, 1], Cut::Rectangle { width: box_rows, height: 1 })
    } else {
        let last = |axis_of: Im2colAxis| {
            axis_of.start(axis_of.positions.get() - 1) - (axis_of.size as i32 - 1)
        };
        let cut = Cut::Windows {
            pixels: box_rows,
            lower: [x.origin, y.origin],
            upper: [x, y].map(last),
            stride: [x.stride, y.stride],
        };
        ([channels, x.size, y.size, rows / x.positions.get() / y.positions.get()], cut)
    };
    TensorMapLayout { sizes, pitch, cut, swizzled: true, round_to_tf32: false }
}
