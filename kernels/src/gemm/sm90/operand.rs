//! The loader for a matrix or an im2col view.
//!
//! A step of an operand is a column of boxes, each the work of one producer warp. A row of a box is 32
//! words, which hold one element each, or in 16 bits two. A box lands as it lies in memory, so a
//! transposed operand's is a square with k down its rows.

use core::array::from_fn;

use warpsmith_device::hopper::wgmma::load_matrices;
use warpsmith_device::hopper::{Barrier, TensorMap, copy_async, swizzled};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, wait_for_previous_launch};

use super::pipeline::ROW_BYTES;
use super::{DEPTH, Fragments, Loader, Share, TALL};
use crate::divisor::Divisor;
use crate::gemm::Matrix;
use crate::im2col::{Coordinate, group};

pub const BOX_LEN: u32 = 32 * 32;

/// The elements in a word.
const fn per_word<T>() -> u32 {
    4 / size_of::<T>() as u32
}

/// The k that one step covers.
pub const fn step_depth<T>() -> u32 {
    DEPTH * per_word::<T>()
}

/// How a box is copied.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum CopyMode {
    /// By TMA, from an aligned matrix.
    TmaTiled,
    /// By TMA, from images whose channels fill whole rows of a box.
    TmaIm2col,
    /// By the lanes of a warp, from anything.
    Gather,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct StagedOperand<T = f32> {
    pub matrix: Matrix<T>,
    pub mode: CopyMode,
    /// The channels and the rows from one group to the next in its tensor map.
    pub group_channels: u32,
    pub group_rows: u32,
    /// For weights that an input gradient reads as they are. They are transposed, with a row for each output
    /// channel; k goes through those once for each tap, from the last tap's columns to the first's.
    pub flipped: Flipped,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Flipped {
    /// Zero for any other operand.
    pub tap_columns: u32,
    pub rows: Divisor,
}

impl<T> StagedOperand<T> {
    /// The rows in one box, for tiles of `rows` rows. TMA is quickest on one tall box.
    #[inline(always)]
    pub fn box_rows(&self, rows: u32) -> u32 {
        let least = if self.matrix.transposed { step_depth::<T>() } else { 32 };
        if self.mode == CopyMode::Gather || self.matrix.transposed { least } else { rows }
    }
}

/// An operand with its tensor map, which counts in words. As A, it has tiles of `ROWS` rows.
pub struct MatrixLoader<'a, T = f32, const ROWS: u32 = TALL> {
    operand: &'a StagedOperand<T>,
    map: &'a TensorMap,
}

impl<'a, T: Element, const ROWS: u32> MatrixLoader<'a, T, ROWS> {
    #[inline(always)]
    pub fn new(operand: &'a StagedOperand<T>, map: &'a TensorMap) -> Self {
        Self { operand, map }
    }

    /// Its length along k.
    #[inline(always)]
    pub fn depth(&self) -> u32 {
        let view = &self.operand.matrix.view;
        if self.is_transposed() { view.rows } else { view.columns }
    }

    /// As [`Loader::load`], for tiles of `rows` rows.
    #[inline(always)]
    pub fn load_rows(
        &self,
        share: Share,
        [tile, rows]: [u32; 2],
        step: u32,
        to: Shared<f32>,
        full: Barrier,
    ) -> u32 {
        let (view, mut k) = (&self.operand.matrix.view, step * step_depth::<T>());
        let (mut start, mut len) = (0, if self.is_transposed() { view.columns } else { view.rows });
        let Flipped { tap_columns, rows: outputs } = self.operand.flipped;
        if T::IS_HALF && tap_columns != 0 {
            let tap;
            (tap, k) = outputs.div_rem(k);
            (start, len) = (len - (tap + 1) * tap_columns, tap_columns);
        }
        // TMA takes four times as long to fill a row with zeros as to copy one. So a box past the last row, whose
        // sums are never stored, takes the first rows again.
        let corner = |first| match tile * rows + first {
            row if share.warps == 1 && row >= len => (start, k),
            row => (start + row, k),
        };
        self.load_boxes(share.later(step), [rows; 2], corner, to, full)
    }

    /// As [`MatrixLoader::load_rows`], where each two elements are an `f64`. That makes a step
    /// twice as wide if the operand is transposed, and otherwise two steps long.
    #[inline(always)]
    pub fn load_doubles(
        &self,
        share: Share,
        tile: u32,
        rows: u32,
        step: u32,
        to: Shared<f32>,
        full: Barrier,
    ) -> u32 {
        let corner = |first: u32| match self.is_transposed() {
            true => (2 * tile * rows + first, step * DEPTH),
            false => (tile * rows + first % rows, (2 * step + u32::from(first >= rows)) * DEPTH),
        };
        self.load_boxes(share.later(step), [2 * rows, rows], corner, to, full)
    }

    /// Starts a share of a tile's boxes. `corner` gives the operand's row and k at a row of the tile.
    #[inline(always)]
    fn load_boxes(
        &self,
        share: Share,
        [rows, tile_rows]: [u32; 2],
        corner: impl Fn(u32) -> (u32, u32),
        to: Shared<f32>,
        full: Barrier,
    ) -> u32 {
        let box_rows = self.operand.box_rows(tile_rows);
        let (mut first, mut bytes) = (share.first * box_rows, 0);
        while first < rows {
            let (row, k) = corner(first);
            let (row, column) = if self.is_transposed() { (k, row) } else { (row, k) };
            let to = to.part(first * DEPTH, box_rows * DEPTH);
            if self.gathers() {
                let parts = if T::IS_HALF { box_rows / 32 } else { 1 };
                for part in 0..parts {
                    self.gather(row + 32 * part, column, to.part(part * BOX_LEN, BOX_LEN));
                }
            } else {
                self.copy(row, column, to, full);
                bytes += 4 * box_rows * DEPTH;
            }
            first += share.warps * box_rows;
        }
        bytes
    }

    #[inline(always)]
    fn copy(&self, row: u32, column: u32, to: Shared<f32>, full: Barrier) {
        let view = &self.operand.matrix.view;
        if warp::lane_id() != 0 {
            return;
        }
        let first_channel = group() * self.operand.group_channels;
        let first_row = group() * self.operand.group_rows;
        let word = |channel: u32| ((first_channel + channel) / per_word::<T>()) as i32;
        if self.operand.mode == CopyMode::TmaTiled {
            let corner = [word(column), (first_row + row) as i32, 0, 0];
            wait_for_previous_launch();
            self.map.copy_tiled(corner, to, full);
        } else {
            let ([x, y, image], [channel, tap_x, tap_y]) = (view.corner(row), view.tap(column));
            wait_for_previous_launch();
            self.map.copy_im2col(
                [word(channel), x, y, image],
                [tap_x as u16, tap_y as u16],
                to,
                full,
            );
        }
    }

    /// Copies 32 rows. A lone warp runs slowly, so instructions count here. Each lane works out the
    /// place of one row and one word of it, and gets the others that it needs by shuffles.
    #[inline(always)]
    fn gather(&self, first_row: u32, first_column: u32, to: Shared<f32>) {
        let (matrix, lane) = (&self.operand.matrix, opaque(warp::lane_id()));
        let (view, own_column) = (&matrix.view, first_column + lane * per_word::<T>());
        let (row, column) = (view.row(first_row + lane), view.column(own_column));
        wait_for_previous_launch();
        match (T::IS_HALF, matrix.is_vec4) {
            (false, true) => gather_runs::<T, 4, 1>(matrix, lane, row, column, to),
            (false, false) => gather_runs::<T, 1, 4>(matrix, lane, row, column, to),
            (true, true) if matrix.has_whole_chunks => {
                gather_runs::<T, 4, 1>(matrix, lane, row, column, to)
            }
            (true, true) => gather_runs::<T, 2, 2>(matrix, lane, row, column, to),
            (true, false) => {
                gather_pairs(matrix, lane, row, [column, view.column(own_column + 1)], to)
            }
        }
    }

    /// In a transposed tile, where a lane's two rows lie side by side: the first of them, for lane
    /// group `g`. The rows are dealt out so that a half-warp's loads meet no bank twice.
    #[inline(always)]
    fn transposed_row(warp: u32, g: u32) -> u32 {
        32 * (warp / 2) + 8 * (warp % 2) + 16 * (g / 2 % 2) + 4 * (g / 4) + 2 * (g % 2)
    }
}

/// Each lane copies `RUNS` runs of `N` words from each of eight rows. Eight lanes share a row,
/// and the four rows of one instruction are two apart, which avoids bank conflicts.
#[inline(always)]
fn gather_runs<T: Element, const N: usize, const RUNS: usize>(
    matrix: &Matrix<T>,
    lane: u32,
    own_row: Coordinate,
    own_column: Coordinate,
    to: Shared<f32>,
) {
    let columns: [u32; RUNS] = from_fn(|run| (8 * run as u32 + lane % 8) * N as u32);
    let places = columns.map(|column| own_column.of_lane(column));
    for row in (0..opaque(2)).map(|odd| lane / 8 * 2 + odd) {
        let starts = columns.map(|column| swizzled(row, column));
        for down in (0..4).map(|group| 8 * group) {
            let place = own_row.of_lane(row + down);
            for run in 0..RUNS {
                let (index, is_inside) = matrix.view.probe(place, places[run]);
                let from = (index / per_word::<T>(), is_inside);
                copy_async::<N>(matrix.data.cast(), from, to, starts[run] + down * DEPTH);
            }
        }
    }
}

/// `cp.async` takes no fewer than four bytes, so unaligned 16-bit floats pass through registers. Each lane
/// fills its own word of every row.
#[inline(always)]
fn gather_pairs<T: Element>(
    matrix: &Matrix<T>,
    lane: u32,
    own_row: Coordinate,
    columns: [Coordinate; 2],
    to: Shared<f32>,
) {
    const ROWS_IN_FLIGHT: u32 = 8;
    for first in (0..opaque(32 / ROWS_IN_FLIGHT)).map(|turn| turn * ROWS_IN_FLIGHT) {
        no_unroll();
        let pairs: [[u16; 2]; ROWS_IN_FLIGHT as usize] = from_fn(|i| {
            let row = own_row.of_lane(first + i as u32);
            columns.map(|column| {
                matrix.data.cast().get_or_zeros::<1>(matrix.view.probe(row, column))[0]
            })
        });
        for i in 0..ROWS_IN_FLIGHT {
            to.cast().set(swizzled(first + i, lane), pairs[i as usize]);
        }
    }
}

impl<T: Element, const ROWS: u32> Loader for MatrixLoader<'_, T, ROWS> {
    const ROWS: u32 = ROWS;
    const STAGE_BYTES: u32 = ROWS * ROW_BYTES;
    const HAS_FRAGMENTS: bool = !T::IS_HALF && ROWS == TALL;

    #[inline(always)]
    fn prefetch(&self) {
        if !self.gathers() {
            self.map.prefetch();
        }
    }

    #[inline(always)]
    fn gathers(&self) -> bool {
        self.operand.mode == CopyMode::Gather
    }

    #[inline(always)]
    fn stores(&self) -> bool {
        T::IS_HALF && self.gathers() && !self.operand.matrix.is_vec4
    }

    #[inline(always)]
    fn is_transposed(&self) -> bool {
        self.operand.matrix.transposed
    }

    #[inline(always)]
    fn load(&self, share: Share, tile: u32, step: u32, stage: Shared<f32>, full: Barrier) -> u32 {
        self.load_rows(share, [tile, ROWS], step, stage, full)
    }

    #[inline(always)]
    fn fragments(&self, warp: u32, _: u32, _: u32, stage: Shared<f32>) -> Fragments {
        let lane = warp::lane_id();
        if self.is_transposed() {
            let row = Self::transposed_row(warp, lane / 4);
            let starts = [0, 4].map(|k| row / 32 * BOX_LEN + swizzled(k + lane % 4, row % 32));
            from_fn(|slice| {
                let [[a, b], [c, d]] =
                    starts.map(|start| stage.get_vector(start + 8 * 32 * slice as u32));
                [a, b, c, d]
            })
        } else {
            from_fn(|slice| {
                load_matrices(
                    stage,
                    swizzled(16 * warp + lane % 16, 8 * slice as u32 + lane / 16 * 4),
                )
            })
        }
    }

    #[inline(always)]
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32 {
        tile * ROWS
            + if self.is_transposed() && !T::IS_HALF {
                Self::transposed_row(warp, row % 8) + row / 8
            } else {
                16 * warp + row
            }
    }
}
