//! The depthwise stage as a loader for the `mma.sync` main loop.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use super::simt::Depthwise;
use crate::gemm::sm80::{Loader, Tile, multiply, variants};
use crate::gemm::{Matrix, Source, Store, TileScheduler};

impl<T: Element<Accumulator = f32>> Loader<T> for Depthwise<T> {
    const SERVES_GRADIENTS: bool = false;

    #[inline(always)]
    fn load<const Q: usize>(&self, pixels: &[u32; Q], k: u32, to: Tile<T, Q>) {
        for vec4 in 0..opaque(T::LANES as u32 / 4) {
            no_unroll();
            let (values, chunks) = (self.vec4s(pixels, k + 4 * vec4), to.own_chunks());
            (0..Q).for_each(|q| chunks[q].set_vector(4 * vec4, T::narrow_all(values[q])));
        }
    }
}

// The depthwise stage is repeated for each tile of outputs, so tiles are as wide as registers allow.
variants! {
    separables: Depthwise;
    mma_separable: 64 x 128, false, (<f32>, <bf16>, <f16>);
    mma_compensated_separable: 64 x 64, true, (<f32>);
}
