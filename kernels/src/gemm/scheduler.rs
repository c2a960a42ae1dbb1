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
    pub tiles: Divisor,
    /// Tiles are counted row by row within a band of columns, so that those in flight together share much of A and
    /// of B. These are the tiles in a band, and those across it: first for a whole band, then for one that is cut off.
    pub band_tiles: Divisor,
    pub band_widths: [Divisor; 2],
    pub whole_bands: u32,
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
    pub split: u32,
}

impl TileScheduler {
    #[inline(always)]
    pub fn get(&self, index: u32) -> WorkTile {
        let (split, tile) = self.tiles.div_rem(index);
        let ((band, tile), [whole, cut_off]) = (self.band_tiles.div_rem(tile), self.band_widths);
        let (row_tile, across) =
            if band < self.whole_bands { whole } else { cut_off }.div_rem(tile);
        let column_tile = band * whole.get() + across;
        let first = split * self.steps_per_split;
        WorkTile {
            row_tile,
            column_tile,
            split,
            steps: first..self.steps.min(first + self.steps_per_split),
        }
    }

    #[inline(always)]
    pub fn splits(&self) -> u32 {
        self.tiles.div_rem(self.count).0
    }

    /// Where a work tile's row of C goes. The splits' copies lie one below another.
    #[inline(always)]
    pub fn output_row(&self, work_tile: &WorkTile, row: u32) -> u32 {
        if row < self.rows { work_tile.split * self.rows + row } else { NOWHERE }
    }
}
