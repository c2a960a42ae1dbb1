//! Sliced-K on `mma.sync`, for GEMMs that are small or have few rows.
//!
//! Their tiles must be small to fill the GPU. So each warp of a block takes the whole tile, over its own slices of
//! k, and the warps' sums are added at the end. No two warps then share an operand, which therefore goes straight
//! from global memory into the fragments. There is no pipeline to start, and no second launch as under split-K.
//!
//! The order of k is free, and so is that of B's rows. A lane takes 32 neighbouring bytes of k at a time, in four
//! neighbouring rows of B.

use core::array::from_fn;

use warpsmith_device::ampere::pair_halves;
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, cast, grid_dependency_sync};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use super::accumulator::Accumulator;
use super::tile::{Fragments, step_depth};
use crate::gemm::{GemmEpilogue, Store};

/// The columns of a tile, and the sixteens in those.
pub const COLUMNS: u32 = 32;
const N: usize = COLUMNS as usize / 16;

/// The steps that a warp loads before it multiplies any: a cache line of each row.
pub const STEPS: u32 = 2;

/// Ordinary matrices, whose rows are aligned runs of 16 bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operands<T> {
    pub a: Input<T>,
    pub b: Input<T>,
    /// The size of C.
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
    /// Whether k runs down the columns of B.
    pub is_b_transposed: bool,
}

/// A lane's 16 bytes of k in 2·`Q` rows.
type Chunks<const Q: usize> = [[[f32; 4]; 2]; Q];

impl<T: Element> Operands<T> {
    #[inline(always)]
    fn words<const W: usize>(matrix: Input<T>, (index, exists): (u32, bool)) -> [f32; W] {
        matrix.cast().get_or_zeros((index / (4 / size_of::<T>() as u32), exists))
    }

    /// From every `gap`-th row, starting with the `first` of a matrix that has `rows`.
    #[inline(always)]
    fn along_rows<const Q: usize>(
        &self,
        (matrix, rows): (Input<T>, u32),
        [first, gap]: [u32; 2],
        k: u32,
    ) -> Chunks<Q> {
        let chunk = |row: u32| {
            let index = row.wrapping_mul(self.depth).wrapping_add(k);
            Self::words(matrix, (index, (row < rows) & (k < self.depth)))
        };
        from_fn(|q| from_fn(|half| chunk(first + gap * (2 * q + half) as u32)))
    }

    /// The same from a transposed B, as it lies: for each word of k, four elements of one line, or in 16 bits of two.
    #[inline(always)]
    fn down_columns(&self, column: u32, k: u32) -> Chunks<N> {
        let line = |within: usize| {
            let index = (k + within as u32).wrapping_mul(self.columns).wrapping_add(column);
            (index, (column < self.columns) & (k < self.depth))
        };
        cast::<[[f32; 4]; 4], _>(from_fn(|word| match T::IS_HALF {
            true => cast([0, 1].map(|half| Self::words::<2>(self.b, line(2 * word + half)))),
            false => Self::words(self.b, line(word)),
        }))
    }
}

/// Sorts what [`Operands::down_columns`] loaded by rows of B.
#[inline(always)]
fn transpose<T: Element>(lines: Chunks<N>) -> Chunks<N> {
    let word = |words: [f32; 4], n: usize, half: usize| match T::IS_HALF {
        true => pair_halves([words[n], words[N + n]], half == 1),
        false => words[2 * n + half],
    };
    let lines: [[f32; 4]; 4] = cast(lines);
    from_fn(|n| from_fn(|half| lines.map(|words| word(words, n, half))))
}

/// This warp's sums. `load_b` starts a step's loads, and `sort_b` takes what they bring.
#[inline(always)]
fn accumulate<T: Element, const M: usize, const COMPENSATED: bool>(
    operands: &Operands<T>,
    first_row: u32,
    load_b: impl Fn(u32) -> Chunks<N>,
    sort_b: impl Fn(Chunks<N>) -> Chunks<N>,
) -> Accumulator<M, N, COMPENSATED> {
    let (thread, mut sums) = (thread::thread_idx_x(), Accumulator::ZERO);
    let mut start = thread / 32 * STEPS * step_depth::<T>();
    grid_dependency_sync();
    while start < operands.depth {
        no_unroll();
        let loaded: [(Chunks<M>, Chunks<N>); STEPS as usize] = from_fn(|step| {
            let k = start + (thread % 4 * STEPS + step as u32) * T::LANES as u32;
            (operands.along_rows((operands.a, operands.rows), [first_row, 8], k), load_b(k))
        });
        for step in 0..STEPS as usize {
            let (a, b) = (loaded[step].0, sort_b(loaded[step].1));
            for slice in 0..2 {
                let a: Fragments<M> = a.map(|rows| from_fn(|i| rows[i % 2][2 * slice + i / 2]));
                let b: Fragments<N> = b.map(|rows| from_fn(|i| rows[i / 2][2 * slice + i % 2]));
                sums.add_slice::<T>((a, b));
            }
        }
        sums.end_step(true);
        start += thread::block_dim_x() / 32 * STEPS * step_depth::<T>();
    }
    sums
}

/// The elements from one of a lane's vec4s of sums in shared memory to its next. With this padding, neither the
/// writes nor the reads meet a bank twice.
const PITCH: u32 = 4 * (32 + 8 / N as u32);

/// What each warp needs for a tile of so many rows.
pub const fn shared_bytes(rows: u32) -> u32 {
    4 * PITCH * rows / 8 * N as u32
}

/// Does this block's tile of 16·`M` rows.
#[inline(always)]
fn multiply<T, const M: usize, const COMPENSATED: bool>(operands: &Operands<T>, store: &Store<T>)
where
    T: Element<Accumulator = f32>,
{
    let (thread, threads, [m, n]) =
        (thread::thread_idx_x(), thread::block_dim_x(), [M as u32, N as u32]);
    let (top, left) = (thread::block_idx_z() * 16 * m, thread::block_idx_x() * 16 * n);
    let (row, column) = (top + thread % 32 / 4, left + thread % 32 / 4 * 2 * n);
    let mut sums = match operands.is_b_transposed {
        true => {
            let load = |k| operands.down_columns(column, k);
            accumulate::<T, M, COMPENSATED>(operands, row, load, transpose::<T>)
        }
        false => {
            let load = |k| operands.along_rows((operands.b, operands.columns), [column, 1], k);
            accumulate(operands, row, load, core::convert::identity)
        }
    };

    // A lane has 4·N neighbouring columns in each of its rows.
    let memory = shared::dynamic_shared_mem::<f32>();
    let place = |warp: u32, eight: u32, vec4: u32, lane: u32| {
        ((2 * m * warp + eight) * n + vec4) * PITCH + 4 * lane
    };
    for sixteen in 0..m {
        let rows = sums.take_rows();
        for (lower, vec4) in (0..2 * N).map(|i| (i / N, i % N)) {
            let sum = |column| rows.as_ref()[column % (2 * N) * 4 + 2 * lower + column / (2 * N)];
            let to = place(thread / 32, 2 * sixteen + lower as u32, vec4 as u32, thread % 32);
            memory.set_vector::<4>(to, from_fn(|i| sum(4 * vec4 + i)));
        }
    }
    thread::sync_threads();

    let mut index = thread;
    while index < 64 * m * n {
        no_unroll();
        let (row, vec4) = (index / (4 * n), index % (4 * n));
        let of_warp = |warp| -> [f32; 4] {
            memory.get_vector(place(warp, row / 8, vec4 % n, row % 8 * 4 + vec4 / n))
        };
        let mut total = [0.0; 4];
        for first in 0..threads / 128 {
            no_unroll();
            let [a, b, c, d] = from_fn(|i| of_warp(4 * first + i as u32));
            total = from_fn(|i| total[i] + ((a[i] + b[i]) + (c[i] + d[i])));
        }
        if left + 4 * vec4 < operands.columns {
            // SAFETY: each block has its own tile, and each thread its own vec4s.
            unsafe { store.store(&store.rows([top + row]), left + 4 * vec4, [total]) };
        }
        index += threads;
    }
}

/// A kernel, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<T: Element> {
    pub kernel: warpsmith_device::Kernel<(Operands<T>, Store<T>)>,
    /// Those of its tiles.
    pub rows: u32,
    pub is_compensated: bool,
    /// Those that its registers allow on a multiprocessor.
    pub warps: u32,
}

/// Defines a kernel for each tile, and a list of those that are built for a type. Each is launched with a block for
/// each tile: across along x, and down along z. A block has a multiple of four warps, and [`shared_bytes`] for each.
macro_rules! variants {
    ($($name:ident: $rows:literal, $compensated:literal, $warps:literal, $types:tt;)+) => {
        $(
            #[kernel(ampere, starts_early, threads = 32 * $warps, blocks = 1, instances $types)]
            pub fn $name<T: Element<Accumulator = f32>>(operands: Operands<T>, store: Store<T>) {
                multiply::<T, { $rows / 16 }, $compensated>(&operands, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub fn gemms<T: Element>() -> impl Iterator<Item = Variant<T>> {
            [$(
                $name::kernel().map(|kernel| Variant {
                    kernel,
                    rows: $rows,
                    is_compensated: $compensated,
                    warps: $warps,
                }),
            )+].into_iter().flatten()
        }
    };
}

// The tile's rows, whether it compensates, and the most warps.
variants! {
    sliced_16x32: 16, false, 16, (<f32>, <bf16>, <f16>);
    sliced_32x32: 32, false, 8, (<f32>, <bf16>, <f16>);
    sliced_compensated_32x32: 32, true, 8, (<f32>);
}
