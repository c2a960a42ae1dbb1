//! Tiles of `f16` in shared memory, for the GEMM and for attention.

use warpsmith_device::ampere::{copy_async, load_matrices, load_matrices_transposed};
use warpsmith_device::f16;
use warpsmith_device::prelude::*;

/// A lane's part of four 8×8 matrices.
pub type Fragment = [[f16; 2]; 4];

#[derive(Clone, Copy)]
pub struct Tile<const ROWS: u32, const WIDTH: u32>(pub Shared<f16>);

impl<const ROWS: u32, const WIDTH: u32> Tile<ROWS, WIDTH> {
    /// With 16 bytes more in each row, the eight rows of a matrix lie in different banks.
    const PITCH: u32 = WIDTH + 8;

    pub const LEN: u32 = ROWS * Self::PITCH;

    /// Starts to copy from `[top, left]` on in a matrix of this size, with zeros past its edges.
    pub fn fetch<const THREADS: u32>(
        self,
        from: Input<f16>,
        [rows, columns]: [u32; 2],
        [top, left]: [u32; 2],
    ) {
        let (me, across) = (thread::thread_idx_x(), WIDTH / 8);
        for turn in 0..ROWS * across / THREADS {
            let (row, column) = (me / across + turn * THREADS / across, me % across * 8);
            let is_inside = top + row < rows && left + column < columns;
            let source = ((top + row) * columns + left + column, is_inside);
            copy_async::<f16, 8>(from, source, self.0, row * Self::PITCH + column);
        }
    }

    /// 16×16 elements as the `a` of an `mma.sync`.
    #[track_caller]
    pub fn a(self, row: u32, column: u32) -> Fragment {
        let lane = warp::lane_id();
        load_matrices(self.0, (row + lane % 16) * Self::PITCH + column + lane / 16 * 8)
    }

    /// The same as two `b`, each of eight rows.
    #[track_caller]
    pub fn b(self, row: u32, column: u32) -> [[[f16; 2]; 2]; 2] {
        let lane = warp::lane_id();
        let start = (row + lane % 8 + lane / 16 * 8) * Self::PITCH + column + lane / 8 % 2 * 8;
        let [first, second, third, fourth] = load_matrices(self.0, start);
        [[first, second], [third, fourth]]
    }

    /// The same as two `b`, each of eight columns.
    #[track_caller]
    pub fn b_transposed(self, row: u32, column: u32) -> [[[f16; 2]; 2]; 2] {
        let lane = warp::lane_id();
        let start = (row + lane % 16) * Self::PITCH + column + lane / 16 * 8;
        let [first, second, third, fourth] = load_matrices_transposed(self.0, start);
        [[first, second], [third, fourth]]
    }
}
