//! Every kernel of warpsmith. This crate is compiled twice: to PTX, and for the host, where the
//! emulator runs it and `host/ops` fills in its parameter structs.
//!
//! It is the inside of the `warpsmith` library, and may change in any release. Only [`ladder`], which
//! the manual teaches from, and the `specimens` that an example launches are kept as they are.
//!
//! Activations are NHWC, and weights are `[output][filter y][filter x][input]`. No tensor has more
//! than 2·10⁹ elements, so indices are `u32`. Each kernel's comment gives its launch contract.

#![no_std]
// A kernel indexes several register arrays with one counter, which iterators would obscure.
#![allow(clippy::needless_range_loop)]

mod deprecated;

#[doc(hidden)]
pub use deprecated::finish;

pub mod activation;
pub mod channels;
pub mod conv;
pub mod divisor;
pub mod epilogue;
pub mod gemm;
pub mod im2col;
pub mod ladder;
pub mod lrp;
pub mod norm;
pub mod pool;
pub mod rearrange;
pub mod separable;
#[doc(hidden)]
pub mod specimens;
pub mod storage;
pub mod sums;
pub mod train;
pub mod uneven_pool;
