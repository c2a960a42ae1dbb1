//! The NaN fix-up: sums that came out as NaN, worked out again one term at a time.
//!
//! Two shortcuts make a NaN of an infinite operand where plain arithmetic would not: error
//! compensation takes it from itself, and a zero that stands for a missing term multiplies it.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::im2col::{Im2col, group};
use crate::storage::{Load, Wide};
use crate::sums::total;

/// In rearranged weights, a missing tap is −0 and a real zero is +0.
#[inline(always)]
pub fn weight_or_gap<T: GpuFloat>(weight: Option<T>) -> T {
    weight.map_or(-T::ZERO, |weight| weight + T::ZERO)
}

/// The operands of a GEMM, with k along the rows of A. B is an ordinary matrix with k along its rows too, or
/// [flipped](super::sm90::StagedOperand::flipped).
#[derive(Clone, Copy)]
#[repr(C)]
pub struct NanFixup<T> {
    /// Empty if nothing is to be fixed up.
    pub a: Input<T>,
    pub view: Im2col,
    pub b: Input<T>,
    pub b_rows: u32,
    pub is_flipped: bool,
    /// Whether A's padding, and whether B's −0, stands for a missing term.
    pub gaps: [bool; 2],
}

impl<T: Element> NanFixup<T> {
    /// As [`Epilogue::cast`](crate::epilogue::Epilogue::cast).
    pub fn cast<U: Element>(self) -> NanFixup<U> {
        let Self { a, view, b, b_rows, is_flipped, gaps } = self;
        NanFixup { a: a.cast(), view, b: b.cast(), b_rows, is_flipped, gaps }
    }

    /// Whether any of `sums` may need the fix-up.
    #[inline(always)]
    pub fn suspects(&self, sums: &[Wide<T>]) -> bool {
        !self.a.is_empty() && total(sums).is_nan()
    }

    /// Recomputes the NaNs in a run of columns in each of some rows.
    #[inline(always)]
    pub fn recompute<const R: usize, const N: usize>(
        &self,
        mut rows: [u32; R],
        column: u32,
        mut sums: [[Wide<T>; N]; R],
    ) -> [[Wide<T>; N]; R] {
        // Shifting the sums along, in place of indexing them, lets these stay loops.
        for _ in 0..opaque(R as u32) {
            no_unroll();
            let mut run = sums[0];
            for column in column..column + opaque(N as u32) {
                no_unroll();
                let sum = if run[0].is_nan() { self.sum(rows[0], column) } else { run[0] };
                run = from_fn(|i| if i + 1 < N { run[i + 1] } else { sum });
            }
            sums = from_fn(|i| if i + 1 < R { sums[i + 1] } else { run });
            rows = from_fn(|i| rows[(i + 1) % R]);
        }
        sums
    }

    #[inline(always)]
    fn sum(&self, row: u32, column: u32) -> Wide<T> {
        let (view, mut sum, mut k) = (&self.view, Wide::<T>::ZERO, 0);
        let exists = row < view.rows && column < self.b_rows;
        while exists && k < view.columns && !sum.is_nan() {
            no_unroll();
            let a = view.locate(view.row(row), view.column(k)).map(|index| self.a.load(index));
            let (tap, channel) = view.channels.div_rem(k);
            let taps = view.x.taps.get() * view.y.taps.get();
            let within = match self.is_flipped {
                true => (channel * taps + taps - 1 - tap) * self.b_rows + column,
                false => column * view.columns + k,
            };
            let b = self.b.load(group() * self.b_rows * view.columns + within);
            let b_is_gap = b.to_f64().to_bits() == (-0.0_f64).to_bits();
            if !(self.gaps[0] && a.is_none() || self.gaps[1] && b_is_gap) {
                sum = a.unwrap_or(GpuFloat::ZERO).mul_add(b, sum);
            }
            k += 1;
        }
        sum
    }
}
