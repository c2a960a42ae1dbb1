//! `wgmma`, and the number formats of the tensor cores.
//!
//! In all of their register layouts, lane `4g + t` holds row `g` (and `g + 8`) and the `t`-th part
//! of the columns.

use std::ops::Range;
use std::panic::Location;

use warpsmith_tiers::Capability;

use crate::WARP;
use crate::block::{self, Block};
use crate::fault::{FaultKind, Line, Problem};
use crate::history::Event;
use crate::memory::{Access, shared_bytes, swizzled};
use crate::scheduler::attempt;
use crate::thread::require;
use crate::warp::{Words, collect};

/// The bits of an `f32` that a TF32 product reads.
pub(crate) const TF32_BITS: u32 = !0x1fff;

/// What the 32-bit words of an operand hold.
#[derive(Clone, Copy)]
pub enum Operands {
    Tf32,
    Bf16Pairs,
    /// With the function that widens one.
    F16Pairs(fn(u16) -> f32),
}

impl Operands {
    #[inline]
    fn unpack(self, word: u32) -> [f64; 2] {
        match self {
            Self::Tf32 => [f32::from_bits(word & TF32_BITS), 0.0],
            Self::Bf16Pairs => [word << 16, word & 0xffff_0000].map(f32::from_bits),
            Self::F16Pairs(widen) => [word as u16, (word >> 16) as u16].map(widen),
        }
        .map(f64::from)
    }
}

/// Clears the lowest `dropped` bits, rounding to nearest and ties to even.
pub(crate) fn round_off(value: f32, dropped: u32) -> f32 {
    if value.is_nan() {
        return f32::NAN;
    }
    let bits = value.to_bits();
    let below_half = (1 << (dropped - 1)) - 1;
    f32::from_bits((bits + below_half + (bits >> dropped & 1)) >> dropped << dropped)
}

/// `cvt.rn.tf32.f32`, which came with `wgmma`. Before that it is `cvt.rna`, whose ties go away from zero.
pub fn round_to_tf32(value: f32) -> f32 {
    let ties_away = !crate::thread::launch().capabilities.contains(&Capability::Wgmma);
    round_off(f32::from_bits(value.to_bits() | u32::from(ties_away && value.is_finite())), 13)
}

/// `cvt.rn.bf16x2.f32`.
pub fn pack_bf16(upper: f32, lower: f32) -> u32 {
    round_off(upper, 16).to_bits() | round_off(lower, 16).to_bits() >> 16
}

/// Tensor cores round their sums toward zero, which is why long sums drift.
pub(crate) fn truncated(sum: f64) -> f32 {
    f64::from_bits(sum.to_bits() >> 29 << 29) as f32
}

fn words(bytes: &[u8]) -> Words {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| u32::from_ne_bytes(words[index]))
}

/// This lane's part of `wgmma.m64nNk8` (or `k16`), with A in registers and B, `b_rows` rows of it,
/// K-major with the 128-byte swizzle at shared address `b`.
#[track_caller]
pub fn wgmma(
    sums: &mut [f32],
    a: Words,
    b: u32,
    b_rows: usize,
    operands: Operands,
    accumulate: bool,
) {
    require(Capability::Wgmma, "wgmma");
    let (columns, line) = (2 * sums.len(), Location::caller());
    if let Some(lanes) = collect(a) {
        attempt(|block| {
            if columns > b_rows || b % 1024 >= 128 {
                let what = "out of bounds or misaligned: wgmma's B tile";
                return Err(FaultKind::OutOfBounds.because(what));
            }
            multiply(block, &lanes, b, columns, operands, line)
        });
    }
    take_products(sums, accumulate);
}

/// An operand in shared memory, with the 128-byte swizzle.
#[derive(Clone, Copy)]
pub struct Tile {
    /// The instruction's matrix descriptor.
    pub descriptor: u64,
    /// Whether it is MN-major.
    pub is_transposed: bool,
    /// How many the kernel has set aside for it.
    pub rows: usize,
}

impl Tile {
    /// The eight words of k in each of `rows`, as pairs. The rows start and end at multiples of eight.
    fn read(
        self,
        block: &mut Block,
        rows: Range<u32>,
        operands: Operands,
        line: Line,
    ) -> Result<Vec<[f64; 16]>, Problem> {
        let [start, leading, stride] =
            [0, 16, 32].map(|field| (self.descriptor >> field) as u32 % (1 << 14) * 16);
        if rows.end as usize > self.rows || start % 1024 >= 128 {
            return Err(
                FaultKind::OutOfBounds.because("out of bounds or misaligned: a tile of wgmma")
            );
        }
        let read = Event { is_async_proxy: true, ..block.own(Access::Read, line) };
        let mut values = vec![[0.0; 16]; rows.len()];
        let (row_step, k_step) = if self.is_transposed { (8, 1) } else { (1, 8) };
        for row in rows.clone().step_by(row_step) {
            for k in (0..16).step_by(k_step) {
                let address = swizzled(match self.is_transposed {
                    true => {
                        start + row / 64 * leading + k / 8 * stride + k % 8 * 128 + row % 64 * 2
                    }
                    false => start + row / 8 * stride + row % 8 * 128 + k * 2,
                });
                block.access_shared(address, 16, read)?;
                let (row, k) = ((row - rows.start) as usize, k as usize);
                let chunk =
                    words(shared_bytes(block, address, 16)?).map(|word| operands.unpack(word));
                for (i, &value) in chunk.as_flattened().iter().enumerate() {
                    let (row, k) = if self.is_transposed { (row + i, k) } else { (row, k + i) };
                    values[row][k] = value;
                }
            }
        }
        Ok(values)
    }
}

/// This lane's part of `wgmma`, with both operands in shared memory.
#[track_caller]
pub fn wgmma_on_tiles(sums: &mut [f32], [a, b]: [Tile; 2], operands: Operands) {
    require(Capability::Wgmma, "wgmma");
    let (columns, line) = (2 * sums.len() as u32, Location::caller());
    if collect([0; 4]).is_some() {
        attempt(|block| {
            let warp = block.thread / WARP;
            let first_row = warp as u32 % 4 * 16;
            let a = a.read(block, first_row..first_row + 16, operands, line)?;
            let product = |b: [f64; 16]| {
                std::array::from_fn(|row| a[row].iter().zip(b).map(|(a, b)| a * b).sum())
            };
            block.warps[warp].products =
                b.read(block, 0..columns, operands, line)?.into_iter().map(product).collect();
            Ok(())
        });
    }
    take_products(sums, true);
}

/// Gives this lane its part of what its warp has multiplied.
fn take_products(sums: &mut [f32], accumulate: bool) {
    block::with(|block| {
        let (products, lane) = (&block.warps[block.thread / WARP].products, block.thread % WARP);
        for (sums, columns) in sums.chunks_exact_mut(4).zip(products.chunks_exact(8)) {
            for (i, sum) in sums.iter_mut().enumerate() {
                let product = columns[2 * (lane % 4) + i % 2][lane / 4 + i / 2 * 8];
                *sum = truncated(if accumulate { f64::from(*sum) + product } else { product });
            }
        }
    });
}

/// `wgmma.wait_group`. A product ends for all lanes at once, and has used up what they read for it.
#[track_caller]
pub fn wait() {
    block::with(|block| block.order.consume_reads(block.thread));
    crate::warp::sync(!0);
}

/// Works out the running warp's 16 rows of a `wgmma`, column by column.
fn multiply(
    block: &mut Block,
    lanes: &[Words; WARP],
    b: u32,
    columns: usize,
    operands: Operands,
    line: Line,
) -> Result<(), Problem> {
    let a: [[[f64; 16]; 2]; 8] = std::array::from_fn(|k| {
        let word = |row: usize| lanes[row % 8 * 4 + k % 4][k / 4 * 2 + row / 8];
        [0, 1].map(|half| std::array::from_fn(|row| operands.unpack(word(row))[half]))
    });
    let read = Event { is_async_proxy: true, ..block.own(Access::Read, line) };
    let warp = block.thread / WARP;
    block.warps[warp].products.clear();
    for column in 0..columns as u32 {
        let mut products = [0.0; 16];
        for (chunk, a) in (0..).zip(a.chunks_exact(4)) {
            let address = swizzled(b + 128 * column + 16 * chunk);
            block.access_shared(address, 16, read)?;
            for (word, [first, second]) in
                words(shared_bytes(block, address, 16)?).into_iter().zip(a)
            {
                let b = operands.unpack(word);
                for (product, (first, second)) in products.iter_mut().zip(first.iter().zip(second))
                {
                    *product += match operands {
                        Operands::Tf32 => first * b[0],
                        _ => first * b[0] + second * b[1],
                    };
                }
            }
        }
        block.warps[warp].products.push(products);
    }
    Ok(())
}
