//! Plans and launches the `wgmma` pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::{DEPTH, DIRECT_GEMMS, GEMMS, MmaKind, ROWS, THREADS, Variant};

use super::Operand;
use super::operand_layout::OperandLayout;
use super::plan::{Cost, GemmPlan, Tiling, persistent_grid};
use crate::Result;
use crate::ops::{Gpu, sums};

/// In TF32 a work tile's sums stay on the tensor cores, and would drift past the tolerance beyond
/// this.
const MAX_TF32_STEPS: usize = 4096;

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
pub fn launch<P: Copy + 'static>(
    gpu: &Gpu,
    mma: MmaKind,
    variants: &[Variant<P>],
    (left, a_map, a): (Left, TensorMap, P),
    b: Operand<f32>,
    result: Store<f32>,
) -> Result<()> {
    let b = OperandLayout::new(gpu, b, left.row_tiles, DEPTH);
    let suitable = variants.iter().filter(|variant| variant.mma == mma);
    let GemmPlan { kernel: Variant { kernel, columns, layout, .. }, scheduler, .. } =
        GemmPlan::quickest(suitable.map(|&variant| plan(gpu, variant, left, &b)));
    let grid = persistent_grid(gpu, &scheduler, b.operand.groups(), THREADS)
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
    let ((rows, _), (columns, _)) = (a.size(), b.size());
    // Reading A straight from memory is quick enough if it happens only once.
    let a = OperandLayout::new(gpu, a, columns.div_ceil(128) - 1, DEPTH);
    let (variants, load_cycles, fragment_cycles) = match a.is_unaligned() {
        true => (DIRECT_GEMMS, 0, 500),
        false => (GEMMS, a.load_cycles(ROWS as usize), 0),
    };
    let left = Left { rows, row_tiles: rows.div_ceil(ROWS as usize), load_cycles, fragment_cycles };

    a.with_parameters(gpu, &gpu.padded_operands[0], (ROWS, false), |map, a| {
        launch(gpu, mma, variants, (left, map, a), b, result)
    })
}

fn plan<P: Copy>(
    gpu: &Gpu,
    variant: Variant<P>,
    a: Left,
    b: &OperandLayout,
) -> GemmPlan<Variant<P>> {
    let (width, (columns, depth)) = (variant.columns as usize, b.operand.size());
    let steps = depth.div_ceil(DEPTH as usize);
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
            (MmaKind::Tf32, false) => 230 + 7 * width / 2,
        };
    let fetching = variant.layout.loaded_bytes() as usize / 48;
    let step = multiplying.max(fetching).max(a.load_cycles + b.load_cycles(width));
    let cost = Cost { step, work_tile: 400 + 16 * width };
    let least_splits =
        if variant.mma == MmaKind::Tf32 { steps.div_ceil(MAX_TF32_STEPS) } else { 1 };
    tiling.plan::<f32, _>(gpu, variant, cost, least_splits)
}
