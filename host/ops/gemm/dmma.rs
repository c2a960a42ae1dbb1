//! Plans and launches the pipeline for `f64`.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm90::DEPTH;
use warpsmith_kernels::gemm::sm90::dmma::{GEMMS, THREADS};
use warpsmith_kernels::im2col::Im2col;

use super::Operand;
use super::operand_layout::OperandLayout;
use super::plan::{Cost, GemmPlan, Tiling, persistent_grid};
use crate::Result;
use crate::geometry::MAX_ELEMENTS;
use crate::ops::{Gpu, sums};
use crate::real::Stored;

/// Whether the operand is short enough to be counted in halves.
pub fn takes<T: Stored>(operand: &Operand<T>) -> bool {
    operand.data.len().max(operand.view.columns as usize) <= MAX_ELEMENTS / 2
}

pub fn multiply(gpu: &Gpu, [a, b]: [Operand<f64>; 2], result: Store<f64>) -> Result<()> {
    let ((rows, depth), (columns, _), groups) = (a.size(), b.size(), b.groups());
    let a = OperandLayout::new(gpu, in_halves(a), columns.div_ceil(128), 2 * DEPTH);
    let b = OperandLayout::new(gpu, in_halves(b), rows.div_ceil(128), 2 * DEPTH);
    let GemmPlan { kernel: variant, scheduler, .. } =
        GemmPlan::quickest(GEMMS.iter().map(|variant| {
            let [height, width] = [variant.rows, variant.columns].map(|side| side as usize);
            let tiling =
                Tiling::new([rows, columns, depth], [height, width, DEPTH as usize], groups);
            let multiplying = height * width / 4 + 150;
            let step = multiplying.max(2 * (a.load_cycles(height) + b.load_cycles(width)));
            tiling.plan::<f64, _>(gpu, variant, Cost::alone(step, 600 + height * width / 4), 1)
        }));
    let grid = persistent_grid(gpu.multiprocessors(), &scheduler, groups, THREADS)
        .with_shared_bytes(variant.layout.shared_bytes());
    a.with_parameters(gpu, &gpu.padded_operands[0], (variant.rows, false), |a_map, a| {
        b.with_parameters(gpu, &gpu.padded_operands[1], (variant.columns, false), |b_map, b| {
            sums::with_split_k(gpu, &scheduler, result, |store| {
                let arguments = (a_map, b_map, a, b, scheduler, store);
                // SAFETY: the grid is the variant's, and every access goes through an im2col view
                // or a tensor map that lies within its array.
                Ok(unsafe { gpu.stream.launch(variant.kernel, grid, arguments) }?)
            })
        })
    })
}

/// The operand with two `f32` channels in place of each of its own.
fn in_halves(operand: Operand<f64>) -> Operand<f32> {
    let Im2col { columns, channels, pitch, group_stride, .. } = operand.view;
    let channels = Divisor::new(2 * channels.get() as usize);
    let view = Im2col {
        columns: 2 * columns,
        channels,
        pitch: 2 * pitch,
        group_stride: 2 * group_stride,
        ..operand.view
    };
    Operand { view, ..operand.cast() }
}
