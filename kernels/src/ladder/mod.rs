//! Kernels to learn from: two convolutions, each written several times with one new idea a rung.
//! `docs/ladder.md` walks through them beside their CUDA C twins.
//!
//! Every rung takes any shape and uses nothing but the device crate, and each forward pass adds a
//! bias and applies ReLU. A rung's launch contract is the grid in its comment, and arrays of the
//! lengths that its shape gives.
//!
//! | File | Rungs |
//! |---|---|
//! | [`pointwise`] | The 1×1 convolution, with a thread per output |
//! | [`reductions`] | Several threads for one sum: through shared memory, tiled, by warp shuffles |
//! | [`tiles`] | Several sums for one thread: in registers, from shared tiles, by vector loads |
//! | [`tensor_cores`] | The same tiles, multiplied by `mma.sync` |
//! | [`pipeline`] | Feeding the tensor cores: swizzled tiles read by `ldmatrix`, a ring of them filled by `cp.async` |
//! | [`depthwise`] | The depthwise convolution: a thread per output, a 2×2 tile, fused with 1×1 |
//! | [`weight_gradient`] | Its weight gradient: a thread per weight, split-K within a block |

pub mod depthwise;
pub mod pipeline;
pub mod pointwise;
pub mod reductions;
pub mod tensor_cores;
pub mod tiles;
pub mod weight_gradient;
