//! `mma.sync`, `ldmatrix` and `stmatrix`.

use std::array::from_fn;

use warpsmith_tiers::Capability;

use crate::tensor_core::{TF32_BITS, truncated};
use crate::thread::require;
use crate::warp::{Words, exchange, lane_id};

/// `ldmatrix.x4`: each lane names a 16-byte row, and gets one word of each of four 8-row matrices.
#[track_caller]
pub fn load_matrices(row: Words, transposed: bool) -> Words {
    exchange(!0, row, |rows, lane| {
        let (g, t) = (lane / 4, lane % 4);
        let in_column = |row: usize| rows[row][g / 2] >> (16 * (g % 2)) & 0xffff;
        from_fn(|m| match transposed {
            false => rows[8 * m + g][t],
            true => in_column(8 * m + 2 * t) | in_column(8 * m + 2 * t + 1) << 16,
        })
    })
}

/// `stmatrix.x4`: each lane gives one word of each of four 8-row matrices, and gets the row that it is to store.
#[track_caller]
pub fn row_of_matrices(words: Words) -> Words {
    require(Capability::Wgmma, "stmatrix");
    exchange(!0, words, |lanes, lane| from_fn(|t| lanes[lane % 8 * 4 + t][lane / 8]))
}

/// This lane's part of `mma.sync.m16n8k16`, whose words each hold a `pair` of neighbours along k.
#[track_caller]
pub fn mma_half(sums: &mut [f32; 4], a: Words, b: [u32; 2], pair: fn(u32) -> [f32; 2]) {
    require(Capability::HalfMmaSync, "mma.sync in 16 bits");
    multiply(sums, a, b, |a, b| {
        (0..2).map(|k| f64::from(pair(a)[k]) * f64::from(pair(b)[k])).sum()
    });
}

/// This lane's part of `mma.sync.m16n8k8`.
#[track_caller]
pub fn mma_tf32(sums: &mut [f32; 4], a: [f32; 4], b: [f32; 2]) {
    require(Capability::Tf32MmaSync, "mma.sync in TF32");
    let value = |word: u32| f64::from(f32::from_bits(word & TF32_BITS));
    multiply(sums, a.map(f32::to_bits), b.map(f32::to_bits), |a, b| value(a) * value(b));
}

/// A row has eight words. Lane `4g + t` gives words `t` and `t + 4` of rows `g` and `g + 8` of A, and
/// of row `g` of B.
#[track_caller]
fn multiply(sums: &mut [f32; 4], a: Words, b: [u32; 2], product: impl Fn(u32, u32) -> f64) {
    let a_rows: [[u32; 8]; 2] = exchange(!0, a, |lanes, lane| {
        from_fn(|half| from_fn(|k| lanes[lane / 4 * 4 + k % 4][k / 4 * 2 + half]))
    });
    let b_rows: [[u32; 8]; 2] = exchange(!0, [b[0], b[1], 0, 0], |lanes, lane| {
        from_fn(|pair| from_fn(|k| lanes[(lane % 4 * 2 + pair) * 4 + k % 4][k / 4]))
    });
    for (index, sum) in sums.iter_mut().enumerate() {
        let products = a_rows[index / 2].iter().zip(b_rows[index % 2]).map(|(&a, b)| product(a, b));
        *sum = truncated(f64::from(*sum) + products.sum::<f64>());
    }
}

/// This lane's part of `mma.sync.m16n8k8` in `f64`.
#[track_caller]
pub fn mma_f64(sums: &mut [f64; 4], a: [f64; 4], b: [f64; 2]) {
    require(Capability::MmaSync, "mma.sync in f64");
    let (g, t) = (lane_id() as usize / 4, lane_id() as usize % 4);
    let rows = [line_of([a[0], a[2]], [g]), line_of([a[1], a[3]], [g])];
    let columns = line_of(b, [2 * t, 2 * t + 1]);
    for (index, sum) in sums.iter_mut().enumerate() {
        let ([row], column) = (rows[index / 2], columns[index % 2]);
        *sum = row.iter().zip(column).fold(*sum, |sum, (a, b)| a.mul_add(b, sum));
    }
}

/// All eight values of k from each of some groups of four lanes, of which lane `t` gives its values
/// for k = t and k = t + 4.
#[track_caller]
fn line_of<const N: usize>(own: [f64; 2], groups: [usize; N]) -> [[f64; 8]; N] {
    let given = from_fn(|word| (own[word / 2].to_bits() >> (32 * (word % 2))) as u32);
    exchange(!0, given, |lanes, _| {
        groups.map(|group| {
            from_fn(|k| {
                let words = &lanes[4 * group + k % 4][k / 4 * 2..];
                f64::from_bits(u64::from(words[1]) << 32 | u64::from(words[0]))
            })
        })
    })
}
