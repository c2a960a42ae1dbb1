//! The commonest epilogue: at most a bias and a clamp or a sigmoid, into an ordinary matrix.
//!
//! A warp finishes its sums where they are, lays them out as tiles of 16 rows, and leaves those to TMA. So it
//! is multiplying again while they are being stored, and needs neither addresses nor tests for the edges.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::hopper::wgmma::store_matrices;
use warpsmith_device::hopper::{
    TILE_WIDTH, TensorMap, commit_stores, fence_async_proxy, swizzled, wait_for_stores,
};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, cast};

use crate::epilogue::{EpilogueOp, sigmoid};
use crate::gemm::Store;
use crate::gemm::write_back::STAGING_LEN;
use crate::storage::Load;

/// Most of the card's cache. A larger result is stored a twentieth faster if it streams, and a smaller one a little
/// slower.
const CACHED_BYTES: usize = 32 << 20;

/// A lane's sums in 32 columns: for each eight, a pair in the warp's upper rows and one in its lower.
type Fragments = [[[f32; 2]; 2]; 4];

/// Where a warp's 16 rows go.
pub struct Target<'a> {
    pub map: &'a TensorMap,
    /// The first row's x, y and image in the map.
    pub corner: [i32; 3],
    pub columns: Range<u32>,
}

/// Waits until the warp's staging may be written, but for the tiles of its last `PENDING` stores.
#[inline(always)]
pub fn reclaim_staging<const PENDING: usize>() {
    if warp::lane_id() == 0 {
        wait_for_stores::<PENDING>();
    }
    warp::sync_warp(warp::FULL_MASK);
}

/// Stores the sums as `U`, which is `T` or, for a [wide](crate::epilogue::Epilogue::is_wide) result, `f32`. They
/// fill whole tiles, of which the staging holds one or two.
#[inline(always)]
pub fn store<T: Element<Accumulator = f32>, U: Element<Accumulator = f32>>(
    sums: &[f32],
    Target { map, corner: [x, y, image], columns }: Target,
    (staging, tiles): (Shared<f32>, u32),
    result: &Store<T>,
) {
    let (lane, parts) = (opaque(warp::lane_id()), 4 / size_of::<U>() as u32);
    let streams = result.epilogue.out.len() > CACHED_BYTES / size_of::<T>();
    let is_wide = T::DTYPE != U::DTYPE;
    let (all, _) = sums.as_chunks::<16>();
    for chunk in 0..all.len() as u32 / parts {
        let first = columns.start + 32 * parts * chunk;
        if first >= columns.end {
            return;
        }
        match tiles {
            _ if chunk < tiles => {}
            1 => reclaim_staging::<0>(),
            _ => reclaim_staging::<1>(),
        }
        let tile = staging.part(chunk % tiles * STAGING_LEN, STAGING_LEN);
        for part in 0..parts {
            let mut values: Fragments = cast(all[(parts * chunk + part) as usize]);
            if !is_wide {
                finish(&mut values, first + 32 * part + lane % 4 * 2..columns.end, result);
            }
            match U::IS_HALF {
                true => put_pairs::<U>(values, [lane, part], tile),
                false => put_words(values, lane, tile),
            }
        }
        fence_async_proxy();
        warp::sync_warp(warp::FULL_MASK);
        if lane == 0 {
            // SAFETY: each block has its own work tile, and each warp its own rows.
            unsafe { map.store_tiled([(first / parts) as i32, x, y, image], tile, streams) };
            commit_stores();
        }
    }
}

/// The lane's first pair is at the start of `columns`.
#[inline(always)]
fn finish<T: Element<Accumulator = f32>>(
    values: &mut Fragments,
    columns: Range<u32>,
    result: &Store<T>,
) {
    let (epilogue, all) = (&result.epilogue, values.as_flattened_mut().as_flattened_mut());
    if !epilogue.bias.is_empty() {
        let bias: [[f32; 2]; 4] = from_fn(|eight| {
            let column = columns.start + 8 * eight as u32;
            epilogue.bias.load_or_zeros((result.view.group_start() + column, column < columns.end))
        });
        (0..16).for_each(|i| all[i] += bias[i / 4][i % 2]);
    }
    match epilogue.op {
        EpilogueOp::Clamp => (0..16).for_each(|i| all[i] = epilogue.clamp.apply_bounded(all[i])),
        EpilogueOp::Sigmoid => (0..16).for_each(|i| all[i] = sigmoid(all[i])),
        _ => {}
    }
}

#[inline(always)]
fn put_words(values: Fragments, lane: u32, tile: Shared<f32>) {
    // The swizzle leaves two neighbouring rows in the same banks, so odd rows start with their other half.
    let (row, other) = (lane / 4, lane & 4 != 0);
    let start = swizzled(row, 16 * u32::from(other) + lane % 4 * 2);
    for (eight, lower) in (0..8).map(|i| (i / 2, i % 2)) {
        let pair = from_fn(|i| {
            let [own, swapped] = [values[eight][lower][i], values[eight ^ 2][lower][i]];
            if other { swapped } else { own }
        });
        tile.set_vector::<2>((start ^ (8 * eight as u32)) + 8 * TILE_WIDTH * lower as u32, pair);
    }
}

/// Into one `half` of the tile's columns.
#[inline(always)]
fn put_pairs<H: Element>(values: Fragments, [lane, half]: [u32; 2], tile: Shared<f32>) {
    let start = swizzled(lane % 16, lane / 16 * 4);
    for sixteen in 0..2 {
        let words = from_fn(|i| H::narrow_to_word(values[2 * sixteen + i / 2][i % 2]));
        store_matrices(tile, start ^ (16 * half + 8 * sixteen as u32), words);
    }
}
