//! The loader for a matrix or an im2col view.
//!
//! A step of an operand is a column of boxes of 32 values of k, each the work of one producer warp. A
//! box lands as it lies in memory, so a transposed operand's has k down its rows.

use core::array::from_fn;

use warpsmith_device::hopper::wgmma::load_matrices;
use warpsmith_device::hopper::{Barrier, TensorMap, copy_async, swizzled};
use warpsmith_device::prelude::*;

use super::pipeline::ROW_BYTES;
use super::{DEPTH, Fragments, Loader, ROWS};
use crate::gemm::Matrix;
use crate::im2col::{Coordinate, group};

pub const BOX_LEN: u32 = 32 * 32;

/// How a box is copied.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum CopyMode {
    /// By TMA, from an aligned matrix.
    TmaTiled,
    /// By TMA, from images whose channels are a multiple of 32.
    TmaIm2col,
    /// By the lanes of a warp, from anything.
    Gather,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct StagedOperand {
    pub matrix: Matrix<f32>,
    pub mode: CopyMode,
    /// The channels and the rows from one group to the next in its tensor map.
    pub group_channels: u32,
    pub group_rows: u32,
}

impl StagedOperand {
    /// The rows in one box, for tiles of `rows` rows. TMA is quickest on one tall box.
    #[inline(always)]
    pub fn box_rows(&self, rows: u32) -> u32 {
        if self.mode == CopyMode::Gather || self.matrix.transposed { 32 } else { rows }
    }
}

/// An operand with its tensor map.
pub struct MatrixLoader<'a> {
    operand: &'a StagedOperand,
    map: &'a TensorMap,
}

impl<'a> MatrixLoader<'a> {
    #[inline(always)]
    pub fn new(operand: &'a StagedOperand, map: &'a TensorMap) -> Self {
        Self { operand, map }
    }

    #[inline(always)]
    pub fn is_transposed(&self) -> bool {
        self.operand.matrix.transposed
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
        warp: u32,
        tile: u32,
        rows: u32,
        step: u32,
        to: Shared<f32>,
        full: Barrier,
    ) -> u32 {
        let corner = |first| (tile * rows + first, step * DEPTH);
        self.load_boxes(warp + step, [rows, self.operand.box_rows(rows)], corner, to, full)
    }

    /// As [`MatrixLoader::load_rows`], where each two elements are an `f64`. That makes a step
    /// twice as wide if the operand is transposed, and otherwise two steps long.
    #[inline(always)]
    pub fn load_doubles(
        &self,
        warp: u32,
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
        self.load_boxes(warp + step, [2 * rows, self.operand.box_rows(rows)], corner, to, full)
    }

    /// Starts every fourth box of a tile from box `turn % 4` on; so with fewer than four boxes a
    /// step, the warps take turns. `corner` gives the operand's row and k at a row of the tile.
    #[inline(always)]
    fn load_boxes(
        &self,
        turn: u32,
        [rows, box_rows]: [u32; 2],
        corner: impl Fn(u32) -> (u32, u32),
        to: Shared<f32>,
        full: Barrier,
    ) -> u32 {
        let (mut first, mut bytes) = (turn % 4 * box_rows, 0);
        while first < rows {
            let (row, k) = corner(first);
            let (row, column) = if self.is_transposed() { (k, row) } else { (row, k) };
            let to = to.part(first * DEPTH, box_rows * DEPTH);
            if self.gathers() {
                self.gather(row, column, to);
            } else {
                self.copy(row, column, to, full);
                bytes += 4 * box_rows * DEPTH;
            }
            first += 4 * box_rows;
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
        if self.operand.mode == CopyMode::TmaTiled {
            let corner = [(first_channel + column) as i32, (first_row + row) as i32, 0, 0];
            self.map.copy_tiled(corner, to, full);
        } else {
            let ([x, y, image], [channel, tap_x, tap_y]) = (view.corner(row), view.tap(column));
            self.map.copy_im2col(
                [(first_channel + channel) as i32, x, y, image],
                [tap_x as u16, tap_y as u16],
                to,
                full,
            );
        }
    }

    /// A lone warp runs slowly, so instructions count here. Each lane works out the place of one
    /// row and one column of the box, and gets the others that it needs by shuffles.
    #[inline(always)]
    fn gather(&self, first_row: u32, first_column: u32, to: Shared<f32>) {
        let (matrix, lane) = (&self.operand.matrix, opaque(warp::lane_id()));
        let (row, column) =
            (matrix.view.row(first_row + lane), matrix.view.column(first_column + lane));
        if matrix.is_vec4 {
            gather_runs::<4, 1>(matrix, lane, row, column, to);
        } else {
            gather_runs::<1, 4>(matrix, lane, row, column, to);
        }
    }

    /// In a transposed tile, where a lane's two rows lie side by side: the first of them, for lane
    /// group `g`. The rows are dealt out so that a half-warp's loads meet no bank twice.
    #[inline(always)]
    fn transposed_row(warp: u32, g: u32) -> u32 {
        32 * (warp / 2) + 8 * (warp % 2) + 16 * (g / 2 % 2) + 4 * (g / 4) + 2 * (g % 2)
    }
}

/// Each lane copies `RUNS` runs of `N` elements from each of eight rows. Eight lanes share a row,
/// and the four rows of one instruction are two apart, which avoids bank conflicts.
#[inline(always)]
fn gather_runs<const N: usize, const RUNS: usize>(
    matrix: &Matrix<f32>,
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
                copy_async::<N>(
                    matrix.data,
                    matrix.view.probe(place, places[run]),
                    to,
                    starts[run] + down * DEPTH,
                );
            }
        }
    }
}

impl Loader for MatrixLoader<'_> {
    const STAGE_BYTES: u32 = ROWS * ROW_BYTES;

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
    fn load(&self, warp: u32, tile: u32, step: u32, stage: Shared<f32>, full: Barrier) -> u32 {
        self.load_rows(warp, tile, ROWS, step, stage, full)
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
            + if self.is_transposed() {
                Self::transposed_row(warp, row % 8) + row / 8
            } else {
                16 * warp + row
            }
    }
}
