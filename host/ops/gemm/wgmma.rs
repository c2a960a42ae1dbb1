//! Plans and launches the `wgmma` pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::{
    DEPTH, DIRECT_GEMMS, GEMMS, MmaKind, ROWS, StagedOperand, Variant, half_gemms, step_depth,
};

use super::Operand;
use super::operand_layout::OperandLayout;
use super::plan::{Cost, FETCH_RATE, GemmPlan, Tiling, persistent_grid, splits_against_drift};
use crate::Result;
use crate::ops::{Gpu, sums};
use crate::real::Stored;

/// What planning needs to know of A.
#[derive(Clone, Copy)]
pub struct Left {
    pub rows: usize,
    pub row_tiles: usize,
    /// The cycles that its loader needs for a step, and those that it adds to the consumers'.
    pub load_cycles: usize,
    pub fragment_cycles: usize,
}

/// Runs the quickest of `variants`, which take their A as a map and a `P`. A is as deep as `b`.
pub fn launch<P: Copy + 'static, T: Stored>(
    gpu: &Gpu,
    mma: MmaKind,
    variants: &[Variant<P, T>],
    (left, a_map, a): (Left, TensorMap, P),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let b = OperandLayout::new(gpu, b, left.row_tiles, step_depth::<T>());
    let suitable = variants.iter().filter(|variant| variant.mma == mma);
    let GemmPlan { kernel: Variant { kernel, columns, layout, .. }, scheduler, .. } =
        GemmPlan::quickest(suitable.map(|&variant| plan(gpu, variant, left, &b)));
    let grid = persistent_grid(gpu, &scheduler, b.operand.groups(), mma.threads())
        .with_shared_bytes(layout.shared_bytes());
    b.with_parameters(gpu, &gpu.padded_operands[1], (columns, mma == MmaKind::Tf32), |b_map, b| {
        sums::with_split_k(gpu, &scheduler, result, |store| {
            // SAFETY: the grid is the variant's, and every access goes through an im2col view or a
            // tensor map that lies within its array.
            Ok(unsafe { gpu.stream.launch(kernel, grid, (a_map, b_map, a, b, scheduler, store)) }?)
        })
    })
}

/// The GEMM of two matrices.
pub fn multiply(
    gpu: &Gpu,
    mma: MmaKind,
    [a, b]: [Operand<f32>; 2],
    result: Store<f32>,
) -> Result<()> {
    // Reading A straight from memory is quick enough if it happens only once.
    let a = OperandLayout::new(gpu, a, b.size().0.div_ceil(128) - 1, DEPTH);
    let (variants, cycles) = match a.is_unaligned() {
        true => (DIRECT_GEMMS, [0, 500]),
        false => (GEMMS, [a.load_cycles(ROWS as usize), 0]),
    };
    launch_on_matrix(gpu, mma, variants, (a, cycles), b, result)
}

/// The same in 16 bits, where A always passes through a stage.
pub fn multiply_halves<T: Stored>(
    gpu: &Gpu,
    [a, b]: [Operand<T>; 2],
    result: Store<T>,
) -> Result<()> {
    let a = OperandLayout::new(gpu, a, b.size().0.div_ceil(128), step_depth::<T>());
    let cycles = [a.load_cycles(ROWS as usize), 0];
    launch_on_matrix(gpu, MmaKind::Half, &Vec::from_iter(half_gemms()), (a, cycles), b, result)
}

/// As [`launch`], for an A that is a matrix, with its cycles as in [`Left`].
fn launch_on_matrix<T: Stored>(
    gpu: &Gpu,
    mma: MmaKind,
    variants: &[Variant<StagedOperand<T>, T>],
    (a, [load_cycles, fragment_cycles]): (OperandLayout<T>, [usize; 2]),
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let rows = a.operand.size().0;
    let left = Left { rows, row_tiles: rows.div_ceil(ROWS as usize), load_cycles, fragment_cycles };
    a.with_parameters(gpu, &gpu.padded_operands[0], (ROWS, false), |map, a| {
        launch(gpu, mma, variants, (left, map, a), b, result)
    })
}

fn plan<P: Copy, T: Stored>(
    gpu: &Gpu,
    variant: Variant<P, T>,
    a: Left,
    b: &OperandLayout<T>,
) -> GemmPlan<Variant<P, T>> {
    let (width, (columns, depth)) = (variant.columns as usize, b.operand.size());
    let steps = depth.div_ceil(step_depth::<T>() as usize);
    let tiling = Tiling {
        rows: a.rows,
        row_tiles: a.row_tiles,
        columns,
        column_tiles: columns.div_ceil(width),
        steps,
        groups: b.operand.groups(),
    };
    // A step is as slow as the slowest of the tensor cores, the way from L2, and the producers.
    let multiplying = a.fragment_cycles
        + match (variant.mma, b.operand.transposed) {
            (MmaKind::F64, _) => {
                200 + 32 * width * depth.next_multiple_of(8) / (steps * DEPTH as usize)
            }
            (MmaKind::Compensated, _) => 330 + 8 * width,
            (MmaKind::Tf32, true) => 330 + 5 * width,
            // A step in 16 bits has as many bytes and tensor-core cycles as one in TF32.
            (MmaKind::Tf32, false) | (MmaKind::Half, _) => 230 + 7 * width / 2,
        };
    let fetching = variant.layout.loaded_bytes() as usize / FETCH_RATE;
    let step = multiplying.max(fetching).max(a.load_cycles + b.load_cycles(width));
    let cost = Cost { step, work_tile: 400 + 16 * width };
    let least_splits = match variant.mma {
        MmaKind::Tf32 | MmaKind::Half => splits_against_drift(depth),
        MmaKind::Compensated | MmaKind::F64 => 1,
    };
    tiling.plan::<f32, _>(gpu, variant, cost, least_splits)
}
