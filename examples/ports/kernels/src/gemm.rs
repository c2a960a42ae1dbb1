//! `C = A·Bᵀ` on tensor cores, from `f16` into `f32`. While one pair of tiles is multiplied, `cp.async`
//! fetches the next.

use core::array::from_fn;

use warpsmith_device::ampere::{commit_copies, mma_sync, wait_for_copies};
use warpsmith_device::f16;
use warpsmith_device::prelude::*;

/// Eight warps, each with 64 rows and 32 columns of a block's square of C.
pub const THREADS: u32 = 256;
pub const SIDE: u32 = 128;

const DEPTH: u32 = 32;

type Tile = crate::tiles::Tile<SIDE, DEPTH>;

/// A block for each square of C: its columns along x, and its rows along y. `n` is even, and `k` a
/// multiple of eight.
#[kernel(ampere, threads = THREADS, blocks = 2)]
pub fn gemm(a: Input<f16>, b: Input<f16>, c: Output<f32>, m: u32, n: u32, k: u32) {
    let memory = shared_array![f16; 4 * Tile::LEN as usize];
    let stage = |step: u32| -> [Tile; 2] {
        from_fn(|i| {
            crate::tiles::Tile(memory.part((step % 2 * 2 + i as u32) * Tile::LEN, Tile::LEN))
        })
    };
    let (top, left) = (thread::block_idx_y() * SIDE, thread::block_idx_x() * SIDE);
    let fetch = |step: u32| {
        stage(step)[0].fetch::<THREADS>(a, [m, k], [top, step * DEPTH]);
        stage(step)[1].fetch::<THREADS>(b, [n, k], [left, step * DEPTH]);
        commit_copies();
    };
    let (warp, lane) = (thread::thread_idx_x() / 32, warp::lane_id());
    let (row, column) = (warp / 4 * 64, warp % 4 * 32);

    let mut sums = [[[0.0; 4]; 4]; 4];
    fetch(0);
    for step in 0..k.div_ceil(DEPTH) {
        wait_for_copies::<0>();
        thread::sync_threads();
        if (step + 1) * DEPTH < k {
            fetch(step + 1);
        }
        let [a, b] = stage(step);
        for depth in (0..DEPTH / 16).map(|slice| 16 * slice) {
            let b: [_; 2] = from_fn(|j| b.b(column + 16 * j as u32, depth));
            for i in 0..4 {
                let a = a.a(row + 16 * i as u32, depth);
                for j in 0..4 {
                    mma_sync(&mut sums[i][j], a, b[j / 2][j % 2]);
                }
            }
        }
    }
    for i in 0..8 {
        for j in 0..4 {
            let (row, column) =
                (top + row + 8 * i as u32 + lane / 4, left + column + 8 * j as u32 + lane % 4 * 2);
            let pair: [f32; 2] = from_fn(|place| sums[i / 2][j][i % 2 * 2 + place]);
            if row < m && column < n {
                // SAFETY: each lane has its own elements.
                unsafe { c.write_vector(row * n + column, pair) };
            }
        }
    }
}
