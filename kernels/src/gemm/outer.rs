//! GEMMs with only a few values of k: sums of outer products, as in a dense layer's weight gradient
//! on a few samples. Storing C sets the pace, so neighbouring threads take neighbouring columns.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use super::{GemmEpilogue, Store};
use crate::divisor::Divisor;
use crate::storage::{Load, Wide};

/// The rows of C that a thread makes, in one column.
pub const ROWS: usize = 8;

/// `C[i][j] = Σₖ A[k][i] · B[k][j]`, with a thread for each column of each [`ROWS`] rows.
#[kernel]
pub fn outer_products<T: Element>(
    a: Input<T>,
    b: Input<T>,
    rows: u32,
    columns: Divisor,
    depth: u32,
    store: Store<T>,
) {
    let (row_tile, column) = columns.div_rem(thread::index_1d());
    let own: [u32; ROWS] = from_fn(|i| row_tile * ROWS as u32 + i as u32);
    if own[0] >= rows {
        return;
    }
    let mut sums = [[Wide::<T>::ZERO]; ROWS];
    for k in 0..depth {
        let b = b.load(k * columns.get() + column);
        // Past the last row that one is repeated, to keep the reads in bounds.
        sums = from_fn(|i| [a.load(k * rows + own[i].min(rows - 1)).mul_add(b, sums[i][0])]);
    }
    // SAFETY: each thread has its own rows of its own column.
    unsafe { store.store(&store.rows(own), column, sums) };
}
