//! The operands of a GEMM.

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, bf16, f16};

use crate::divisor::Divisor;
use crate::im2col::{Coordinate, Im2col};
use crate::storage::{Load, LoadStore, Wide};

/// An operand whose elements can be had four at a time, as a vec4. Outside it they are zero.
pub trait Source<T> {
    /// What can be worked out about some rows once, for every k.
    type Rows<const N: usize>;

    /// Whether a vec4 is four rows at one k, as in a weight gradient, and not four k of one row.
    fn is_transposed(&self) -> bool;

    fn rows<const N: usize>(&self, rows: [u32; N]) -> Self::Rows<N>;

    /// The vec4 that starts at `k` in each of the rows. It starts at a multiple of four.
    fn vec4s<const N: usize>(&self, rows: &Self::Rows<N>, k: u32) -> [[T; 4]; N];
}

/// A tensor in global memory, seen through an im2col view.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Matrix<T> {
    pub data: Input<T>,
    pub view: Im2col,
    pub transposed: bool,
    /// Whether four columns can be read in one access.
    pub is_vec4: bool,
    /// Whether 16 bytes of them can.
    pub has_whole_chunks: bool,
}

impl<T: Element> Matrix<T> {
    /// Four elements of one of the view's rows.
    #[inline(always)]
    pub fn vec4(&self, row: u32, column: u32) -> [Wide<T>; 4] {
        let row = self.view.row(row);
        if self.is_vec4 {
            return self.read(row, self.view.column(column));
        }
        let columns = self.view.columns_at([0, 1, 2, 3].map(|i| column + i));
        columns.map(|column| self.read::<1>(row, column)[0])
    }

    #[inline(always)]
    fn read<const N: usize>(&self, row: Coordinate, column: Coordinate) -> [Wide<T>; N] {
        self.view
            .locate(row, column)
            .map_or([GpuFloat::ZERO; N], |index| self.data.load_vector(index))
    }
}

impl<T: Element> Source<Wide<T>> for Matrix<T> {
    type Rows<const N: usize> = ([u32; N], [Coordinate; N]);

    #[inline(always)]
    fn is_transposed(&self) -> bool {
        self.transposed
    }

    #[inline(always)]
    fn rows<const N: usize>(&self, rows: [u32; N]) -> Self::Rows<N> {
        (rows, self.view.lines(rows, self.transposed))
    }

    #[inline(always)]
    fn vec4s<const N: usize>(&self, (rows, places): &Self::Rows<N>, k: u32) -> [[Wide<T>; 4]; N] {
        let Self { data, ref view, transposed, is_vec4, .. } = *self;
        if is_vec4 && view.is_plain {
            let (offset, depth) = if transposed {
                (k.wrapping_mul(view.pitch).wrapping_add(view.group_start()), view.rows)
            } else {
                (k, view.columns)
            };
            return places.map(|row| {
                row.in_plain_matrix()
                    .filter(|_| k < depth)
                    .map_or([GpuFloat::ZERO; 4], |start| data.load_vector(start + offset))
            });
        }
        if is_vec4 {
            let [k] = self.view.lines([k], !self.transposed);
            return places.map(|row| self.read(row, k));
        }
        // `opaque`, so that this rarer path claims no registers outside itself.
        rows.map(opaque).map(|row| {
            let (row, column) = if self.transposed { (k, row) } else { (row, k) };
            Self { is_vec4: false, ..*self }.vec4(row, column)
        })
    }
}

/// Copies an ordinary matrix into rows of `vec4s_per_row` vec4s, padded with zeros, which TMA
/// can take. A thread for each vec4 of `padded`.
#[kernel(instances(<f32>, <bf16>, <f16>))]
pub fn pad_rows<T: Element>(matrix: Matrix<T>, vec4s_per_row: Divisor, padded: Output<T>) {
    let (row, vec4) = vec4s_per_row.div_rem(thread::index_1d());
    if row < matrix.view.rows {
        // SAFETY: each thread has its own vec4.
        unsafe { padded.store_vector(4 * thread::index_1d(), matrix.vec4(row, 4 * vec4)) };
    }
}
