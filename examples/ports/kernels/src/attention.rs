//! Flash attention: `softmax(Q·Kᵀ / √64)·V`, with no matrix of scores in memory.
//!
//! A warp keeps 16 queries and walks through the keys. The sums of the first product already lie in
//! the lanes that need them as the `a` of the second, so the scores never leave their registers.

use core::array::from_fn;
use core::f32::consts::LOG2_E;

use warpsmith_device::ampere::{commit_copies, mma_sync, wait_for_copies};
use warpsmith_device::f16;
use warpsmith_device::prelude::*;
use warpsmith_device::warp::{FULL_MASK, warp_shuffle_xor};

pub const THREADS: u32 = 128;

/// The width of a head, the queries of a block, and the keys of a step.
pub const SIDE: u32 = 64;

/// 1 / √64, for powers of two.
const SCALE: f32 = LOG2_E / 8.0;

type Tile = crate::tiles::Tile<SIDE, SIDE>;

/// Combines the values of the four lanes that share a row.
fn across_row(value: f32, combine: impl Fn(f32, f32) -> f32) -> f32 {
    (1..3)
        .fold(value, |value, lanes| combine(value, warp_shuffle_xor(FULL_MASK, value, lanes, 32).0))
}

/// Each array is `[head][token][SIDE]`. A block for each `SIDE` tokens along x, and each head along
/// y.
#[kernel(ampere, threads = THREADS)]
pub fn attention(q: Input<f16>, k: Input<f16>, v: Input<f16>, y: Output<f16>, tokens: u32) {
    let memory = shared_array![f16; 2 * Tile::LEN as usize];
    let [keys, values]: [Tile; 2] =
        from_fn(|i| crate::tiles::Tile(memory.part(i as u32 * Tile::LEN, Tile::LEN)));
    let head = thread::block_idx_y() * tokens * SIDE;
    let fetch = |tile: Tile, from: Input<f16>, first: u32| {
        tile.fetch::<THREADS>(from.part(head, tokens * SIDE), [tokens, SIDE], [first, 0]);
        commit_copies();
    };
    let arrive = || {
        wait_for_copies::<0>();
        thread::sync_threads();
    };
    let (top, row, lane) =
        (thread::block_idx_x() * SIDE, thread::thread_idx_x() / 32 * 16, warp::lane_id());
    fetch(values, q, top);
    fetch(keys, k, 0);
    arrive();
    let queries: [_; 4] = from_fn(|slice| values.a(row, 16 * slice as u32));

    // A lane has parts of two rows, eight apart. In `sums` and `scores` they are `i / 2`.
    let (mut sums, mut greatest, mut totals) = ([[0.0_f32; 4]; 8], [f32::MIN; 2], [0.0_f32; 2]);
    for first in (0..tokens.div_ceil(SIDE)).map(|step| step * SIDE) {
        arrive();
        fetch(values, v, first);
        let mut scores = [[0.0; 4]; 8];
        for (slice, j) in (0..16).map(|n| (n / 4, n % 4)) {
            let b = keys.b(16 * j as u32, 16 * slice as u32);
            (0..2).for_each(|half| mma_sync(&mut scores[2 * j + half], queries[slice], b[half]));
        }
        arrive();
        if first + SIDE < tokens {
            fetch(keys, k, first + SIDE);
        } else {
            let is_key =
                |j: usize, i: usize| first + (8 * j + i % 2) as u32 + lane % 4 * 2 < tokens;
            scores = from_fn(|j| {
                from_fn(|i| if is_key(j, i) { scores[j][i] } else { f32::NEG_INFINITY })
            });
        }
        for r in 0..2 {
            let own = (0..16).fold(greatest[r], |most, n| most.max(scores[n / 2][2 * r + n % 2]));
            let most = across_row(own, f32::max);
            let fading = ((greatest[r] - most) * SCALE).exp2();
            (greatest[r], totals[r]) = (most, totals[r] * fading);
            for (j, i) in (0..16).map(|n| (n / 2, 2 * r + n % 2)) {
                scores[j][i] = scores[j][i].mul_add(SCALE, -most * SCALE).exp2();
                totals[r] += scores[j][i];
                sums[j][i] *= fading;
            }
        }
        for slice in 0..4 {
            let a = from_fn(|m| {
                f16::narrow_pair(from_fn(|i| scores[2 * slice + m / 2][m % 2 * 2 + i]))
            });
            for j in 0..4 {
                let b = values.b_transposed(16 * slice as u32, 16 * j as u32);
                (0..2).for_each(|half| mma_sync(&mut sums[2 * j + half], a, b[half]));
            }
        }
    }
    for r in 0..2 {
        let (token, scale) =
            (top + row + 8 * r as u32 + lane / 4, 1.0 / across_row(totals[r], |a, b| a + b));
        if token < tokens {
            let y = y.part(head + token * SIDE + lane % 4 * 2, SIDE);
            for j in 0..8 {
                let pair = f16::narrow_pair(from_fn(|i| sums[j][2 * r + i] * scale));
                // SAFETY: each lane has its own elements.
                unsafe { y.write_vector(8 * j, pair) };
            }
        }
    }
}
