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

/// For each tensor and row, the two words of four columns.
pub type Fetched = [[[f32; 2]; 4]; 2];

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

    /// The addend (0) or the other tensor (1). An empty one gives zeros.
    #[inline(always)]
    fn tensor(&self, which: usize) -> Input<T> {
        [self.store.epilogue.addend, self.store.epilogue.other][which]
    }

    /// A run of columns of a tensor. The loads are in flight together.
    #[inline(always)]
    pub fn load(&self, which: usize, column: u32) -> [[f32; 4]; 4] {
        let (tensor, column) = (self.tensor(which), self.store.view.group_start() + column);
        self.rows.map(|(start, inside)| {
            tensor.load_or_zeros((start.wrapping_add(column), inside & !tensor.is_empty()))
        })
    }

    /// The same of both tensors, if the column is before `end`, as 16-bit floats that nothing waits for yet.
    #[inline(always)]
    pub fn fetch(&self, column: u32, end: u32) -> Fetched {
        from_fn(|which| {
            let (words, first) =
                (self.tensor(which).cast::<f32>(), self.store.view.group_start() + column);
            let exists = !words.is_empty() & (column < end);
            self.rows.map(|(start, inside)| {
                words.get_or_zeros((start.wrapping_add(first) / 2, inside & exists))
            })
        })
    }

    /// Takes a run of columns, as [`GemmEpilogue::store`](crate::gemm::GemmEpilogue::store) does. `load` gives what
    /// [`ResidualEpilogue::load`] would. In `f32` there are registers for only one tensor at a time.
    ///
    /// # Safety
    /// No other thread has these elements.
    #[inline(always)]
    pub unsafe fn store(
        &self,
        column: u32,
        sums: [[f32; 4]; 4],
        load: impl Fn(usize) -> [[f32; 4]; 4],
    ) {
        let (epilogue, column) = (&self.store.epilogue, self.store.view.group_start() + column);
        let bias: [f32; 4] = epilogue.bias.load_or_zeros((column, !epilogue.bias.is_empty()));
        let addend = load(0);
        let mut values: [[f32; 4]; 4] =
            from_fn(|row| from_fn(|i| sums[row][i] + bias[i] + addend[row][i]));
        if epilogue.op == EpilogueOp::ClampGradient {
            let other = load(1);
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
