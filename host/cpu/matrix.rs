//! Matrix products, and sums too long to take in one pass.
//!
//! Work is cut up by its shape alone, so no bit of a result depends on the number of threads.

use std::ops::Range;

use matrixmultiply::dgemm;
use rayon::prelude::*;

use crate::Real;
use crate::real::DType;

/// The longest dot product left to a GEMM routine, which adds blocks of a few hundred terms in turn.
const LONGEST_DOT: usize = 1 << 14;

/// The same for a matrix times a vector, where it adds single terms in turn.
const LONGEST_VECTOR_DOT: usize = 1 << 10;

/// The most terms that are added one after another.
pub const LONGEST_RUN: usize = 512;

/// Each product packs its right side anew, which this many rows repay.
pub const ROWS_PER_PRODUCT: usize = 512;

/// Columns that the widest routine holds in registers.
const COLUMNS_PER_PRODUCT: usize = 64;

/// The fewest multiplications that are worth waking another thread for.
const PRODUCTS_PER_TASK: usize = 1 << 21;

/// A view of `rows × columns` values.
#[derive(Clone, Copy)]
pub struct Matrix<'a, T> {
    values: &'a [T],
    rows: usize,
    columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a, T> Matrix<'a, T> {
    /// All of `values`, row by row.
    pub fn new(values: &'a [T], columns: usize) -> Self {
        Self { values, rows: values.len() / columns, columns, row_step: columns, column_step: 1 }
    }

    pub fn transposed(self) -> Self {
        let Self { values, rows, columns, row_step, column_step } = self;
        Self { values, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }

    pub fn rows(self, range: Range<usize>) -> Self {
        assert!(range.start < range.end && range.end <= self.rows);
        Self { values: &self.values[range.start * self.row_step..], rows: range.len(), ..self }
    }

    pub fn columns(self, range: Range<usize>) -> Self {
        self.transposed().rows(range).transposed()
    }
}

/// Where a product goes: rows that start `row_step` apart in `values`.
pub struct Target<'a, T> {
    pub values: &'a mut [T],
    pub row_step: usize,
    /// Whether the product is added to what is there.
    pub add: bool,
}

/// The start of a [`Target`] that threads share, each writing its own block.
struct Blocks<T>(*mut T);

// SAFETY: the pointer is only used for writes to blocks that do not overlap.
unsafe impl<T> Sync for Blocks<T> {}

/// Stores `a·b` in `c`, in parallel.
pub fn multiply<T: Real>(a: Matrix<T>, b: Matrix<T>, c: Target<T>) {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    let longest = if rows == 1 || columns == 1 { LONGEST_VECTOR_DOT } else { LONGEST_DOT };
    if depth > longest {
        let sums = pairwise(0..depth, longest, &|part| {
            let mut values = vec![T::zero(); rows * columns];
            let sums = Target { values: &mut values, row_step: columns, add: false };
            multiply(a.columns(part.clone()), b.rows(part), sums);
            values
        });
        for (row, sums) in c.values.chunks_mut(c.row_step).zip(sums.chunks(columns)) {
            if c.add { add(row, sums) } else { row[..columns].copy_from_slice(sums) }
        }
        return;
    }

    if is_quicker_transposed(a, b) {
        let mut values = vec![T::zero(); columns * rows];
        let turned = Target { values: &mut values, row_step: rows, add: false };
        in_blocks(b.transposed(), a.transposed(), columns.div_ceil(2), turned);
        for (index, row) in c.values.chunks_mut(c.row_step).take(rows).enumerate() {
            for (value, column) in row.iter_mut().zip(values.chunks_exact(rows)) {
                *value = if c.add { *value + column[index] } else { column[index] };
            }
        }
        return;
    }
    in_blocks(a, b, rows, c);
}

/// Packing a right side that lies column by column is slow. With few rows in `a`, as for one picture
/// in a deep layer, `bᵀ·aᵀ` packs far less, and leaves the weights where they lie.
fn is_quicker_transposed<T>(a: Matrix<T>, b: Matrix<T>) -> bool {
    b.row_step == 1 && a.rows >= 16 && 4 * a.rows <= b.columns && a.columns >= 256
}

/// `c = a·b` in tasks of at most `most_rows` rows.
fn in_blocks<T: Real>(a: Matrix<T>, b: Matrix<T>, most_rows: usize, c: Target<T>) {
    let (rows, depth, columns) = (a.rows, a.columns, b.columns);
    assert!(depth == b.rows && columns <= c.row_step);
    assert!((rows - 1) * c.row_step + columns <= c.values.len());
    let height = equal_part(rows, most_rows.min(ROWS_PER_PRODUCT));
    let width = PRODUCTS_PER_TASK.div_ceil(height * depth).next_multiple_of(COLUMNS_PER_PRODUCT);
    let across = columns.div_ceil(width);
    let (start, row_step, add) = (&Blocks(c.values.as_mut_ptr()), c.row_step, c.add);
    (0..rows.div_ceil(height) * across).into_par_iter().for_each(|block| {
        let (top, left) = (block / across * height, block % across * width);
        let (a, b) =
            (a.rows(top..rows.min(top + height)), b.columns(left..columns.min(left + width)));
        // SAFETY: the assertions keep every block inside `c`, and no two tasks share a block.
        unsafe { gemm(a, b, start.0.add(top * row_step + left), row_step as isize, add) }
    });
}

/// The size that cuts `count` into the fewest nearly equal parts of at most `most`.
pub fn equal_part(count: usize, most: usize) -> usize {
    count.div_ceil(count.div_ceil(most))
}

/// `gemm-f32` is the faster crate, since it reads `a` where it lies. `matrixmultiply` compiles in a
/// fraction of the time, and gives the `f64` reference no code in common with `f32`.
///
/// # Safety
/// `c` must be valid for `a.rows` rows of `b.columns` elements, and used by no other thread.
unsafe fn gemm<T: Real>(a: Matrix<T>, b: Matrix<T>, c: *mut T, c_down: isize, add: bool) {
    let (m, k, n) = (a.rows, a.columns, b.columns);
    let [(a, a_down, a_across), (b, b_down, b_across)] = [a, b]
        .map(|side| (side.values.as_ptr(), side.row_step as isize, side.column_step as isize));
    match T::DTYPE {
        DType::Bf16 | DType::F16 => unreachable!("neither is a `Real`"),
        DType::F64 => {
            let (a, b, c, old) = (a.cast(), b.cast(), c.cast(), add.into());
            // SAFETY: `T` is `f64`, and a `Matrix` lies inside its slice.
            unsafe {
                dgemm(m, k, n, 1.0, a, a_down, a_across, b, b_down, b_across, old, c, c_down, 1)
            }
        }
        DType::F32 => {
            let (a, b, c, sgemm) =
                (a.cast(), b.cast(), c.cast(), gemm_f32::gemm::f32::get_gemm_fn());
            let (conjugate, serial) = (false, gemm_common::Parallelism::None);
            // SAFETY: `T` is `f32`, and a `Matrix` lies inside its slice.
            unsafe {
                // This routine wants contiguous columns, so it computes `cᵀ = bᵀ·aᵀ`.
                sgemm(
                    n, m, k, c, c_down, 1, add, b, b_down, b_across, a, a_down, a_across, 1.0, 1.0,
                    conjugate, conjugate, conjugate, serial,
                )
            }
        }
    }
}

/// Adds up what `sum` gives for parts of `range`, each at most `longest` long, as a balanced tree.
/// Rounding error then grows with the tree's depth.
pub fn pairwise<T: Real>(
    range: Range<usize>,
    longest: usize,
    sum: &(dyn Fn(Range<usize>) -> Vec<T> + Sync),
) -> Vec<T> {
    if range.len() <= longest {
        return sum(range);
    }
    let middle = range.start + range.len() / 2;
    let (mut left, right) = rayon::join(
        || pairwise(range.start..middle, longest, sum),
        || pairwise(middle..range.end, longest, sum),
    );
    add(&mut left, &right);
    left
}

/// `sums[i] += terms[i]`.
#[inline]
pub fn add<T: Real>(sums: &mut [T], terms: &[T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transposed_product_fills_or_adds_to_its_own_columns_alone() {
        let (rows, depth, columns, row_step) = (17, 259, 71, 73);
        let whole = |len: usize| Vec::from_iter((0..len).map(|at| (at * at % 7) as f32 - 3.0));
        let (x, w) = (whole(rows * depth), whole(columns * depth));
        let (a, b) = (Matrix::new(&x, depth), Matrix::new(&w, depth).transposed());
        assert!(is_quicker_transposed(a, b));
        for add in [false, true] {
            let mut values = vec![1.0; rows * row_step];
            multiply(a, b, Target { values: &mut values, row_step, add });
            let expected = |at: usize| match (at / row_step, at % row_step) {
                (_, column) if column >= columns => 1.0,
                (row, column) => (0..depth)
                    .map(|k| x[row * depth + k] * w[column * depth + k])
                    .fold(f32::from(add), |sum, term| sum + term),
            };
            assert_eq!(values, Vec::from_iter((0..rows * row_step).map(expected)));
        }
    }
}
