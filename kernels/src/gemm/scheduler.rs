//! How a GEMM is cut into work tiles.

use core::ops::Range;

use crate::divisor::Divisor;
use crate::im2col::NOWHERE;

/// C is cut into tiles. When those are too few to fill the GPU, k is cut as well (split-K); each
/// split then writes its own copy of C, and [`sum_partials`](crate::sums::sum_partials()) adds them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TileScheduler {
    pub count: u32,
    pub row_tiles: Divisor,
    pub column_tiles: Divisor,
    /// The size of C.
    pub rows: u32,
    pub columns: u32,
    /// Turns of the main loop over all of k.
    pub steps: u32,
    pub steps_per_split: u32,
}

/// One tile of C, over one split of k.
pub struct WorkTile {
    pub row_tile: u32,
    pub column_tile: u32,
    pub steps: Range<u32>,
    split: u32,
}

impl TileScheduler {
    /// Neighbouring work tiles share their rows of A, which so come from memory once.
    #[inline(always)]
    pub fn get(&self, index: u32) -> WorkTile {
        let (rest, column_tile) = self.column_tiles.div_rem(index);
        let (split, row_tile) = self.row_tiles.div_rem(rest);
        let first = split * self.steps_per_split;
        WorkTile {
            row_tile,
            column_tile,
            split,
            steps: first..self.steps.min(first + self.steps_per_split),
        }
    }

    /// Where a work tile's row of C goes. The splits' copies lie one below another.
    #[inline(always)]
    pub fn output_row(&self, work_tile: &WorkTile, row: u32) -> u32 {
        if row < self.rows { work_tile.split * self.rows + row } else { NOWHERE }
    }
}
