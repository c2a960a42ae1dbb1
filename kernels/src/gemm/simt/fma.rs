//! Multiplies with ordinary fused multiply-adds. The threads form a 16×16 square, and each has
//! `Q`×`Q` blocks of 4×4 sums, 64 rows and columns apart.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::{DEPTH, Tile};

/// A plain `f32` sum drifts as it grows, so it joins a second one after this many steps.
const STEPS_PER_RUN: u32 = 32;

type Blocks<T, const Q: usize> = [[[[T; 4]; 4]; Q]; Q];

/// A thread's part of a work tile's sums.
pub struct Accumulator<T, const Q: usize> {
    total: Blocks<T, Q>,
    run: Blocks<T, Q>,
}

/// This thread's first row and column. A warp covers 4×8 threads, so that each of its reads of a
/// tile is one transaction.
#[inline(always)]
fn corner() -> (u32, u32) {
    let (warp, lane) = (thread::thread_idx_x() / 32, thread::thread_idx_x() % 32);
    (4 * (warp / 2 * 4 + lane / 8), 4 * (warp % 2 * 8 + lane % 8))
}

/// Calls `visit` with the block and the element in it, each as (row, column), of every sum.
#[inline(always)]
fn each_sum<const Q: usize>(mut visit: impl FnMut(usize, usize, usize, usize)) {
    for n in 0..Q * Q * 16 {
        visit(n / (16 * Q), n / 4 % Q, n / (4 * Q) % 4, n % 4);
    }
}

impl<T: GpuFloat, const Q: usize> Accumulator<T, Q> {
    const NOTHING: Blocks<T, Q> = [[[[T::ZERO; 4]; 4]; Q]; Q];
    pub const ZERO: Self = Self { total: Self::NOTHING, run: Self::NOTHING };

    #[inline(always)]
    pub fn add_step(&mut self, a: Tile<T, Q>, b: Tile<T, Q>, step: u32) {
        let ((row, column), run) = (corner(), &mut self.run);
        for k in 0..DEPTH {
            let a: [[T; 4]; Q] = from_fn(|p| a.read(k, row + 64 * p as u32));
            let b: [[T; 4]; Q] = from_fn(|q| b.read(k, column + 64 * q as u32));
            each_sum::<Q>(|p, q, i, j| run[p][q][i][j] = a[p][i].mul_add(b[q][j], run[p][q][i][j]));
        }
        if step % STEPS_PER_RUN == STEPS_PER_RUN - 1 {
            self.close();
        }
    }

    /// Ends a run of steps.
    #[inline(always)]
    pub fn close(&mut self) {
        each_sum::<Q>(|p, q, i, j| self.total[p][q][i][j] += self.run[p][q][i][j]);
        self.run = Self::NOTHING;
    }

    /// One of the blocks: its four rows and first column in the work tile, and its values.
    #[inline(always)]
    pub fn block(&self, p: usize, q: usize) -> ([u32; 4], u32, [[T; 4]; 4]) {
        let (row, column) = corner();
        (from_fn(|i| row + (64 * p + i) as u32), column + 64 * q as u32, self.total[p][q])
    }
}
