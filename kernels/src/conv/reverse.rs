//! The weights that make an input gradient an ordinary convolution of the output gradient.
//!
//! With a stride, neighbouring input pixels are reached through different taps. So the reversed
//! convolution makes a whole block of input pixels at once, as if they were so many more channels,
//! with a zero weight wherever a pixel and a gradient have no tap between them.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::gemm::weight_or_gap;
use crate::im2col::{Im2col, group};
use crate::storage::{Load, LoadStore, Wide};

/// The side of the square that one block transposes.
pub const TILE: u32 = 32;

/// One axis of the forward filter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Forward {
    pub taps: u32,
    pub stride: u32,
    pub dilation: Divisor,
    /// How far a block's first pixel lies past the first tap of the first gradient in its window.
    /// Negative if a stride longer than the filter skips that pixel.
    pub lead: i32,
}

impl Forward {
    /// The tap between the pixel and the gradient at these places in the block and the window.
    #[inline(always)]
    fn tap(&self, pixel: u32, gradient: u32) -> Option<u32> {
        let past_first = pixel.checked_add_signed(self.lead)?;
        let (tap, between) = self.dilation.div_rem(past_first.checked_sub(gradient * self.stride)?);
        (between == 0 && tap < self.taps).then_some(tap)
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Reversal {
    /// The output gradient. Its columns are the new weights' columns.
    pub gradients: Im2col,
    /// The input gradient, in blocks. Its columns are the new weights' rows.
    pub blocks: Im2col,
    pub x: Forward,
    pub y: Forward,
    pub column_tiles: Divisor,
}

/// A block of 256 threads for each tile of each group of `reversed`. Input channels are neighbours
/// in `w` and output channels in `reversed`, so the tile is turned in shared memory.
#[kernel(threads = 256)]
pub fn reverse_weights<T: Element>(w: Input<T>, reversal: Reversal, reversed: Output<T>) {
    let Reversal { gradients, blocks, x, y, column_tiles } = reversal;
    let tile = shared_array![Wide<T>; (TILE * (TILE + 1)) as usize];
    let (row_tile, column_tile) = column_tiles.div_rem(thread::block_idx_x());
    let (warp, lane) = (thread::thread_idx_x() / 32, thread::thread_idx_x() % 32);
    let row = row_tile * TILE + lane;
    let [input, pixel_x, pixel_y] = blocks.tap(row);
    let weights = [0, 8, 16, 24].map(|turn| {
        let column = column_tile * TILE + warp + turn;
        (row < blocks.columns && column < gradients.columns).then_some(())?;
        let [output, gradient_x, gradient_y] = gradients.tap(column);
        let output = group() * gradients.channels.get() + output;
        let tap = (output * y.taps + y.tap(pixel_y, gradient_y)?) * x.taps
            + x.tap(pixel_x, gradient_x)?;
        // The gradient may have been padded with channels that have no filter.
        let index = tap * blocks.channels.get() + input;
        ((index as usize) < w.len()).then(|| w.load(index))
    });
    for turn in 0..4 {
        tile.set(lane * (TILE + 1) + warp + 8 * turn, weight_or_gap(weights[turn as usize]));
    }
    thread::sync_threads();
    for turn in 0..4 {
        let (row, column) = (row_tile * TILE + warp + 8 * turn, column_tile * TILE + lane);
        if row < blocks.columns && column < gradients.columns {
            let weight = tile.get((warp + 8 * turn) * (TILE + 1) + lane);
            let index = (group() * blocks.columns + row) * gradients.columns + column;
            // SAFETY: each block has its own tile, and each thread its own elements of it.
            unsafe { reversed.store_vector(index, [weight]) };
        }
    }
}
