//! The epilogue of a residual network's sums, and of their gradients.
//!
//! Only eight warps of a multiprocessor store, so the full epilogue's instructions, and not memory, would
//! set the pace of a 1×1 layer that ends so.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::epilogue::EpilogueOp;
use crate::gemm::Store;
use crate::storage::{Load, LoadStore};

/// Into an aligned ordinary matrix, with a bias, an addend, a clamp or its gradient, and accumulation,
/// for four rows of four columns at a time.
pub struct ResidualEpilogue<'a, T: Element> {
    store: &'a Store<T>,
    /// Where each row starts, and whether it is in the matrix.
    rows: [(u32, bool); 4],
}

impl<'a, T: Element<Accumulator = f32>> ResidualEpilogue<'a, T> {
    #[inline(always)]
    pub fn new(store: &'a Store<T>, rows: [u32; 4]) -> Self {
        let view = &store.view;
        Self { store, rows: rows.map(|row| (row.wrapping_mul(view.pitch), row < view.rows)) }
    }

    /// The loads are in flight together. An empty tensor gives zeros.
    #[inline(always)]
    fn load(&self, tensor: Input<T>, column: u32) -> [[f32; 4]; 4] {
        self.rows.map(|(start, inside)| {
            tensor.load_or_zeros((start.wrapping_add(column), inside & !tensor.is_empty()))
        })
    }

    /// Takes a run of columns, as [`GemmEpilogue::store`](crate::gemm::GemmEpilogue::store) does. There
    /// are registers for only one tensor's loads at a time.
    ///
    /// # Safety
    /// No other thread has these elements.
    #[inline(always)]
    pub unsafe fn store(&self, column: u32, sums: [[f32; 4]; 4]) {
        let (epilogue, column) = (&self.store.epilogue, self.store.view.group_start() + column);
        let bias: [f32; 4] = epilogue.bias.load_or_zeros((column, !epilogue.bias.is_empty()));
        let addend = self.load(epilogue.addend, column);
        let mut values: [[f32; 4]; 4] =
            from_fn(|row| from_fn(|i| sums[row][i] + bias[i] + addend[row][i]));
        if epilogue.op == EpilogueOp::ClampGradient {
            let other = self.load(epilogue.other, column);
            values =
                from_fn(|row| from_fn(|i| epilogue.clamp.gradient(values[row][i], other[row][i])));
        } else {
            values = values.map(|run| run.map(|value| epilogue.clamp.apply_bounded(value)));
        }
        let indices = self.rows.map(|(start, inside)| inside.then_some(start.wrapping_add(column)));
        // SAFETY: the caller's promise.
        unsafe {
            if epilogue.accumulate {
                let old = indices.map(|at| at.map_or([0.0; 4], |at| epilogue.out.load_vector(at)));
                values = from_fn(|row| from_fn(|i| values[row][i] + old[row][i]));
            }
            for row in 0..4 {
                if let Some(index) = indices[row] {
                    epilogue.out.store_vector(index, values[row]);
                }
            }
        }
    }
}
