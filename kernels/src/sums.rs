//! Long sums, shared among threads and added in a fixed order, so that every run gives the same bits.

use core::array::from_fn;

use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element};

use crate::divisor::Divisor;
use crate::gemm::{GemmEpilogue, Matrix, Store, TileScheduler};
use crate::im2col::group;
use crate::storage::Wide;

/// Adds the `splits` copies of a matrix that `partials` holds, each `runs` runs of 16 bytes long.
/// Each run gets `lanes` threads, a power of two up to 32. Each group has copies of its own.
#[kernel(starts_early)]
pub fn sum_partials<T: Element>(
    partials: Input<Wide<T>>,
    splits: u32,
    runs: u32,
    runs_per_row: Divisor,
    lanes: u32,
    store: Store<T>,
) {
    let sum = match T::DTYPE {
        DType::F32 | DType::Bf16 | DType::F16 => sum_runs::<T, { f32::LANES }>,
        DType::F64 => sum_runs::<T, { f64::LANES }>,
    };
    sum(partials, splits, runs, runs_per_row, lanes, &store);
}

#[inline(always)]
fn sum_runs<T: Element, const N: usize>(
    partials: Input<Wide<T>>,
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
    let (row, run) = (store.rows([row]), group() * splits * runs + run);
    warpsmith_device::grid_dependency_sync();

    let (mut sum, mut split) = ([Wide::<T>::ZERO; N], first_split);
    while split < splits && exists {
        let terms: [[Wide<T>; N]; 4] = from_fn(|i| {
            let split = split + i as u32 * lanes;
            if split < splits {
                partials.get_vector(N as u32 * (split * runs + run))
            } else {
                [Wide::<T>::ZERO; N]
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

/// The sum of some values, in four chains that do not wait for each other.
#[inline(always)]
pub fn total<T: GpuFloat>(values: &[T]) -> T {
    let mut chains = [T::ZERO; 4];
    for (i, &value) in values.iter().enumerate() {
        chains[i % 4] = if i < 4 { value } else { chains[i % 4] + value };
    }
    (chains[0] + chains[1]) + (chains[2] + chains[3])
}

/// A thread's own sum of any length. It stays accurate without `f64`, in which most cards are slow.
#[derive(Clone, Copy)]
pub struct KahanSum<T> {
    pub total: T,
    /// What rounding has added to the total.
    excess: T,
}

impl<T: GpuFloat> KahanSum<T> {
    pub const ZERO: Self = Self { total: T::ZERO, excess: T::ZERO };

    #[inline(always)]
    pub fn plus(self, term: T) -> Self {
        let term = term - self.excess;
        let total = self.total + term;
        // An infinite total would make a NaN of the excess, and then of itself.
        let is_finite = total.abs() < -T::NEG_INFINITY;
        Self { total, excess: if is_finite { (total - self.total) - term } else { T::ZERO } }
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

/// How [`sum_terms`] divides its work. Its [`TileScheduler`] has tiles of
/// `4·threads_across` columns, and a step is one term.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reduction {
    pub scheduler: TileScheduler,
    /// A power of two up to 32. The block's other threads share the terms.
    pub threads_across: u32,
}

/// This block's work tile of a GEMM that is too thin for tiles in shared memory to pay. Given k, the
/// first row and the first column, `factors` reads `ROWS` elements of A and four of B.
#[inline(always)]
pub fn sum_terms<T: Element, const ROWS: usize>(
    reduction: &Reduction,
    store: &Store<T>,
    factors: impl Fn(u32, u32, u32) -> ([Wide<T>; ROWS], [Wide<T>; 4]),
) {
    let (Reduction { scheduler, threads_across: across }, thread) =
        (*reduction, thread::thread_idx_x());
    let (work_tile, down) =
        (scheduler.get(thread::block_idx_x()), THREADS >> across.trailing_zeros());
    let first_row = work_tile.row_tile * ROWS as u32;
    let column = 4 * (work_tile.column_tile * across + (thread & (across - 1)));
    let (mut sums, mut k) =
        ([[Wide::<T>::ZERO; 4]; ROWS], work_tile.steps.start + (thread >> across.trailing_zeros()));
    while k < work_tile.steps.end && column < scheduler.columns {
        let terms: [_; TERMS_IN_FLIGHT as usize] = from_fn(|i| match k + i as u32 * down {
            k if k < work_tile.steps.end => factors(k, first_row, column),
            _ => ([Wide::<T>::ZERO; ROWS], [Wide::<T>::ZERO; 4]),
        });
        let pair = |first: usize, row: usize, i: usize| {
            let [(a, b), (c, d)] = [terms[first], terms[first + 1]];
            a[row].mul_add(b[i], c[row] * d[i])
        };
        sums = from_fn(|row| from_fn(|i| sums[row][i] + (pair(0, row, i) + pair(2, row, i))));
        k += TERMS_IN_FLIGHT * down;
    }
    let memory: Shared<Wide<T>> = shared::dynamic_shared_mem();
    let place = |row: usize, thread: u32| 4 * (row as u32 * THREADS + thread);
    let mut holders = THREADS;
    while holders > across {
        if (holders / 2..holders).contains(&thread) {
            (0..ROWS).for_each(|row| memory.set_vector(place(row, thread), sums[row]));
        }
        thread::sync_threads();
        holders /= 2;
        if thread < holders {
            sums = from_fn(|row| {
                let other: [Wide<T>; 4] = memory.get_vector(place(row, thread + holders));
                from_fn(|i| sums[row][i] + other[i])
            });
        }
    }
    if thread < across && column < scheduler.columns {
        let rows = from_fn(|row| scheduler.output_row(&work_tile, first_row + row as u32));
        // SAFETY: one thread stores each vec4 of a work tile.
        unsafe { store.store(&store.rows::<ROWS>(rows), column, sums) };
    }
}

/// The sum of each column of `matrix`: a bias gradient. A block of [`THREADS`] for each work tile,
/// with four elements of shared memory for each row of each thread.
#[kernel(threads = THREADS, blocks = if size_of::<T>() == 8 { 3 } else { 4 })]
pub fn sum_columns<T: Element>(matrix: Matrix<T>, reduction: Reduction, store: Store<T>) {
    sum_terms(&reduction, &store, |k, _, column| ([Wide::<T>::ONE], matrix.vec4(k, column)));
}
