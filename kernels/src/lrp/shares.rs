//! Element-wise shares of relevance. Each kernel takes a thread for each element of its output,
//! and its arrays are equally long unless it says otherwise.

use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::STABILISER;

/// `relevance / (sum ± epsilon)`, moving away from zero; 0 where that is still zero.
#[inline(always)]
fn quotient<T: GpuFloat>(relevance: T, sum: T, epsilon: T) -> T {
    let denominator = if sum < T::ZERO { sum - epsilon } else { sum + epsilon };
    if denominator == T::ZERO { T::ZERO } else { relevance / denominator }
}

/// The ε rule's division, by the sums that the forward pass left.
#[kernel]
pub fn relevance_divide<T: GpuFloat>(
    relevance: Input<T>,
    sums: Input<T>,
    epsilon: T,
    out: Output<T>,
) {
    let i = thread::index_1d();
    if (i as usize) < out.len() {
        // SAFETY: no other thread has this index.
        unsafe { out.write(i, quotient(relevance.get(i), sums.get(i), epsilon)) };
    }
}

/// Multiplies each value by `positive`, `negative` or 0, after the sign of its partner in `signs`.
#[kernel]
pub fn relevance_gate<T: GpuFloat>(
    values: Input<T>,
    signs: Input<T>,
    positive: T,
    negative: T,
    out: Output<T>,
) {
    let i = thread::index_1d();
    if (i as usize) < out.len() {
        let sign = signs.get(i);
        let unless_positive = if sign < T::ZERO { negative } else { T::ZERO };
        let gain = if sign > T::ZERO { positive } else { unless_positive };
        // SAFETY: no other thread has this index.
        unsafe { out.write(i, values.get(i) * gain) };
    }
}

/// Shares the relevance of `sum = rest + addend` between its terms. The forward pass never stored
/// `rest`, so it is worked out here.
#[kernel]
pub fn relevance_split<T: GpuFloat>(
    relevance: Input<T>,
    sums: Input<T>,
    addends: Input<T>,
    rest: Output<T>,
    rest_relevance: Output<T>,
    addend_relevance: Output<T>,
    accumulate: bool,
) {
    let i = thread::index_1d();
    if (i as usize) < rest.len() {
        let (sum, addend) = (sums.get(i), addends.get(i));
        let share = quotient(relevance.get(i), sum, T::from_f64(STABILISER));
        // SAFETY: no other thread has this index.
        unsafe {
            let old = if accumulate { addend_relevance.read(i) } else { T::ZERO };
            rest.write(i, sum - addend);
            rest_relevance.write(i, (sum - addend) * share);
            addend_relevance.write(i, addend * share + old);
        }
    }
}

/// `out[row][j][i] = x[row][i] · w[j][i]`, where `x` has rows of `inputs` and `w` has `weights`
/// elements.
#[kernel]
pub fn dense_contributions<T: GpuFloat>(
    x: Input<T>,
    w: Input<T>,
    inputs: Divisor,
    weights: Divisor,
    out: Output<T>,
) {
    let index = thread::index_1d();
    if (index as usize) < out.len() {
        let (row, weight) = weights.div_rem(index);
        let (_, input) = inputs.div_rem(weight);
        // SAFETY: no other thread has this index.
        unsafe { out.write(index, x.get(row * inputs.get() + input) * w.get(weight)) };
    }
}
