//! A batch norm's statistics, from the sums that a warp has on the tensor cores.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use super::Store;
use crate::im2col::NOWHERE;
use crate::storage::Load;

/// The rows of C that each mean and variance is of: those of one tensor-core instruction.
pub const MOMENT_ROWS: u32 = 16;

/// The sum of some values, and that of their squared distances from their mean.
type Moments = [f32; 2];

/// Of twice `count` values, from those of each half. Nothing cancels, however far from zero they lie.
#[inline(always)]
fn merged([sum, squares]: Moments, [other_sum, other_squares]: Moments, count: u32) -> Moments {
    let gap = sum - other_sum;
    [sum + other_sum, GpuFloat::mul_add(gap * (0.5 / count as f32), gap, squares + other_squares)]
}

/// Stores the mean and the variance of each column's results, if they are wanted. The warp's rows start at `row`, and
/// are all in C or all outside it. `sums` is an array of four for each eight columns.
#[inline(always)]
pub fn store_moments<T: Element<Accumulator = f32>>(
    sums: &[f32],
    row: u32,
    columns: Range<u32>,
    store: &Store<T>,
) {
    let (Store { moments: out, epilogue, view, .. }, lane) = (store, opaque(warp::lane_id()));
    if out.is_empty() || row == NOWHERE {
        return;
    }
    // Eight lanes have the same eight of 32 columns, and each ends with one of those.
    let (own, share) =
        (columns.start + lane / 8 * 8 + lane % 4 * 2 + lane / 4 % 2, 1.0 / MOMENT_ROWS as f32);
    for (chunk, sums) in sums.as_chunks::<16>().0.iter().enumerate() {
        let mut moments: [Moments; 8] = from_fn(|i| {
            let [upper, lower] = [0, 2].map(|pair| sums[i / 2 * 4 + pair + i % 2]);
            [upper + lower, 0.5 * (upper - lower) * (upper - lower)]
        });
        // At each level a lane keeps half of its columns, and gives its partner the others.
        for half in (0..3).map(|level| 4 >> level) {
            let (distance, is_low) = (4 * half as u32, lane & (4 * half as u32) == 0);
            for i in 0..4 {
                if i < half {
                    let [low, high] = [moments[i], moments[i + half]];
                    let (kept, given) = if is_low { (low, high) } else { (high, low) };
                    let taken = given.map(|value| {
                        warp::warp_shuffle_xor(warp::FULL_MASK, value, distance, 32).0
                    });
                    moments[i] = merged(kept, taken, 8 / half as u32);
                }
            }
        }
        let (column, [sum, squares]) = (own + 32 * chunk as u32, moments[0]);
        if column < columns.end {
            let [bias] = epilogue.bias.load_or_zeros((column, !epilogue.bias.is_empty()));
            let index = row / MOMENT_ROWS * view.columns + column;
            // SAFETY: each warp has its own rows of a work tile, and each lane its own column.
            unsafe {
                out.write(index, GpuFloat::mul_add(sum, share, bias));
                out.write(out.len() as u32 / 2 + index, squares * share);
            }
        }
    }
}
