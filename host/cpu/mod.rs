//! The operations on the CPU: the reference for the kernels, and real work without a GPU.

pub mod activation;
pub mod batch;
pub mod batch_norm;
pub mod channels;
pub mod conv;
mod depthwise;
pub mod dropout;
pub mod epilogue;
mod im2col;
pub mod loss;
mod matrix;
pub mod norm;
pub mod pool;
pub mod rearrange;
pub mod relevance;
pub mod update;
mod window;
