//! The ring of stages, each with a step of A and a step of B.

use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::ampere::{commit_copies, wait_for_copies};
use warpsmith_device::prelude::*;

use super::SHARED_BYTES;
use super::loader::Rows;
use super::tile::{Fragments, Side, Tile, step_depth};
use crate::gemm::Matrix;
use crate::im2col::{Im2col, NOWHERE};

/// What a thread keeps of an operand through the main loop.
#[derive(Clone, Copy)]
pub struct Operand<T, const Q: usize> {
    matrix: Matrix<T>,
    rows: Rows<Q>,
    /// Where its chunks start within a step.
    k: u32,
    tile: Tile<T, Q>,
}

impl<T: Element<Accumulator = f32>, const Q: usize> Operand<T, Q> {
    /// The block's rows start at `first`, and among those the warp's at `warp_first`.
    #[inline(always)]
    pub fn new(&matrix: &Matrix<T>, side: Side, first: u32, warp_first: u32) -> Self {
        let (rows, k) = Tile::<T, Q>::share(matrix.transposed);
        let rows = matrix.rows_of_chunks(rows.map(|row| first + row));
        Self { matrix, rows, k, tile: Tile::new(side, matrix.transposed, warp_first) }
    }

    /// An im2col view's arithmetic serves an ordinary matrix too, so `is_plain` may be false for one.
    #[inline(always)]
    fn aligned(self, transposed: bool, is_plain: bool) -> Self {
        let view = Im2col { is_plain, ..self.matrix.view };
        Self { matrix: Matrix { view, transposed, has_whole_chunks: true, ..self.matrix }, ..self }
    }

    #[inline(always)]
    fn tile(&self, start: u32) -> Tile<T, Q> {
        self.tile.at(start, self.matrix.transposed)
    }
}

pub struct Ring<T: Element<Accumulator = f32>, const M: usize, const N: usize> {
    pub a: Operand<T, M>,
    pub b: Operand<T, N>,
    pub steps: Range<u32>,
}

impl<T: Element<Accumulator = f32>, const M: usize, const N: usize> Ring<T, M, N> {
    const STAGE_BYTES: u32 = Tile::<T, M>::BYTES + Tile::<T, N>::BYTES;
    pub const STAGES: u32 = SHARED_BYTES / Self::STAGE_BYTES;

    /// The same ring, with what is known of its operands as constants: both have whole chunks, and each is
    /// `transposed` or not, and known to be `plain` or not.
    #[inline(always)]
    pub fn aligned(&self, transposed: [bool; 2], plain: [bool; 2]) -> Self {
        let (a, b) =
            (self.a.aligned(transposed[0], plain[0]), self.b.aligned(transposed[1], plain[1]));
        Self { a, b, steps: self.steps.clone() }
    }

    #[inline(always)]
    fn tiles(&self, stage: u32) -> (Tile<T, M>, Tile<T, N>) {
        let start = stage * Self::STAGE_BYTES;
        (self.a.tile(start), self.b.tile(start + Tile::<T, M>::BYTES))
    }

    /// Starts to fill all stages but one.
    #[inline(always)]
    pub fn fill(&self) {
        for stage in 0..opaque(Self::STAGES - 1) {
            no_unroll();
            self.load(self.steps.start + stage, stage);
        }
    }

    /// Starts a step's copies, as one group. Past the last step they bring zeros, which spares the loop a branch.
    #[inline(always)]
    pub fn load(&self, step: u32, stage: u32) {
        let (a, b) = self.tiles(stage);
        let k = |own: u32| {
            if step < self.steps.end {
                step * step_depth::<T>() + own
            } else {
                NOWHERE - step_depth::<T>()
            }
        };
        self.a.matrix.load(&self.a.rows, k(self.a.k), a);
        self.b.matrix.load(&self.b.rows, k(self.b.k), b);
        commit_copies();
    }

    /// Waits until the oldest of the `STAGES − 1` steps in flight has landed, for all threads.
    #[inline(always)]
    pub fn wait(&self) {
        match Self::STAGES {
            6.. => wait_for_copies::<4>(),
            4.. => wait_for_copies::<2>(),
            _ => wait_for_copies::<1>(),
        }
        thread::sync_threads();
    }

    #[inline(always)]
    pub fn fragments(&self, stage: u32, slice: u32) -> (Fragments<M>, Fragments<N>) {
        let (a, b) = self.tiles(stage);
        (a.fragments(slice), b.fragments(slice))
    }
}
