//! The ring of stages, each with a step of A and a step of B.

use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::ampere::{commit_copies, wait_for_copies};
use warpsmith_device::prelude::*;

use super::tile::{Fragments, Side, Tile, step_depth};
use super::{Loader, SHARED_BYTES};
use crate::gemm::Matrix;

/// What a thread keeps of an operand through the main loop.
pub struct Operand<'a, T, L: Loader<T>, const Q: usize> {
    loader: &'a L,
    rows: L::Rows<Q>,
    /// Where its chunks start within a step.
    k: u32,
    tile: Tile<T, Q>,
}

impl<'a, T: Element, L: Loader<T>, const Q: usize> Operand<'a, T, L, Q> {
    /// The block's rows start at `first`, and among those the warp's at `warp_first`.
    #[inline(always)]
    pub fn new(loader: &'a L, side: Side, first: u32, warp_first: u32) -> Self {
        let (rows, k) = Tile::<T, Q>::share(loader.is_transposed());
        let rows = loader.rows_of_chunks(rows.map(|row| first + row));
        Self { loader, rows, k, tile: Tile::new(side, loader.is_transposed(), warp_first) }
    }
}

/// Its methods take whether A and whether B is `transposed`, so that those can be constants.
pub struct Ring<'a, T: Element<Accumulator = f32>, A: Loader<T>, const M: usize, const N: usize> {
    pub a: Operand<'a, T, A, M>,
    pub b: Operand<'a, T, Matrix<T>, N>,
    pub steps: Range<u32>,
}

impl<T: Element<Accumulator = f32>, A: Loader<T>, const M: usize, const N: usize>
    Ring<'_, T, A, M, N>
{
    const STAGE_BYTES: u32 = Tile::<T, M>::BYTES + Tile::<T, N>::BYTES;
    pub const STAGES: u32 = SHARED_BYTES / Self::STAGE_BYTES;

    #[inline(always)]
    fn tiles(&self, stage: u32, transposed: [bool; 2]) -> (Tile<T, M>, Tile<T, N>) {
        let start = stage * Self::STAGE_BYTES;
        (
            self.a.tile.at(start, transposed[0]),
            self.b.tile.at(start + Tile::<T, M>::BYTES, transposed[1]),
        )
    }

    /// Starts to fill all stages but one.
    #[inline(always)]
    pub fn fill(&self, transposed: [bool; 2]) {
        for stage in 0..opaque(Self::STAGES - 1) {
            no_unroll();
            self.load(self.steps.start + stage, stage, transposed);
        }
    }

    /// Starts a step's copies, as one group. Past the last step the group is empty, which keeps the count of
    /// groups in flight the same.
    #[inline(always)]
    pub fn load(&self, step: u32, stage: u32, transposed: [bool; 2]) {
        if step < self.steps.end {
            let (k, (a, b)) = (step * step_depth::<T>(), self.tiles(stage, transposed));
            self.a.loader.load(&self.a.rows, k + self.a.k, a);
            self.b.loader.load(&self.b.rows, k + self.b.k, b);
        }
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
    pub fn fragments(
        &self,
        stage: u32,
        slice: u32,
        transposed: [bool; 2],
    ) -> (Fragments<M>, Fragments<N>) {
        let (a, b) = self.tiles(stage, transposed);
        (a.fragments(slice), b.fragments(slice))
    }
}
