//! The gradients of a dense layer, summed over the batch, and the step of gradient descent. `dy` is
//! the gradient before the activation.

use core::mem::MaybeUninit;

use cuda_std::{address_space, kernel, thread};

use crate::gemm::{Along, Gemm, at};
use crate::shape::Dense;

pub fn input_gradient(shape: Dense) -> Gemm {
    Gemm { rows: shape.batch, columns: shape.inputs, depth: shape.outputs }
}

/// `dx = dy·w`.
///
/// # Safety
/// The launch is that of [`input_gradient`].
#[kernel]
pub unsafe fn dense_input_gradient(dy: &[f32], w: &[f32], dx: *mut f32, shape: Dense) {
    let Dense { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        input_gradient(shape).run(
            thread::block_idx_x(),
            (Along::K, |sample, output| at(dy, outputs, sample, output)),
            (Along::Rows, |input, output| at(w, inputs, output, input)),
            |sample, input, sum| *dx.add((sample * inputs + input) as usize) = sum,
        );
    }
}

pub fn weight_gradient(shape: Dense) -> Gemm {
    Gemm { rows: shape.outputs, columns: shape.inputs, depth: shape.batch }
}

/// `dw = dyᵀ·x`.
///
/// # Safety
/// The launch is that of [`weight_gradient`].
#[kernel]
pub unsafe fn dense_weight_gradient(x: &[f32], dy: &[f32], dw: *mut f32, shape: Dense) {
    let Dense { inputs, outputs, .. } = shape;
    // SAFETY: the block has one tile, and each element is stored once.
    unsafe {
        weight_gradient(shape).run(
            thread::block_idx_x(),
            (Along::Rows, |output, sample| at(dy, outputs, sample, output)),
            (Along::Rows, |input, sample| at(x, inputs, sample, input)),
            |output, input, sum| *dw.add((output * inputs + input) as usize) = sum,
        );
    }
}

/// A block of [`bias_gradient`] sums so many outputs, …
pub const BIAS_OUTPUTS: u32 = 8;
/// … with so many threads in all.
pub const BIAS_THREADS: u32 = 1024;

/// Sums each of the `outputs` columns of `dy`, for a dense layer or a convolution.
///
/// # Safety
/// A block of [`BIAS_THREADS`] for each [`BIAS_OUTPUTS`] outputs.
#[kernel]
pub unsafe fn bias_gradient(dy: &[f32], db: *mut f32, outputs: u32) {
    #[address_space(shared)]
    static mut PARTIAL: MaybeUninit<[f32; BIAS_THREADS as usize]> = MaybeUninit::uninit();
    let partial = (&raw mut PARTIAL).cast::<f32>();

    let me = thread::thread_idx_x();
    let output = thread::block_idx_x() * BIAS_OUTPUTS + me % BIAS_OUTPUTS;
    let rows = if output < outputs { dy.len() as u32 / outputs } else { 0 };
    let rows = (me / BIAS_OUTPUTS..rows).step_by((BIAS_THREADS / BIAS_OUTPUTS) as usize);
    let sum: f64 = rows.map(|row| f64::from(at(dy, outputs, row, output))).sum();
    // SAFETY: a thread writes only its own slot, and a barrier lies before another reads it.
    unsafe {
        *partial.add(me as usize) = sum as f32;
        let mut half = BIAS_THREADS / 2;
        while half >= BIAS_OUTPUTS {
            thread::sync_threads();
            if me < half {
                *partial.add(me as usize) += *partial.add((me + half) as usize);
            }
            half /= 2;
        }
        if me < BIAS_OUTPUTS && output < outputs {
            *db.add(output as usize) = *partial.add(me as usize);
        }
    }
}

/// `parameters -= rate · gradient`.
///
/// # Safety
/// A thread for each parameter.
#[kernel]
pub unsafe fn sgd_update(gradient: &[f32], parameters: *mut f32, rate: f32) {
    let index = thread::index_1d() as usize;
    if index < gradient.len() {
        // SAFETY: each thread has its own element.
        unsafe { *parameters.add(index) -= rate * gradient[index] };
    }
}
