//! Layer-wise Relevance Propagation through a dense layer with ReLU, by the LRP-0 rule: each output
//! shares its relevance among the inputs, in proportion to their contributions to its sum.

use cuda_std::{kernel, thread};

use crate::gemm::{Along, at, relu};
use crate::shape::{Dense, coordinates};
use crate::{backprop, dense};

/// `sums = x·wᵀ`, and `y = relu(sums)`.
///
/// # Safety
/// The launch is that of [`dense::forward`].
#[kernel]
pub unsafe fn lrp_forward(x: &[f32], w: &[f32], sums: *mut f32, y: *mut f32, shape: Dense) {
    let Dense { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        dense::forward(shape).run(
            thread::block_idx_x(),
            (Along::K, |sample, input| at(x, inputs, sample, input)),
            (Along::K, |output, input| at(w, inputs, output, input)),
            |sample, output, sum| {
                let index = (sample * outputs + output) as usize;
                (*sums.add(index), *y.add(index)) = (sum, relu(sum));
            },
        );
    }
}

/// `z[sample][output][input] = x[sample][input] · w[output][input]`, to look at: the relevance does
/// not need them stored.
///
/// # Safety
/// A thread for each element of `z`.
#[kernel]
pub unsafe fn lrp_contributions(x: &[f32], w: &[f32], z: *mut f32, shape: Dense) {
    let (Dense { batch, inputs, outputs }, index) = (shape, thread::index_1d());
    let [sample, output, input] = coordinates(index, outputs, inputs);
    if sample < batch {
        let contribution = at(x, inputs, sample, input) * at(w, inputs, output, input);
        // SAFETY: each thread has its own element.
        unsafe { *z.add(index as usize) = contribution };
    }
}

/// The relevance of each output over its sum. A sum of zero passes none on.
///
/// # Safety
/// A thread for each sum.
#[kernel]
pub unsafe fn lrp_quotients(relevance: &[f32], sums: &[f32], quotients: *mut f32) {
    let index = thread::index_1d() as usize;
    if let Some(&sum) = sums.get(index) {
        // SAFETY: each thread has its own element.
        unsafe { *quotients.add(index) = if sum == 0.0 { 0.0 } else { relevance[index] / sum } };
    }
}

/// The relevance of the inputs: `x ⊙ (quotients·w)`.
///
/// # Safety
/// The launch is that of [`backprop::input_gradient`].
#[kernel]
pub unsafe fn lrp_relevance(
    x: &[f32],
    w: &[f32],
    quotients: &[f32],
    relevance: *mut f32,
    shape: Dense,
) {
    let Dense { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        backprop::input_gradient(shape).run(
            thread::block_idx_x(),
            (Along::K, |sample, output| at(quotients, outputs, sample, output)),
            (Along::Rows, |input, output| at(w, inputs, output, input)),
            |sample, input, sum| {
                let index = (sample * inputs + input) as usize;
                *relevance.add(index) = x[index] * sum;
            },
        );
    }
}
