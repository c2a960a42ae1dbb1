//! Eight classic kernels. Beside each file lies its twin in CUDA C++, with the same names.

#![no_std]
#![allow(clippy::needless_range_loop, reason = "a range of constant length is always unrolled")]

pub mod attention;
pub mod gemm;
pub mod histogram;
pub mod layer_norm;
pub mod n_body;
pub mod scan;
pub mod softmax;
pub mod transpose;

mod tiles;
