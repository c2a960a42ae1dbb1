//! The ways to run a layer on the direct kernels, and what each costs.

use warpsmith_kernels::conv::direct::Variant;
use warpsmith_kernels::conv::direct::window::Window;

use super::window::Layer;
use crate::ops::Gpu;

/// The instructions of a load, with its address and its test for padding.
const LOAD_INSTRUCTIONS: usize = 7;

/// Those of a step and of a tile, beside their loads and products.
const STEP_INSTRUCTIONS: usize = 30;
const TILE_INSTRUCTIONS: usize = 80;

/// What a warp waits for a step's loads, beyond what its arithmetic hides.
const LOAD_CYCLES: usize = 50;

/// A variant, with the layer cut to fit it.
#[derive(Clone, Copy)]
pub struct Cut<K> {
    pub variant: Variant<K>,
    pub window: Window,
}

impl<K: Copy> Cut<K> {
    pub fn all(
        variants: impl Iterator<Item = Variant<K>>,
        layer: Layer,
        is_aligned: bool,
    ) -> impl Iterator<Item = Self> {
        let suitable = variants.filter(move |variant| layer.suits(variant, is_aligned));
        suitable.flat_map(move |variant| {
            layer.windows(variant).map(move |window| Self { variant, window })
        })
    }

    /// Those of one phase.
    pub fn tiles(&self) -> usize {
        let Window { images, x, y, .. } = self.window;
        images as usize * x.tiles.get() as usize * y.tiles.get() as usize
    }

    pub fn phases(&self) -> usize {
        self.window.x.phases.get() as usize * self.window.y.phases.get() as usize
    }

    /// The threads that one tile takes over all channels.
    pub fn vectors(&self) -> usize {
        self.window.channels as usize / self.variant.channels
    }

    /// The instructions of an average step, where a pixel also loads `extra` vectors.
    fn step_instructions(&self, extra: usize) -> usize {
        let (Variant { channels, terms, pixels, .. }, Window { x, row_steps, .. }) =
            (self.variant, self.window);
        let (taps, steps) = (x.taps.div_ceil(x.tap_gap) as usize, row_steps.get() as usize);
        let loads = (pixels * (1 + extra) - 1) * steps + taps;
        (LOAD_INSTRUCTIONS * loads + taps * terms * (pixels * channels + 1)) / steps
            + STEP_INSTRUCTIONS
    }

    /// Roughly, the longer of issuing every warp's instructions and running one warp.
    pub fn forward_cycles(&self, gpu: &Gpu) -> usize {
        let steps = self.window.steps as usize;
        let instructions = steps * self.step_instructions(0) + TILE_INSTRUCTIONS;
        let warps = (self.tiles() * self.phases() * self.vectors()).div_ceil(32);
        let issuing = warps.saturating_mul(instructions) / (4 * gpu.multiprocessors());
        issuing.max(2 * instructions + steps * LOAD_CYCLES)
    }

    /// Those of all threads, which split-K spreads over the GPU.
    pub fn weight_gradient_instructions(&self) -> usize {
        let instructions = self.window.steps as usize * self.step_instructions(1);
        (self.tiles() * self.vectors()).saturating_mul(instructions)
    }
}
