//! Takes 16 rows of a warp's sums from the tensor cores' layout to the epilogue.
//!
//! They pass through shared memory, 32 columns at a time, so that eight lanes hold neighbouring
//! columns of one row. In `f32` that makes the epilogue's accesses whole cache lines.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, cast};

use super::residual::{Fetched, ResidualEpilogue};
use crate::gemm::{FastEpilogue, GemmEpilogue, Store};

const TILE_WIDTH: u32 = 32;

/// The shared memory that a warp needs.
pub const STAGING_LEN: u32 = 16 * TILE_WIDTH;

/// The rows of the warp's 16 that this lane stores.
#[inline(always)]
pub fn own_rows() -> [u32; 4] {
    let lane = opaque(warp::lane_id());
    [0, 4, 8, 12].map(|row| row + lane / 8)
}

/// `rows` are the rows of C that [`own_rows`] stand for. `sums` is an array of four for each eight
/// columns. A loop that has a quicker way for the commonest epilogue leaves out the `FAST` one.
#[inline(always)]
pub fn store_accumulator<T: Element<Accumulator = f32>, S: AsRef<[f32]>, const FAST: bool>(
    sums: S,
    rows: [u32; 4],
    columns: Range<u32>,
    staging: Shared<f32>,
    epilogue: &Store<T>,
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
    // Registers cannot be indexed by a loop's counter, so an inner loop that unrolls picks the chunk.
    let put_in_loop = |wanted: u32| {
        for chunk in 0..const { size_of::<S>() as u32 / 64 } {
            if chunk == wanted {
                put(chunk);
            }
        }
    };
    let chunks = (columns.end - columns.start).div_ceil(32);
    let (start, own_column) = (at(lane / 8, lane % 8 * 4), columns.start + lane % 8 * 4);
    let take = || {
        warp::sync_warp(warp::FULL_MASK);
        let vec4s = [0, 4, 8, 12].map(|row| staging.get_vector::<4>(start + row * TILE_WIDTH));
        warp::sync_warp(warp::FULL_MASK);
        vec4s
    };

    if FAST && let Some(fast) = epilogue.fast(sums.as_ref()) {
        let rows = fast.rows(rows);
        return fast.specialised(|fast| {
            for chunk in 0..const { size_of::<S>() as u32 / 64 } {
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
    if epilogue.is_residual && epilogue.is_sound(sums.as_ref()) {
        let residual = ResidualEpilogue::new(epilogue, rows);
        // In 16 bits the waits for memory would set the pace, so both tensors' loads for two chunks share one. Only
        // the loops without the `FAST` epilogue leave the registers for that.
        let (fetches, mut fetched) = (T::IS_HALF && !FAST, [Fetched::default(); 2]);
        for wanted in 0..chunks {
            no_unroll();
            let column = own_column + 32 * wanted;
            if fetches {
                fetched = match wanted % 2 {
                    0 => from_fn(|next| residual.fetch(column + 32 * next as u32, columns.end)),
                    _ => [fetched[1]; 2],
                };
            }
            put_in_loop(wanted);
            let vec4s = take();
            let load = |which: usize| match fetches {
                true => fetched[0][which].map(|words| cast(words.map(T::widen_word))),
                false => residual.load(which, column),
            };
            if column < columns.end {
                // SAFETY: as above.
                unsafe { residual.store(column, vec4s, load) };
            }
        }
        return;
    }
    // A full epilogue is too long to repeat, so this stays a loop.
    let rows = epilogue.rows(rows);
    for wanted in 0..chunks {
        put_in_loop(wanted);
        if epilogue.is_vec4 {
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

/// As [`store_accumulator`] with a fast epilogue, for the 16 rows from `rows(0)` on, but by shuffles. That has fewer
/// instructions, and stores a row's 16 columns at a time, which suits a small tile.
#[inline(always)]
pub fn store_by_shuffles<T: Element<Accumulator = f32>>(
    sums: &[f32],
    rows: impl Fn(u32) -> u32,
    columns: Range<u32>,
    fast: &FastEpilogue<T>,
) {
    let lane = warp::lane_id();
    let (rows, is_odd) = (fast.rows([0, 8].map(|lower| rows(lane / 4 + lower))), lane % 2 == 1);
    let (sixteens, _) = sums.as_chunks::<8>();
    for sixteen in 0..sixteens.len() {
        // Of two neighbouring lanes, one ends up with a vec4 of the left eight columns, and one of the right.
        let vec4s = [0, 2].map(|lower| {
            let [left, right] = [0, 4].map(|at| [0, 1].map(|i| sixteens[sixteen][at + lower + i]));
            let given = if is_odd { left } else { right };
            let taken = given.map(|sum| warp::warp_shuffle_xor(warp::FULL_MASK, sum, 1, 32).0);
            cast(if is_odd { [taken, right] } else { [left, taken] })
        });
        let column = columns.start + 16 * sixteen as u32 + lane % 2 * 8 + (lane & 2) * 2;
        if column < columns.end {
            // SAFETY: each block has its own work tile, each warp its own rows, and each lane its own part.
            unsafe { fast.store::<2, 4>(&rows, column, vec4s) };
        }
    }
}
