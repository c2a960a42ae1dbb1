//! A warp's sums, and the `mma.sync` instructions that add to them.

use core::array::from_fn;

use warpsmith_device::ampere::{mma_sync, mma_tf32};
use warpsmith_device::{DType, Element, GpuFloat, GpuHalf, bf16, cast, f16};

use super::tile::Fragments;
use crate::gemm::compensation::{correction_of_a, correction_of_b};

/// A lane's part of 16 rows and 16·`N` columns: four sums of each eight columns.
type Sums<const N: usize> = [[[f32; 4]; 2]; N];

/// The same, as the epilogue takes them.
#[derive(Clone, Copy)]
pub struct Rows<const N: usize>(Sums<N>);

impl<const N: usize> AsRef<[f32]> for Rows<N> {
    #[inline(always)]
    fn as_ref(&self) -> &[f32] {
        self.0.as_flattened().as_flattened()
    }
}

/// 16·`M` rows and 16·`N` columns.
pub struct Accumulator<const M: usize, const N: usize, const COMPENSATED: bool> {
    running: [Sums<N>; M],
    /// Tensor cores round their sums toward zero, and that adds up. For `f32` accuracy they sum only a short run
    /// of k, and ordinary additions keep this total.
    total: [Sums<N>; M],
}

impl<const M: usize, const N: usize, const COMPENSATED: bool> Accumulator<M, N, COMPENSATED> {
    const NOTHING: [Sums<N>; M] = [[[[0.0; 4]; 2]; N]; M];
    pub const ZERO: Self = Self { running: Self::NOTHING, total: Self::NOTHING };

    #[inline(always)]
    pub fn add_slice<T: Element>(&mut self, (a, b): (Fragments<M>, Fragments<N>)) {
        match T::DTYPE {
            DType::Bf16 => self.each_product(a, b, mma_on_words::<bf16>),
            DType::F16 => self.each_product(a, b, mma_on_words::<f16>),
            DType::F32 if COMPENSATED => {
                let (high_a, high_b) = (each(a, high_part), each(b, high_part));
                let a = from_fn(|m| from_fn(|i| correction_of_a(a[m][i], high_a[m][i])));
                let b = from_fn(|n| from_fn(|i| correction_of_b(b[n][i], high_b[n][i])));
                self.each_product(a, b, mma_on_words::<bf16>);
                self.each_product(high_a, high_b, mma_tf32);
            }
            DType::F32 => {
                self.each_product(each(a, before_truncation), each(b, before_truncation), mma_tf32)
            }
            DType::F64 => unreachable!(),
        }
    }

    #[inline(always)]
    fn each_product(
        &mut self,
        a: Fragments<M>,
        b: Fragments<N>,
        mma: impl Fn(&mut [f32; 4], [f32; 4], [f32; 2]),
    ) {
        for (m, n, half) in (0..2 * M * N).map(|i| (i / (2 * N), i / 2 % N, i % 2)) {
            mma(&mut self.running[m][n][half], a[m], [b[n][2 * half], b[n][2 * half + 1]]);
        }
    }

    #[inline(always)]
    pub fn end_step(&mut self, ends_run: bool) {
        if COMPENSATED && ends_run {
            for (m, n, half, i) in
                (0..8 * M * N).map(|i| (i / (8 * N), i / 8 % N, i / 4 % 2, i % 4))
            {
                self.total[m][n][half][i] += self.running[m][n][half][i];
            }
            self.running = Self::NOTHING;
        }
    }

    /// Each 16 rows after those before them.
    #[inline(always)]
    pub fn all(&self) -> &[f32] {
        let sums = if COMPENSATED { &self.total } else { &self.running };
        sums.as_flattened().as_flattened().as_flattened()
    }

    /// The next 16 rows. Shifting the sums along, in place of indexing them, lets the caller stay a loop.
    #[inline(always)]
    pub fn take_rows(&mut self) -> Rows<N> {
        let sums = if COMPENSATED { &mut self.total } else { &mut self.running };
        let first = sums[0];
        *sums = from_fn(|m| sums[(m + 1).min(M - 1)]);
        Rows(first)
    }
}

#[inline(always)]
fn each<const Q: usize>(fragments: Fragments<Q>, convert: impl Fn(f32) -> f32) -> Fragments<Q> {
    fragments.map(|words| words.map(&convert))
}

// Before Hopper no single instruction rounds to TF32. Each of these takes two.

/// The nearest TF32 value. It may lose a NaN, but the correction then carries that.
#[inline(always)]
fn high_part(value: f32) -> f32 {
    f32::from_bits(value.to_bits().wrapping_add(1 << 12) >> 13 << 13)
}

/// Adds half of TF32's last place, so that the tensor cores' truncation rounds to the nearest.
#[inline(always)]
fn before_truncation(value: f32) -> f32 {
    let power_of_two = f32::from_bits(value.to_bits() >> 23 << 23);
    GpuFloat::mul_add(power_of_two, 1.0 / 2048.0, value)
}

#[inline(always)]
fn mma_on_words<H: GpuHalf>(sums: &mut [f32; 4], a: [f32; 4], b: [f32; 2]) {
    mma_sync::<H>(sums, cast(a), cast(b));
}
