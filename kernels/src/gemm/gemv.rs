//! GEMMs with only a few rows of A: matrix-vector products (GEMV), as in a dense layer on one sample.
//!
//! Each element of B is used a few times at most, so memory sets the pace and tiles gain nothing. A
//! block takes [`COLUMNS`] rows of B. Its threads lie along k, and add their sums up at the end.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use super::{GemmEpilogue, Matrix, Store, TileScheduler};
use crate::storage::{Load, Wide};
use crate::sums::{Reduction, across_warp, sum_terms};

/// The most in a block.
pub const THREADS: u32 = 256;

/// The columns of C in a work tile.
pub const COLUMNS: usize = 4;

/// The values of k that a thread loads from each row before it multiplies any.
pub const DEPTH: u32 = 8;

/// `ROWS` rows of A at a time, with `N` elements in an access.
#[inline(always)]
fn multiply<T: Element, const ROWS: usize, const N: usize, const SUMS: usize>(
    [a, b]: [Input<T>; 2],
    depth: u32,
    scheduler: &TileScheduler,
    store: &Store<T>,
) {
    const { assert!(SUMS == ROWS * COLUMNS) };
    let (thread, threads) = (thread::thread_idx_x(), thread::block_dim_x());
    let work_tile = scheduler.get(thread::block_idx_x());
    let (first_row, first_column) =
        (work_tile.column_tile * ROWS as u32, work_tile.row_tile * COLUMNS as u32);
    // Past the last row of a matrix that one is repeated, to keep the reads in bounds.
    let a_rows: [u32; ROWS] = from_fn(|i| (first_row + i as u32).min(scheduler.rows - 1) * depth);
    let b_rows: [u32; COLUMNS] =
        from_fn(|j| (first_column + j as u32).min(scheduler.columns - 1) * depth);

    let mut sums = [Wide::<T>::ZERO; SUMS];
    for step in work_tile.steps.clone() {
        no_unroll();
        let read = |matrix: Input<T>, row: u32| {
            let mut values = [Wide::<T>::ZERO; DEPTH as usize];
            let (vectors, _) = values.as_chunks_mut::<N>();
            for vector in 0..DEPTH as usize / N {
                let k = (step * DEPTH + (vector * N) as u32) * threads + thread * N as u32;
                vectors[vector] = matrix.load_or_zeros((row + k, k < depth));
            }
            values
        };
        let b = b_rows.map(|row| read(b, row));
        let a = a_rows.map(|row| read(a, row));
        for k in 0..DEPTH as usize {
            for sum in 0..SUMS {
                sums[sum] = a[sum / COLUMNS][k].mul_add(b[sum % COLUMNS][k], sums[sum]);
            }
        }
    }

    let of_warps = shared_array![Wide<T>; THREADS as usize];
    of_warps.set(thread, across_warp(sums));
    thread::sync_threads();
    let column = first_column + thread % COLUMNS as u32;
    if thread < SUMS as u32 && column < store.columns() {
        let sum = (0..threads / 32)
            .fold(Wide::<T>::ZERO, |sum, warp| sum + of_warps.get(32 * warp + thread));
        let row = scheduler.output_row(&work_tile, first_row + thread / COLUMNS as u32);
        // SAFETY: each block has its own work tile, and each thread its own sum.
        unsafe { store.store(&store.rows([row]), column, [[sum]]) };
    }
}

/// Takes A and B, ordinary matrices whose rows are aligned vec4s of k, and their length. A block of
/// whole warps for each work tile, whose step is [`DEPTH`] values of k for each thread.
///
/// The scheduler's *row* tiles run along B, so that the blocks that read the same part of it are
/// neighbours.
#[kernel(threads = THREADS, blocks = 16 / size_of::<Wide<T>>())]
pub fn gemv_1<T: Element>(
    a: Input<T>,
    b: Input<T>,
    depth: u32,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<T, 1, 4, COLUMNS>([a, b], depth, &scheduler, &store);
}

/// As [`gemv_1()`], for four rows of A at a time.
#[kernel(threads = THREADS, blocks = 8 / size_of::<Wide<T>>())]
pub fn gemv_4<T: Element>(
    a: Input<T>,
    b: Input<T>,
    depth: u32,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<T, 4, 4, { 4 * COLUMNS }>([a, b], depth, &scheduler, &store);
}

/// As [`gemv_1()`], for eight rows of A at a time.
#[kernel(threads = THREADS, blocks = 8 / size_of::<Wide<T>>())]
pub fn gemv_8<T: Element>(
    a: Input<T>,
    b: Input<T>,
    depth: u32,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<T, 8, 4, { 8 * COLUMNS }>([a, b], depth, &scheduler, &store);
}

/// As [`gemv_1()`], for two rows of A at a time, of any length and alignment.
#[kernel(threads = THREADS, blocks = match size_of::<T>() { 2 => 3, 4 => 4, _ => 2 })]
pub fn gemv_unaligned<T: Element>(
    a: Input<T>,
    b: Input<T>,
    depth: u32,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<T, 2, 1, { 2 * COLUMNS }>([a, b], depth, &scheduler, &store);
}

/// For a transposed B, as in an input gradient: `C[i][j] = Σₖ A[i][k] · B[k][j]`, one row of A at a
/// time. Launched as [`sum_columns`](crate::sums::sum_columns()) is.
#[kernel(threads = crate::sums::THREADS, blocks = if size_of::<T>() == 8 { 3 } else { 4 })]
pub fn gemv_transposed_1<T: Element>(
    a: Input<T>,
    b: Matrix<T>,
    reduction: Reduction,
    store: Store<T>,
) {
    multiply_transposed::<T, 1>(a, &b, &reduction, &store);
}

/// As [`gemv_transposed_1()`], for four rows of A at a time.
#[kernel(threads = crate::sums::THREADS)]
pub fn gemv_transposed_4<T: Element>(
    a: Input<T>,
    b: Matrix<T>,
    reduction: Reduction,
    store: Store<T>,
) {
    multiply_transposed::<T, 4>(a, &b, &reduction, &store);
}

#[inline(always)]
fn multiply_transposed<T: Element, const ROWS: usize>(
    a: Input<T>,
    b: &Matrix<T>,
    reduction: &Reduction,
    store: &Store<T>,
) {
    sum_terms::<T, ROWS>(reduction, store, |k, first_row, column| {
        let row = |i| (first_row + i as u32).min(reduction.scheduler.rows - 1);
        (from_fn(|i| a.load(row(i) * b.view.rows + k)), b.vec4(k, column))
    });
}
