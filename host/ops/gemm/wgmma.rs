//! Plans and launches the `wgmma` pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::{
    DEPTH, MmaKind, TALL, Variant, direct_gemms, gemms, short_gemms, step_depth,
};

use super::Operand;
use super::operand_layout::OperandLayout;
use super::plan::{Cost, GemmPlan, Tiling, persistent_grid, splits_against_drift};
use super::result_layout::{RowOrder, with_map};
use crate::Result;
use crate::ops::{Gpu, sums};
use crate::real::Stored;

/// The bytes that a multiprocessor gets from L2 in a cycle.
const FETCH_RATE: usize = 48;

/// As [`FETCH_RATE`], where nothing but TMA and `wgmma` uses shared memory.
const HALF_FETCH_RATE: usize = 61;

/// What planning needs to know of A.
#[derive(Clone, Copy)]
pub struct Left {
    pub rows: usize,
    /// With those that its work tiles have to spare.
    pub padded_rows: usize,
    pub order: RowOrder,
    /// The cycles that its loader needs for a step of [`TALL`] rows, and those that it adds to the consumers'.
    pub load_cycles: usize,
    pub fragment_cycles: usize,
}

/// The GEMM of two matrices.
pub fn multiply<T: Stored>(
    gpu: &Gpu,
    mma: MmaKind,
    [a, b]: [Operand<T>; 2],
    result: Store<T>,
) -> Result<()> {
    // In `f32`, reading A straight from memory is quick enough if it happens only once.
    let reads = b.size().0.div_ceil(128) - usize::from(!T::IS_HALF);
    let (rows, a) =
        (a.size().0, OperandLayout::new(gpu, a, reads, step_depth::<T>()).gathered_if_short());
    let is_direct = a.is_unaligned() && !T::IS_HALF;
    let is_scattered = a.operand.transposed && !T::IS_HALF && !is_direct;
    let left = Left {
        rows,
        padded_rows: rows,
        order: if is_scattered { RowOrder::Scattered } else { RowOrder::Consecutive },
        load_cycles: if is_direct { 0 } else { a.load_cycles(TALL as usize) },
        fragment_cycles: if is_direct { 500 } else { 0 },
    };
    let b = layout_of_b(gpu, left, b);
    // Without a converter, only TMA can round to TF32, and only whole squares of 16-bit floats can be transposed.
    let is_ready = |operand: &OperandLayout<T>, rows| match T::IS_HALF {
        true => !operand.operand.transposed || rows >= step_depth::<T>(),
        false => !operand.operand.transposed && !operand.is_gathered(),
    };
    let plan = match is_direct {
        true => quickest(gpu, direct_gemms().filter(|variant| variant.mma == mma), left, &b),
        false => {
            let suitable = gemms().chain(short_gemms()).filter(|variant| {
                let are_ready = is_ready(&a, variant.rows) && is_ready(&b, variant.columns);
                variant.mma == mma && (variant.has_converter || are_ready)
            });
            quickest(gpu, suitable, left, &b)
        }
    };
    let rounds = !T::IS_HALF && !plan.kernel.has_converter;
    a.with_parameters(gpu, &gpu.padded_operands[0], (plan.kernel.rows, rounds), |map, a| {
        run(gpu, plan, (left, map, a), b, result)
    })
}

/// Runs the quickest of `variants`, which take their A as a map and a `P`. A is as deep as `b`.
pub fn launch<P: Copy + 'static, T: Stored>(
    gpu: &Gpu,
    variants: impl Iterator<Item = Variant<P, T>>,
    a: (Left, TensorMap, P),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let b = layout_of_b(gpu, a.0, b);
    run(gpu, quickest(gpu, variants, a.0, &b), a, b, result)
}

fn layout_of_b<'a, T: Stored>(gpu: &Gpu, a: Left, b: Operand<'a, T>) -> OperandLayout<'a, T> {
    OperandLayout::new(gpu, b, a.padded_rows.div_ceil(TALL as usize), step_depth::<T>())
}

fn run<P: Copy + 'static, T: Stored>(
    gpu: &Gpu,
    GemmPlan { kernel: variant, scheduler, .. }: GemmPlan<Variant<P, T>>,
    (left, a_map, a): (Left, TensorMap, P),
    b: OperandLayout<T>,
    result: Store<T>,
) -> Result<()> {
    let Variant { kernel, columns, mma, threads, blocks, layout, .. } = variant;
    let at_once = gpu.multiprocessors() * blocks as usize;
    let grid = persistent_grid(at_once, &scheduler, b.operand.groups(), threads)
        .with_shared_bytes(layout.shared_bytes());
    let rounds = !T::IS_HALF && mma == MmaKind::Plain;
    b.with_parameters(gpu, &gpu.padded_operands[1], (columns, rounds), |b_map, b| {
        sums::with_split_k(gpu, &scheduler, result, |store| {
            // SAFETY: the grid is the variant's, and every access goes through an im2col view or a
            // tensor map that lies within its array.
            unsafe {
                let (c_map, store) = with_map(gpu, (&scheduler, columns), left.order, store)?;
                Ok(gpu.stream.launch(
                    kernel,
                    grid,
                    (a_map, b_map, c_map, a, b, scheduler, store),
                )?)
            }
        })
    })
}

fn quickest<P: Copy, T: Stored>(
    gpu: &Gpu,
    variants: impl Iterator<Item = Variant<P, T>>,
    a: Left,
    b: &OperandLayout<T>,
) -> GemmPlan<Variant<P, T>> {
    GemmPlan::quickest(variants.map(|variant| plan(gpu, variant, a, b)))
}

fn plan<P: Copy, T: Stored>(
    gpu: &Gpu,
    variant: Variant<P, T>,
    a: Left,
    b: &OperandLayout<T>,
) -> GemmPlan<Variant<P, T>> {
    let ([height, width], (columns, depth)) =
        ([variant.rows, variant.columns].map(|len| len as usize), b.operand.size());
    let tile = [height, width, step_depth::<T>() as usize];
    let tiling = Tiling::new([a.padded_rows, columns, depth], tile, b.operand.groups());
    let tiling = Tiling { rows: a.rows, ..tiling };
    // A step is as slow as the slowest of the tensor cores, the way from L2, and the producers.
    let bytes = variant.layout.loaded_bytes() as usize;
    let loading = a.load_cycles * height / TALL as usize + b.load_cycles(width);
    let multiplying = match (variant.mma, b.operand.transposed) {
        (MmaKind::F64, _) => {
            200 + 32 * width * depth.next_multiple_of(8) / (tiling.steps * DEPTH as usize)
        }
        (MmaKind::Compensated, _) => 330 + 8 * width,
        (MmaKind::Plain, _) if !variant.has_converter => height * width / 32,
        (MmaKind::Plain, true) => 330 + 5 * width,
        (MmaKind::Plain, false) => 230 + 7 * width / 2,
    };
    let cost = if T::IS_HALF && !variant.has_converter {
        let (blocks, busy) = (variant.blocks as usize, multiplying.max(bytes / HALF_FETCH_RATE));
        Cost {
            // Two blocks' producers hide some of each other's waits.
            step: busy.max(loading * (5 - blocks) / 4),
            work_tile: 170 + height * width / 100,
            blocks,
            lone_step: busy.max(loading),
            tail: height * width / 25,
        }
    } else {
        let step = (a.fragment_cycles + multiplying).max(bytes / FETCH_RATE).max(loading);
        Cost::alone(step, 400 + 16 * width)
    };
    let least_splits = if variant.mma == MmaKind::Plain { splits_against_drift(depth) } else { 1 };
    tiling.plan::<f32, _>(gpu, variant, cost, least_splits)
}
