//! The consumers' step for short sums of `f32`, where error compensation is not exact enough.
//!
//! The `f64` tensor cores take the same fragments as `wgmma`, and are as quick as `f32` fused
//! multiply-adds. Their products are exact, so a sum is rounded to `f32` just once.

use core::array::from_fn;

use warpsmith_device::hopper::mma::mma_f64;
use warpsmith_device::hopper::swizzled;
use warpsmith_device::hopper::wgmma::{Accumulator, load_matrices};
use warpsmith_device::prelude::*;

use super::pipeline::Pipeline;
use super::{DEPTH, Fragments};

/// An `f64` takes two registers, so tiles are narrower than `wgmma`'s.
const MOST_COLUMNS: usize = 64;

/// A consumer warp's 16 rows over these steps, of a GEMM that is `depth` deep. `take` waits for a
/// stage and reads A from it.
#[inline(always)]
pub fn sum<S: Accumulator>(
    steps: core::ops::Range<u32>,
    depth: u32,
    stage: &mut Pipeline,
    take: impl Fn(u32, Pipeline) -> Fragments,
) -> S {
    let (mut blocks, lane) = ([[0.0_f64; 4]; MOST_COLUMNS / 8], warp::lane_id());
    for step in steps {
        let a = take(step, *stage);
        for slice in 0..4 {
            // Past the depth there are only zeros.
            if step * DEPTH + 8 * slice >= depth {
                continue;
            }
            let a = a[slice as usize].map(f64::from);
            for pair in 0..S::COLUMNS / 16 {
                let row = 16 * pair + lane / 16 * 8 + lane % 8;
                let b = load_matrices(stage.b(), swizzled(row, 8 * slice + lane / 8 % 2 * 4));
                for half in 0..2 {
                    let b = from_fn(|i| b[2 * half + i].into());
                    mma_f64(&mut blocks[2 * pair as usize + half], a, b);
                }
            }
        }
        stage.release_after_reads();
        *stage = stage.next();
    }
    let mut sums = S::ZERO;
    for (sum, &exact) in sums.as_mut().iter_mut().zip(blocks.as_flattened()) {
        *sum = exact as f32;
    }
    sums
}
