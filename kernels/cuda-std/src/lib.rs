//! Neural-network kernels in plain rust-cuda: `cuda_std` is all that they use, so any file here can
//! be pasted into another rust-cuda project, with [`shape`] and [`gemm`].
//!
//! Images are `[batch][height][width][channels]`, and weights `[outputs][filter height][filter
//! width][inputs / groups]`. No array may have more than 2³¹ elements.
//!
//! # Safety
//! Each kernel names its launch. Besides that, its arrays have the lengths that its shape gives them,
//! and its outputs overlap no other array.

#![no_std]

pub mod backprop;
pub mod conv;
pub mod conv1x1;
pub mod dense;
pub mod depthwise;
pub mod gemm;
pub mod lrp;
pub mod separable;
pub mod shape;
