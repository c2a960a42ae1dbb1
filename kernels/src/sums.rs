//! Long sums, shared among threads and added in a fixed order, so that every run gives the same bits.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use crate::divisor::Divisor;
use crate::gemm::{GemmEpilogue, Matrix, Store, TileScheduler};

/// Adds the `splits` copies of a matrix that `partials` holds, each `runs` runs of 16 bytes long.
/// Each run gets `lanes` threads, a power of two up to 32.
#[kernel(starts_early)]
pub fn sum_partials<T: GpuFloat>(
    partials: Input<T>,
    splits: u32,
    runs: u32,
    runs_per_row: Divisor,
    lanes: u32,
    store: Store<T>,
) {
    let sum = match T::DTYPE {
        DType::F32 => sum_runs::<T, { f32::LANES }>,
        DType::F64 => sum_runs::<T, { f64::LANES }>,
    };
    sum(partials, splits, runs, runs_per_row, lanes, &store);
}

#[inline(always)]
fn sum_runs<T: GpuFloat, const N: usize>(
    partials: Input<T>,
    splits: u32,
    runs: u32,
    runs_per_row: Divisor,
    lanes: u32,
    store: &Store<T>,
) {
    let (lane, runs_per_warp) = (warp::lane_id(), 32 >> lanes.trailing_zeros());
    let run = thread::index_1d() / 32 * runs_per_warp + (lane & (runs_per_warp - 1));
    let first_split = lane >> runs_per_warp.trailing_zeros();
    let (row, column) = runs_per_row.div_rem(run);
    // A row's padding can hold a whole run of `f64`, which no block has written.
    let exists = run < runs && N as u32 * column < store.columns();
    let row = store.rows([row]);
    warpsmith_device::grid_dependency_sync();

    let (mut sum, mut split) = ([T::ZERO; N], first_split);
    while split < splits && exists {
        let terms: [[T; N]; 4] = from_fn(|i| {
            let split = split + i as u32 * lanes;
            if split < splits {
                partials.get_vector(N as u32 * (split * runs + run))
            } else {
                [T::ZERO; N]
            }
        });
        sum = from_fn(|i| sum[i] + ((terms[0][i] + terms[1][i]) + (terms[2][i] + terms[3][i])));
        split += 4 * lanes;
    }
    let mut distance = runs_per_warp;
    while distance < 32 {
        sum = sum.map(|sum| sum + warp::warp_shuffle_xor(warp::FULL_MASK, sum, distance, 32).0);
        distance *= 2;
    }
    if first_split == 0 && exists {
        // SAFETY: one lane stores each run.
        unsafe { store.store(&row, N as u32 * column, [sum]) };
    }
}

/// Adds up each of `N` values, a power of two up to 32, over a whole warp. Lane `i` gets the sum of
/// value `i % N`.
#[inline(always)]
pub fn across_warp<T: GpuFloat, const N: usize>(mut values: [T; N]) -> T {
    let swap = |given, distance| warp::warp_shuffle_xor(warp::FULL_MASK, given, distance, 32).0;
    // At each level a lane keeps half of its values, and gives its partner the others.
    for half in (0..N.ilog2()).map(|level| N >> (level + 1)) {
        for i in 0..N / 2 {
            if i < half {
                let (low, high) = (values[i], values[i + half]);
                let is_low = warp::lane_id() & half as u32 == 0;
                let (kept, given) = if is_low { (low, high) } else { (high, low) };
                values[i] = kept + swap(given, half as u32);
            }
        }
    }
    (N.ilog2()..5).fold(values[0], |sum, level| sum + swap(sum, 1 << level))
}

pub const THREADS: u32 = 256;

/// The terms that a thread loads before it adds any.
pub const TERMS_IN_FLIGHT: u32 = 4;

/// How [`sum_terms`] divides its work. Its [`TileScheduler`] have tiles of one row and
/// `4·threads_across` columns, and a step is one term.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reduction {
    pub scheduler: TileScheduler,
    /// A power of two up to 32. The block's other threads share the terms.
    pub threads_across: u32,
}

/// `C[row][column..column + 4] = Σₖ term(k, row, column)`, for this block's work tile: a GEMM that is
/// too thin for tiles to pay.
#[inline(always)]
pub fn sum_terms<T: GpuFloat>(
    reduction: &Reduction,
    store: &Store<T>,
    term: impl Fn(u32, u32, u32) -> [T; 4],
) {
    let (thread, across) = (thread::thread_idx_x(), reduction.threads_across);
    let (work_tile, down) =
        (reduction.scheduler.get(thread::block_idx_x()), THREADS >> across.trailing_zeros());
    let column = 4 * (work_tile.column_tile * across + (thread & (across - 1)));
    let (mut sum, mut k) =
        ([T::ZERO; 4], work_tile.steps.start + (thread >> across.trailing_zeros()));
    while k < work_tile.steps.end && column < reduction.scheduler.columns {
        let terms: [[T; 4]; TERMS_IN_FLIGHT as usize] = from_fn(|i| {
            let k = k + i as u32 * down;
            if k < work_tile.steps.end { term(k, work_tile.row_tile, column) } else { [T::ZERO; 4] }
        });
        sum = from_fn(|i| sum[i] + ((terms[0][i] + terms[1][i]) + (terms[2][i] + terms[3][i])));
        k += TERMS_IN_FLIGHT * down;
    }
    let sums: Shared<T> = shared::dynamic_shared_mem();
    let mut holders = THREADS;
    while holders > across {
        if (holders / 2..holders).contains(&thread) {
            sums.set_vector(4 * thread, sum);
        }
        thread::sync_threads();
        holders /= 2;
        if thread < holders {
            let other: [T; 4] = sums.get_vector(4 * (thread + holders));
            sum = from_fn(|i| sum[i] + other[i]);
        }
    }
    if thread < across && column < reduction.scheduler.columns {
        // SAFETY: one thread stores each vec4 of a work tile.
        unsafe {
            store.store_vec4(
                reduction.scheduler.output_row(&work_tile, work_tile.row_tile),
                column,
                sum,
            )
        };
    }
}

/// The sum of each column of `matrix`: a bias gradient. A block of [`THREADS`] for each work tile,
/// with four elements of shared memory a thread.
#[kernel(threads = THREADS)]
pub fn sum_columns<T: GpuFloat>(matrix: Matrix<T>, reduction: Reduction, store: Store<T>) {
    sum_terms(&reduction, &store, |k, _, column| matrix.vec4(k, column));
}
