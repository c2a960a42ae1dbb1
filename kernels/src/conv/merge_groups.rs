//! Several narrow groups as one, whose weights are block-diagonal. Tensor cores multiply the zeros faster than
//! fused multiply-adds skip them.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::gemm::weight_or_gap;
use crate::storage::{Load, LoadStore};

/// The layer's groups have as many outputs as inputs, a multiple of four.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Merging {
    pub taps: Divisor,
    /// The channels of one of the layer's groups, and of a merged one.
    pub narrow: Divisor,
    pub wide: Divisor,
}

impl Merging {
    /// Where the weights of a merged group's output start among its inputs.
    #[inline(always)]
    fn diagonal(&self, output: u32) -> u32 {
        output - self.narrow.div_rem(output).1
    }
}

/// A thread for each four elements of `merged`.
#[kernel(hopper, instances(<bf16>, <f16>))]
pub fn merge_weights<T: Element<Accumulator = f32>>(
    w: Input<T>,
    merging: Merging,
    merged: Output<T>,
) {
    let index = 4 * thread::index_1d();
    if index < merged.len() as u32 {
        let (tap, input) = merging.wide.div_rem(index);
        let output = merging.wide.div_rem(merging.taps.div_rem(tap).0).1;
        let input = input.wrapping_sub(merging.diagonal(output));
        let exists = input < merging.narrow.get();
        let weights =
            w.load_or_zeros::<4>(((tap * merging.narrow.get()).wrapping_add(input), exists));
        // SAFETY: each thread has its own elements.
        unsafe {
            merged
                .store_vector(index, weights.map(|weight| weight_or_gap(exists.then_some(weight))))
        };
    }
}

/// The layer's weight gradient, out of the merged one, in which each group's is transposed. A thread for each weight of
/// each four filters.
#[kernel(hopper, instances(<f32>, <bf16>, <f16>))]
pub fn diagonal_blocks<T: Element<Accumulator = f32>>(
    merged: Input<f32>,
    merging: Merging,
    epilogue: Epilogue<T>,
) {
    let (Merging { taps, narrow, wide }, index) = (merging, thread::index_1d());
    if index < epilogue.out.len() as u32 / 4 {
        let (rest, input) = narrow.div_rem(index);
        let (four, tap) = taps.div_rem(rest);
        let (group, column) = wide.div_rem(4 * four);
        let row = (group * taps.get() + tap) * wide.get() + merging.diagonal(column) + input;
        let sums: [f32; 4] = merged.get_vector(row * wide.get() + column);
        let places = [0, 1, 2, 3]
            .map(|filter| Some(((4 * four + filter) * taps.get() + tap) * narrow.get() + input));
        // SAFETY: each thread has its own elements.
        unsafe { epilogue.store(places, 0, sums.map(|sum| [sum])) };
    }
}
