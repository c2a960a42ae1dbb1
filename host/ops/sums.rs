//! Long sums that are shared among blocks.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::epilogue as kernels;
use warpsmith_kernels::gemm::{Store, TileScheduler};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::sums::{Reduction, TERMS_IN_FLIGHT, THREADS, sum_columns, sum_partials};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::epilogue::{store, wide_parameter};
use super::gemm::{Operand, Tiling, for_groups};
use super::{Epilogue, Gpu};
use crate::Result;
use crate::real::{Stored, Wide};

/// The most terms that one thread adds up, for the sake of `f32`'s accuracy.
pub(super) const MAX_TERMS_PER_THREAD: usize = 4096;

/// Calls `launch` with the epilogue for these work tiles: `result` itself or, under split-K, one that
/// writes partial sums, which are then added into `result`.
pub(super) fn with_split_k<T: Stored>(
    gpu: &Gpu,
    scheduler: &TileScheduler,
    result: Store<T>,
    launch: impl FnOnce(Store<T>) -> Result<()>,
) -> Result<()> {
    let splits = scheduler.steps.div_ceil(scheduler.steps_per_split) as usize;
    if splits == 1 {
        return launch(result);
    }
    assert!(result.moments.is_empty(), "only whole sums have moments");
    let (rows, pitch) = (scheduler.rows as usize, scheduler.columns.next_multiple_of(4) as usize);
    of_copies(gpu, [splits, rows, pitch], result, |partials| {
        let copies = Im2col::plain(splits * rows, pitch, pitch)
            .grouped(result.view.groups as usize, splits * rows * pitch);
        launch(store(wide_parameter::<T>(Epilogue::plain(), partials), copies))
    })
}

/// Has `write` fill `splits` copies of a matrix whose `pitch` is a multiple of four, for each group
/// of `result`, and adds them into it.
pub(super) fn of_copies<T: Stored>(
    gpu: &Gpu,
    [splits, rows, pitch]: [usize; 3],
    result: Store<T>,
    write: impl FnOnce(SliceMut<Wide<T>>) -> Result<()>,
) -> Result<()> {
    let groups = result.view.groups as usize;
    gpu.partial_sums.with_scratch(&gpu.stream, groups * splits * rows * pitch, |mut partials| {
        write(partials.reborrow())?;
        let run = 16 / size_of::<Wide<T>>();
        let runs = rows * pitch / run;
        // More lanes for each sum make it shorter, which pays until the GPU is full.
        let room = (gpu.multiprocessors() * 1024).div_ceil(groups * runs);
        let lanes = splits.div_ceil(4).min(room).next_power_of_two().min(16);
        let arguments = (
            partials.as_slice(),
            splits as u32,
            runs as u32,
            Divisor::new(pitch / run),
            lanes as u32,
            result,
        );
        let grid = for_groups(Grid::covering(runs * lanes), groups);
        // SAFETY: `partials` is filled, and `result` takes a matrix of this size.
        Ok(unsafe { gpu.stream.launch(sum_partials::kernel(), grid, arguments) }?)
    })
}

/// How to sum `terms` terms for each element of a `rows`×`columns` matrix, `tile_rows` rows at a
/// time, and with what grid.
pub(super) fn reduction<T: Stored>(
    gpu: &Gpu,
    [rows, columns, terms]: [usize; 3],
    tile_rows: usize,
) -> (Reduction, Grid) {
    let across = columns.div_ceil(4).next_power_of_two().min(8);
    let down = THREADS as usize / across;
    let tiling = Tiling::new([rows, columns, terms], [tile_rows, 4 * across, 1], 1);
    // A second launch costs as much as about four rounds of loads.
    let rounds = terms.div_ceil(down * TERMS_IN_FLIGHT as usize);
    let useful = if rounds <= 4 { 1 } else { rounds };
    // One wave of blocks, of which fewer fit if each has several rows.
    let filling = if tile_rows == 1 { 4 } else { 2 } * gpu.multiprocessors() / tiling.tiles();
    let scheduler =
        tiling.scheduler(useful.min(filling).max(terms.div_ceil(down * MAX_TERMS_PER_THREAD)));
    let grid = Grid::new(scheduler.count as usize, THREADS)
        .with_shared_bytes(4 * THREADS * (tile_rows * size_of::<Wide<T>>()) as u32);
    (Reduction { scheduler, threads_across: across as u32 }, grid)
}

pub fn bias_gradient<T: Stored>(
    gpu: &Gpu,
    dy: Slice<T>,
    channels: usize,
    into_db: kernels::Epilogue<T>,
) -> Result<()> {
    let rows = dy.len() / channels;
    let dy = Operand::new(dy, Im2col::plain(rows, channels, channels)).matrix();
    let (reduction, grid) = reduction::<T>(gpu, [1, channels, rows], 1);
    let result = store(into_db, Im2col::plain(1, channels, channels));
    with_split_k(gpu, &reduction.scheduler, result, |store| {
        // SAFETY: the grid is the reduction's, and `dy` holds `rows` rows.
        Ok(unsafe { gpu.stream.launch(sum_columns::kernel(), grid, (dy, reduction, store)) }?)
    })
}
