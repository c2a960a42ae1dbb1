//! Takes a consumer warp's accumulator to the epilogue.
//!
//! They pass through shared memory, 32 columns at a time, so that eight lanes hold 128 bytes of one
//! row and the epilogue's accesses are whole cache lines.

use core::ops::Range;

use warpsmith_device::hopper::TILE_WIDTH;
use warpsmith_device::hopper::wgmma::Accumulator;
use warpsmith_device::prelude::*;

use crate::gemm::GemmEpilogue;

/// The rows of the warp's 16 that this lane stores.
#[inline(always)]
pub fn own_rows() -> [u32; 4] {
    let lane = opaque(warp::lane_id());
    [0, 4, 8, 12].map(|row| row + lane / 8)
}

/// `rows` are the rows of C that [`own_rows`] stand for.
#[inline(always)]
pub fn store_accumulator<S: Accumulator>(
    sums: S,
    rows: [u32; 4],
    columns: Range<u32>,
    staging: Shared<f32>,
    epilogue: &impl GemmEpilogue<f32>,
) {
    let lane = opaque(warp::lane_id());
    let at = |row: u32, column: u32| row * TILE_WIDTH + (column ^ (row % 4 * 8));
    let places = [0, 8, 16, 24]
        .map(|column| staging.part(at(lane / 4, column + lane % 4 * 2), 9 * TILE_WIDTH));
    let (pairs, _) = sums.as_ref().as_chunks::<2>();
    let put = |chunk: u32| {
        for i in 0..8 {
            places[i / 2].set_vector(i as u32 % 2 * 8 * TILE_WIDTH, pairs[8 * chunk as usize + i]);
        }
    };
    let (start, own_column) = (at(lane / 8, lane % 8 * 4), columns.start + lane % 8 * 4);
    let take = || {
        warp::sync_warp(warp::FULL_MASK);
        let vec4s = [0, 4, 8, 12].map(|row| staging.get_vector::<4>(start + row * TILE_WIDTH));
        warp::sync_warp(warp::FULL_MASK);
        vec4s
    };

    if let Some(fast) = epilogue.fast(sums.as_ref()) {
        let rows = fast.rows(rows);
        return fast.specialised(|fast| {
            for chunk in 0..S::COLUMNS / 32 {
                put(chunk);
                let (vec4s, column) = (take(), own_column + 32 * chunk);
                if column < columns.end {
                    // SAFETY: each block has its own work tile, each warp its own rows, and each
                    // lane its own part.
                    unsafe { fast.store(&rows, column, vec4s) };
                }
            }
        });
    }
    // A full epilogue is too long to repeat, so this stays a loop. Registers cannot be indexed by
    // its counter, so an inner loop that does unroll picks the chunk.
    let rows = epilogue.rows(rows);
    for wanted in 0..(columns.end - columns.start).div_ceil(32) {
        for chunk in 0..S::COLUMNS / 32 {
            if chunk == wanted {
                put(chunk);
            }
        }
        if epilogue.takes_runs() {
            let (vec4s, column) = (take(), own_column + 32 * wanted);
            if column < columns.end {
                // SAFETY: as above.
                unsafe { epilogue.store(&rows, column, vec4s) };
            }
            continue;
        }
        // One element at a time, neighbouring lanes must still have neighbouring columns.
        warp::sync_warp(warp::FULL_MASK);
        for across in (0..opaque(4)).map(|eighth| 8 * eighth + lane % 8) {
            let sums =
                [0, 4, 8, 12].map(|row| [staging.get(at(lane / 8, across) + row * TILE_WIDTH)]);
            let column = columns.start + 32 * wanted + across;
            if column < columns.end {
                // SAFETY: as above.
                unsafe { epilogue.store(&rows, column, sums) };
            }
        }
        warp::sync_warp(warp::FULL_MASK);
    }
}
