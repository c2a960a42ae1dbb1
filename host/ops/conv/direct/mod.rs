//! Plans and launches the direct convolutions, which take all groups of a layer at once.

mod cut;
mod forward;
mod weight_gradient;
mod window;

pub use forward::{convolve, on_tensor_cores};
pub use weight_gradient::weight_gradient;
pub use window::Layer;

use crate::geometry::Conv;
use crate::ops::Gpu;

/// With fewer outputs for each multiprocessor, a launch gains more from overlap than from the cache.
const LEAST_OUTPUTS_FOR_L1: usize = 1 << 14;

/// These kernels share their rows through L1, which a GEMM before them has turned into shared memory.
fn reclaim_l1(gpu: &Gpu, conv: &Conv) {
    if conv.output_len() >= LEAST_OUTPUTS_FOR_L1 * gpu.multiprocessors() {
        gpu.stream.reclaim_l1();
    }
}
