//! Copies of a 4-D tensor with its axes reordered or reversed.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::storage::{Load, LoadStore, Wide};

/// The side of the square that a block of [`transpose()`] moves.
pub const TILE: u32 = 32;

pub const THREADS: u32 = 256;

/// Where each output lies in the input. The arithmetic wraps, since a reversed axis steps back.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Walk {
    /// The output's last three axes.
    pub planes: Divisor,
    pub rows: Divisor,
    pub columns: Divisor,
    pub first: u32,
    /// How far a step along each axis of the output moves in the input.
    pub steps: [u32; 4],
}

impl Walk {
    /// `plane` counts along the first two axes together.
    #[inline(always)]
    fn source(&self, plane: u32, row: u32, column: u32) -> u32 {
        let (outer, inner) = self.planes.div_rem(plane);
        let along = |axis: usize, position: u32| position.wrapping_mul(self.steps[axis]);
        let start = self.first.wrapping_add(along(0, outer)).wrapping_add(along(1, inner));
        start.wrapping_add(along(2, row)).wrapping_add(along(3, column))
    }
}

/// Any walk. A thread for each output, or with `is_vec4` for each four, which must then be
/// neighbours in the input too, and aligned.
#[kernel]
pub fn rearrange<T: Element>(x: Input<T>, walk: Walk, is_vec4: bool, y: Output<T>) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if (index as usize) < y.len() {
        let (line, column) = walk.columns.div_rem(index);
        let (plane, row) = walk.rows.div_rem(line);
        let source = walk.source(plane, row, column);
        // SAFETY: each thread has its own outputs.
        unsafe {
            if is_vec4 {
                y.write_vector(index, x.get_vector::<4>(source));
            } else {
                y.write(index, x.get(source));
            }
        }
    }
}

/// A walk whose rows are neighbours in the input. A tile passes through shared memory, so that
/// a warp both reads and writes neighbours. A block of [`THREADS`] for each tile of each plane.
#[kernel(threads = THREADS)]
pub fn transpose<T: Element>(
    x: Input<T>,
    walk: Walk,
    row_tiles: Divisor,
    column_tiles: Divisor,
    y: Output<T>,
) {
    // The spare column puts the elements of each column in different banks.
    const PITCH: u32 = TILE + 1;
    const WARPS: u32 = THREADS / TILE;
    let tile = shared_array![Wide<T>; (TILE * PITCH) as usize];
    let (rest, across) = column_tiles.div_rem(thread::block_idx_x());
    let (plane, down) = row_tiles.div_rem(rest);
    let (top, left, rows, columns) =
        (down * TILE, across * TILE, walk.rows.get(), walk.columns.get());
    let (warp, lane) = (thread::thread_idx_x() / TILE, thread::thread_idx_x() % TILE);

    for turn in 0..TILE / WARPS {
        let (row, column) = (lane, turn * WARPS + warp);
        if top + row < rows && left + column < columns {
            tile.set(row * PITCH + column, x.load(walk.source(plane, top + row, left + column)));
        }
    }
    thread::sync_threads();
    for turn in 0..TILE / WARPS {
        let (row, column) = (turn * WARPS + warp, lane);
        if top + row < rows && left + column < columns {
            let index = (plane * rows + top + row) * columns + left + column;
            // SAFETY: each thread has its own outputs.
            unsafe { y.store_vector(index, [tile.get(row * PITCH + column)]) };
        }
    }
}
