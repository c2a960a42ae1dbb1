//! Plans and launches the GEMMs whose A has only a few rows.

use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::gemv::{
    COLUMNS, DEPTH, THREADS, gemv_1, gemv_4, gemv_8, gemv_transposed_1, gemv_transposed_4,
    gemv_unaligned,
};
use warpsmith_runtime::Grid;

use super::{MainLoop, Operand, Tiling};
use crate::Result;
use crate::ops::Gpu;
use crate::ops::sums::{self, MAX_TERMS_PER_THREAD};
use crate::real::Stored;

/// With less, most of a warp's lanes would have no k.
pub const LEAST_DEPTH: usize = 128;

/// Up to this many elements in B, starting a pipeline takes much of a GEMM's time.
const MOST_SMALL_LEN: usize = 1 << 21;

/// The threads on a multiprocessor that keep its share of the memory busy.
const BUSY_THREADS: usize = 1024;

/// Whether these kernels can do the GEMM, and would beat `main_loop`, whose tiles would be mostly
/// empty.
pub fn is_worthwhile<T: Stored>(main_loop: MainLoop, a: &Operand<T>, b: &Operand<T>) -> bool {
    let ((rows, depth), is_small) = (a.size(), b.data.len() <= MOST_SMALL_LEN);
    let most_rows = match (main_loop, b.transposed) {
        (MainLoop::Simt, false) => 32,
        (_, false) if is_small => 16,
        // A transposed B is read again for each four rows, and streams in better through TMA.
        (MainLoop::Sm90(_), true) if is_small => 4,
        (MainLoop::Sm90(_), true) => 1,
        _ => 8,
    };
    a.is_packed() && b.is_packed() && !a.transposed && depth >= LEAST_DEPTH && rows <= most_rows
}

pub fn multiply<T: Stored>(
    gpu: &Gpu,
    a: Operand<T>,
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    if b.transposed {
        return multiply_transposed(gpu, a, b, result);
    }
    let ((rows, depth), (columns, _)) = (a.size(), b.size());
    let (kernel, tile_rows) = match rows {
        _ if !(a.matrix().is_vec4 && b.matrix().is_vec4) => (gemv_unaligned::kernel(), 2),
        1 => (gemv_1::kernel(), 1),
        2..=4 => (gemv_4::kernel(), 4),
        _ => (gemv_8::kernel(), 8),
    };
    let (b_tiles, a_tiles) = (columns.div_ceil(COLUMNS), rows.div_ceil(tile_rows));
    let filling = (gpu.multiprocessors() * BUSY_THREADS).div_ceil(a_tiles * b_tiles);
    let threads =
        filling.min(depth.div_ceil(DEPTH as usize)).next_power_of_two().clamp(32, THREADS as usize);
    let steps = depth.div_ceil(threads * DEPTH as usize);
    let tiling =
        Tiling { rows, row_tiles: b_tiles, columns, column_tiles: a_tiles, steps, groups: 1 };
    // A second launch costs as much as about four steps.
    let splits = (filling / threads).min(steps / 4);
    let scheduler =
        tiling.scheduler(splits.max((steps * DEPTH as usize).div_ceil(MAX_TERMS_PER_THREAD)));
    let grid = Grid::new(scheduler.count as usize, threads as u32);
    sums::with_split_k(gpu, &scheduler, result, |store| {
        // SAFETY: there is a block for each work tile, and both matrices lie within their arrays.
        Ok(unsafe {
            gpu.stream.launch(kernel, grid, (a.data, b.data, depth as u32, scheduler, store))
        }?)
    })
}

fn multiply_transposed<T: Stored>(
    gpu: &Gpu,
    a: Operand<T>,
    b: Operand<T>,
    result: Store<T>,
) -> Result<()> {
    let ((rows, depth), (columns, _)) = (a.size(), b.size());
    let (kernel, tile_rows) =
        if rows == 1 { (gemv_transposed_1::kernel(), 1) } else { (gemv_transposed_4::kernel(), 4) };
    let (reduction, grid) = sums::reduction::<T>(gpu, [rows, columns, depth], tile_rows);
    sums::with_split_k(gpu, &reduction.scheduler, result, |store| {
        // SAFETY: the grid is the reduction's, and both matrices lie within their arrays.
        Ok(unsafe { gpu.stream.launch(kernel, grid, (a.data, b.matrix(), reduction, store)) }?)
    })
}
