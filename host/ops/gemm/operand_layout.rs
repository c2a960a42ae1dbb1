//! How an operand reaches the stages of a Hopper pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::sm90::{self as kernels, CopyMode, Flipped, step_depth};
use warpsmith_kernels::im2col::{Im2col, Im2colAxis};
use warpsmith_runtime::{Cut, TensorMapLayout};

use super::Operand;
use super::padding::{is_worth_padding, with_padded_rows};
use crate::Result;
use crate::ops::Gpu;
use crate::ops::scratch::Scratch;
use crate::real::Stored;

/// TMA takes tap offsets up to this.
const MAX_TAP_OFFSET: u32 = 255;

#[derive(Clone, Copy)]
pub struct OperandLayout<'a, T> {
    pub operand: Operand<'a, T>,
    mode: CopyMode,
    /// Whether an aligned copy is made first.
    pads: bool,
}

impl<'a, T: Stored> OperandLayout<'a, T> {
    /// TMA takes what it can, or what is [worth padding](is_worth_padding). The kernel's steps are `depth`
    /// elements long.
    pub fn new(gpu: &Gpu, operand: Operand<'a, T>, reads: usize, depth: u32) -> Self {
        let Im2col { x, y, channels, is_plain, .. } = operand.view;
        // Past the end of k a box must find zeros, and not the next group.
        let [channel_step, row_step] = group_step(&operand.view);
        let along_k = if operand.transposed { row_step } else { channel_step };
        let keeps_to_group =
            along_k.is_multiple_of(depth) && channel_step.is_multiple_of(T::LANES as u32);
        let reachable =
            |axis_of: Im2colAxis| (axis_of.taps.get() - 1) * axis_of.dilation <= MAX_TAP_OFFSET;
        let suits_tma = operand.data.is_aligned()
            && operand.view.pitch.is_multiple_of(T::LANES as u32)
            && operand.data.cast().suits_tensor_map(&layout::<T>(&operand.view, 32));
        let (mode, pads) = match suits_tma {
            true if is_plain && keeps_to_group => (CopyMode::TmaTiled, false),
            // A box must not straddle two taps.
            true if !is_plain
                && channels.get().is_multiple_of(step_depth::<T>())
                && reachable(x)
                && reachable(y) =>
            {
                (CopyMode::TmaIm2col, false)
            }
            _ if is_worth_padding(gpu, &operand, reads) => (CopyMode::TmaTiled, true),
            _ => (CopyMode::Gather, false),
        };
        Self { operand, mode, pads }
    }

    /// For an A of 16-bit floats, in rows so short that TMA would spend its time on filling them up with zeros.
    pub fn gathered_if_short(self) -> Self {
        let (depth, Operand { transposed, view, .. }) = (self.operand.size().1, self.operand);
        let is_short =
            !transposed && view.is_plain && !self.pads && depth < step_depth::<T>() as usize;
        if is_short && T::IS_HALF { Self { mode: CopyMode::Gather, ..self } } else { self }
    }

    pub fn is_gathered(&self) -> bool {
        self.mode == CopyMode::Gather
    }

    /// Whether its elements must be gathered one by one.
    pub fn is_unaligned(&self) -> bool {
        self.mode == CopyMode::Gather && !self.operand.matrix().is_vec4
    }

    /// The producers' cycles for one step of `rows` rows.
    pub fn load_cycles(&self, rows: usize) -> usize {
        match self.mode {
            CopyMode::TmaTiled | CopyMode::TmaIm2col => rows,
            CopyMode::Gather if self.is_unaligned() => step_depth::<T>() as usize * rows,
            CopyMode::Gather => 5 * rows,
        }
    }

    /// Gives `work` the operand as a kernel with tiles of `tile_rows` rows takes it.
    pub fn with_parameters(
        self,
        gpu: &Gpu,
        scratch: &Scratch,
        (tile_rows, round_to_tf32): (u32, bool),
        work: impl FnOnce(TensorMap, kernels::StagedOperand<T>) -> Result<()>,
    ) -> Result<()> {
        let Self { operand, mode, pads } = self;
        let describe = |operand: Operand<T>| {
            let (matrix, [group_channels, group_rows]) =
                (operand.matrix(), group_step(&operand.view));
            let flipped = Flipped {
                tap_columns: operand.flipped_taps.map_or(0, |_| operand.size().0 as u32),
                rows: Divisor::new(operand.view.rows as usize),
            };
            let described =
                kernels::StagedOperand { matrix, mode, group_channels, group_rows, flipped };
            if mode == CopyMode::Gather {
                return work(TensorMap::UNUSED, described);
            }
            let layout = layout::<T>(&operand.view, described.box_rows(tile_rows));
            work(
                operand.data.cast().tensor_map(&TensorMapLayout { round_to_tf32, ..layout })?,
                described,
            )
        };
        if pads { with_padded_rows(gpu, scratch, operand, describe) } else { describe(operand) }
    }
}

/// The channels and the rows from one group to the next. Activations have their groups side by side,
/// and weights one below another.
fn group_step(view: &Im2col) -> [u32; 2] {
    [view.group_stride % view.pitch, view.group_stride / view.pitch]
}

/// One tensor map covers all groups. It counts in words, so TMA never sees the type. An odd number of 16-bit
/// channels suits it only in a padded copy, where a zero fills the last word.
fn layout<T>(view: &Im2col, box_rows: u32) -> TensorMapLayout {
    let Im2col { x, y, pitch, groups, .. } = *view;
    let [more_channels, more_rows] = group_step(view).map(|step| (groups - 1) * step);
    let (channels, rows) = (view.channels.get() + more_channels, view.rows + more_rows);
    let [channels, pitch] = [channels, pitch].map(|len| len.div_ceil(4 / size_of::<T>() as u32));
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
