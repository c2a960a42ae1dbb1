//! A 3×3 depthwise stage as a loader for the tensor-core pipeline.
//!
//! A work tile's 128 rows are two squares of 8×8 output pixels. A stage holds the patches of input
//! under them, 32 channels deep. Each converter warp convolves half a square, a lane for each
//! channel, so that a lane needs only nine weights and reads each of its inputs once.

use core::array::from_fn;

use warpsmith_device::hopper::wgmma::load_matrices;
use warpsmith_device::hopper::{Barrier, TensorMap, swizzled};
use warpsmith_device::prelude::*;

use crate::epilogue::relu;
use crate::gemm::sm90::{DEPTH, Fragments, Loader, MatrixLoader, StagedOperand, variants};
use crate::gemm::{Store, TileScheduler};
use crate::im2col::{Im2col, NOWHERE};

/// The side of a square.
pub const SIDE: u32 = 8;

/// The lines of a square that one converter warp makes.
const LINES: usize = 4;

/// The inputs under a run of outputs.
pub const fn under(outputs: u32, stride: u32) -> u32 {
    (outputs - 1) * stride + 3
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Squares {
    pub weights: Input<f32>,
    /// May be empty.
    pub bias: Input<f32>,
    /// A row for each square: the input, under a filter that moves a square at a time.
    pub input: Im2col,
    /// The output as one channel, with a row for each square and a tap for each of its pixels.
    pub pixels: Im2col,
    pub relu: bool,
}

pub struct Patches<'a, const STRIDE: u32> {
    squares: &'a Squares,
    map: &'a TensorMap,
}

impl<'a, const STRIDE: u32> Patches<'a, STRIDE> {
    const WIDTH: u32 = under(SIDE, STRIDE);
    const LEN: u32 = Self::WIDTH * Self::WIDTH * DEPTH;

    #[inline(always)]
    fn new(squares: &'a Squares, map: &'a TensorMap) -> Self {
        Self { squares, map }
    }

    /// Where a converter warp's inputs start.
    #[inline(always)]
    fn inputs(warp: u32, stage: Shared<f32>) -> Shared<f32> {
        let start = warp / 2 * Self::LEN + warp % 2 * LINES as u32 * STRIDE * Self::WIDTH * DEPTH;
        stage.part(start, Self::LEN)
    }

    /// The tile of a converter warp's 32 results. It lies over inputs that no other warp shares,
    /// and each of its lines over some that this warp has read by then.
    #[inline(always)]
    fn results(warp: u32, stage: Shared<f32>) -> Shared<f32> {
        let shared_lines = warp % 2 * (3 - STRIDE);
        Self::inputs(warp, stage).part(shared_lines * Self::WIDTH * DEPTH, 32 * DEPTH)
    }
}

impl<const STRIDE: u32> Loader for Patches<'_, STRIDE> {
    const STAGE_BYTES: u32 = (2 * Self::LEN * 4).next_multiple_of(1024);
    const PREPARES: bool = true;

    #[inline(always)]
    fn prefetch(&self) {
        self.map.prefetch();
    }

    #[inline(always)]
    fn load(&self, warp: u32, tile: u32, step: u32, stage: Shared<f32>, full: Barrier) -> u32 {
        if warp >= 2 {
            return 0;
        }
        if warp::lane_id() == 0 {
            let [x, y, image] = self.squares.input.corner(2 * tile + warp);
            let patch = stage.part(warp * Self::LEN, Self::LEN);
            self.map.copy_tiled([(step * DEPTH) as i32, x, y, image], patch, full);
        }
        4 * Self::LEN
    }

    #[inline(always)]
    fn prepare(&self, warp: u32, step: u32, full: impl FnOnce() -> Shared<f32>) {
        let (Squares { weights, bias, input, .. }, lane) = (self.squares, opaque(warp::lane_id()));
        let channel = step * DEPTH + lane;
        let exists = channel < input.pitch;
        let filter: [f32; 9] =
            from_fn(|tap| if exists { weights.get(9 * channel as usize + tap) } else { 0.0 });
        let bias = if exists && !bias.is_empty() { bias.get(channel) } else { 0.0 };
        let mut sums = [[bias; SIDE as usize]; LINES];
        let stage = full();
        let (inputs, results) = (Self::inputs(warp, stage), Self::results(warp, stage));
        // The output, if any, that has `tap` on an input at `at`.
        let output = |at: u32, tap: u32, outputs: usize| {
            at.checked_sub(tap)
                .filter(|start| start.is_multiple_of(STRIDE))
                .map(|start| (start / STRIDE) as usize)
                .filter(|&output| output < outputs)
        };
        for line in 0..under(LINES as u32, STRIDE) {
            for column in 0..Self::WIDTH {
                let input = inputs.get((line * Self::WIDTH + column) * DEPTH + lane);
                for tap in 0..9 {
                    if let (Some(y), Some(x)) =
                        (output(line, tap / 3, LINES), output(column, tap % 3, SIDE as usize))
                    {
                        sums[y][x] = GpuFloat::mul_add(input, filter[tap as usize], sums[y][x]);
                    }
                }
            }
            if let Some(y) = output(line, 2, LINES) {
                warp::sync_warp(warp::FULL_MASK);
                for x in 0..SIDE {
                    results.set(y as u32 * SIDE * DEPTH + swizzled(x, lane), sums[y][x as usize]);
                }
            }
        }
    }

    /// The ReLU is done here, since the converter sets the pace.
    #[inline(always)]
    fn fragments(&self, warp: u32, _: u32, _: u32, stage: Shared<f32>) -> Fragments {
        let (lane, results) = (warp::lane_id(), Self::results(warp / 2, stage));
        let row = warp % 2 * 16 + lane % 16;
        let fragments: Fragments = from_fn(|slice| {
            load_matrices(results, swizzled(row, 8 * slice as u32 + lane / 16 * 4))
        });
        if self.squares.relu { fragments.map(|slice| slice.map(relu)) } else { fragments }
    }

    #[inline(always)]
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32 {
        let pixels = &self.squares.pixels;
        let place = pixels.place(0, row % SIDE, warp % 4 * 2 + row / SIDE, 0);
        pixels.locate(pixels.row(2 * tile + warp / 4), place).unwrap_or(NOWHERE)
    }
}

variants! {
    STRIDE_1: Squares => Patches<1>;
    wgmma_separable_tf32_64: 64, Tf32;
    wgmma_separable_tf32_128: 128, Tf32;
    wgmma_separable_tf32_256: 256, Tf32;
    wgmma_separable_f32_64: 64, Compensated;
    wgmma_separable_f32_128: 128, Compensated;
    dmma_separable_f32_64: 64, F64;
}

variants! {
    STRIDE_2: Squares => Patches<2>;
    wgmma_separable_strided_tf32_128: 128, Tf32;
    wgmma_separable_strided_tf32_256: 256, Tf32;
    wgmma_separable_strided_f32_128: 128, Compensated;
    dmma_separable_strided_f32_64: 64, F64;
}
