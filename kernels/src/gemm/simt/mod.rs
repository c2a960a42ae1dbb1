//! The SIMT main loop, for any GPU: tiles in shared memory, the accumulator in registers.
//!
//! A block of 256 threads takes one work tile, a square of 64·`Q` rows and columns. While it
//! multiplies one step's tiles, the next step's elements are on their way to its registers.

mod fma;

mod tile;

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, bf16, f16};

pub use tile::shared_bytes;

use super::{GemmEpilogue, Matrix, Source, Store, TileScheduler};
use fma::Accumulator;
use tile::Tile;

use crate::storage::Wide;

pub const THREADS: u32 = 256;

/// The k that one step covers.
pub const DEPTH: u32 = 16;

/// Does this block's work tile.
#[inline(always)]
pub fn multiply<T: GpuFloat, const Q: usize>(
    a: &impl Source<T>,
    b: &impl Source<T>,
    scheduler: &TileScheduler,
    epilogue: &impl GemmEpilogue<T>,
) {
    let (work_tile, side) = (scheduler.get(thread::block_idx_x()), Tile::<T, Q>::SIDE);
    let (a_rows, a_k) = Tile::<T, Q>::share(a.is_transposed());
    let (b_rows, b_k) = Tile::<T, Q>::share(b.is_transposed());
    let a_rows = a.rows(a_rows.map(|row| work_tile.row_tile * side + row));
    let b_rows = b.rows(b_rows.map(|row| work_tile.column_tile * side + row));

    // Turn `i` fetches step `i` into registers, moves step `i − 1` from there into one set of tiles,
    // and multiplies step `i − 2` from the other. Half of the warps multiply first and half last,
    // so that one half's loads and stores hide behind the other's arithmetic.
    let (mut sums, mut fetched) = (Accumulator::<T, Q>::ZERO, [[[T::ZERO; 4]; Q]; 2]);
    let (steps, multiplies_first) =
        (work_tile.steps.len() as u32, thread::thread_idx_x() < THREADS / 2);
    let tiles = |step: u32| [0, 1].map(|operand| Tile::new(step % 2 * 2 + operand));
    for turn in 0..steps + 2 {
        let mut advance = || {
            if (1..=steps).contains(&turn) {
                tiles(turn - 1)[0].fill(a.is_transposed(), fetched[0]);
                tiles(turn - 1)[1].fill(b.is_transposed(), fetched[1]);
            }
            if turn < steps {
                let k = (work_tile.steps.start + turn) * DEPTH;
                fetched = [a.vec4s(&a_rows, k + a_k), b.vec4s(&b_rows, k + b_k)];
            }
        };
        if !multiplies_first {
            advance();
        }
        if turn >= 2 {
            sums.add_step(tiles(turn)[0], tiles(turn)[1], turn - 2);
        }
        if multiplies_first {
            advance();
        }
        thread::sync_threads();
    }
    sums.close();

    // This stays a loop, to keep the epilogue's code from being repeated. Registers cannot be
    // indexed by its counter, so an inner loop that does unroll picks the block.
    for wanted in 0..opaque((Q * Q) as u32) {
        let (mut rows, mut column, mut vec4s) = sums.block(0, 0);
        for block in 1..Q * Q {
            if block as u32 == wanted {
                (rows, column, vec4s) = sums.block(block / Q, block % Q);
            }
        }
        let column = work_tile.column_tile * side + column;
        if column < scheduler.columns {
            let rows = epilogue.rows(
                rows.map(|row| scheduler.output_row(&work_tile, work_tile.row_tile * side + row)),
            );
            // SAFETY: each block has its own work tile, and each thread its own part of it.
            unsafe { epilogue.store(&rows, column, vec4s) };
        }
    }
}

/// A block of [`THREADS`] for each work tile, with [`shared_bytes`] of shared memory.
#[kernel(threads = THREADS, blocks = 8 / size_of::<Wide<T>>())]
pub fn gemm_simt_64<T: Element>(
    a: Matrix<T>,
    b: Matrix<T>,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<Wide<T>, 1>(&a, &b, &scheduler, &store);
}

/// As [`gemm_simt_64()`]. In `f64` these sums would not fit in registers.
#[kernel(threads = THREADS, blocks = 1, instances(<f32>, <bf16>, <f16>))]
pub fn gemm_simt_128<T: Element>(
    a: Matrix<T>,
    b: Matrix<T>,
    scheduler: TileScheduler,
    store: Store<T>,
) {
    multiply::<Wide<T>, 2>(&a, &b, &scheduler, &store);
}
