//! Aligned copies of matrices, which the tensor-core loops load much faster.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::gemm::pad_rows;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Grid;

use super::Operand;
use crate::Result;
use crate::ops::Gpu;
use crate::ops::scratch::Scratch;
use crate::real::Stored;

/// What a small launch costs. An unaligned gather takes a cycle for each element.
const LAUNCH_CYCLES: usize = 4000;

/// The most elements that padding may add to an operand, which bounds the scratch memory.
const MAX_PADDING: usize = 1 << 20;

/// Whether it is an ordinary matrix, and gathering its elements one by one, `reads` times over, would take
/// longer than another launch.
pub fn is_worth_padding<T: Stored>(gpu: &Gpu, operand: &Operand<T>, reads: usize) -> bool {
    let Im2col { rows, columns, is_plain, groups, .. } = operand.view;
    let (rows, columns) = (rows as usize, columns as usize);
    let gathered = reads.saturating_mul(rows.next_multiple_of(32) * columns.next_multiple_of(32));
    is_plain
        && groups == 1
        && gathered / gpu.multiprocessors() > LAUNCH_CYCLES
        && rows * (columns.next_multiple_of(T::LANES) - columns) <= MAX_PADDING
}

/// Gives `work` a copy of an ordinary matrix whose rows are whole runs of 16 bytes, filled up with zeros.
pub fn with_padded_rows<T: Stored>(
    gpu: &Gpu,
    scratch: &Scratch,
    operand: Operand<T>,
    work: impl FnOnce(Operand<T>) -> Result<()>,
) -> Result<()> {
    let (rows, columns) = (operand.view.rows as usize, operand.view.columns as usize);
    let pitch = columns.next_multiple_of(T::LANES);
    let kernel = pad_rows::kernel().expect("no main loop wants a padded `f64`");
    scratch.with_scratch::<T>(&gpu.stream, rows * pitch, |mut padded| {
        let arguments = (operand.matrix(), Divisor::new(pitch / 4), padded.reborrow());
        // SAFETY: the view lies within its array, and `padded` has as many rows.
        unsafe { gpu.stream.launch(kernel, Grid::covering(rows * pitch / 4), arguments) }?;
        let view = Im2col::plain(rows, columns, pitch);
        work(Operand { data: padded.as_slice(), view, ..operand })
    })
}
