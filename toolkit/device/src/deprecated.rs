//! The names that released programs know. Each has a successor, which the documentation shows.

use crate::Shared;
use crate::hopper::{Barrier, TensorMap};

#[doc(hidden)]
#[deprecated = "renamed to `Accumulator`"]
pub use crate::hopper::wgmma::Accumulator as Sums;

#[doc(hidden)]
#[deprecated = "renamed to `grid_dependency_sync`"]
#[inline(always)]
pub fn follow_previous_launch() {
    crate::grid_dependency_sync();
}

impl TensorMap {
    #[doc(hidden)]
    #[deprecated = "renamed to `copy_tiled`"]
    #[inline(always)]
    #[track_caller]
    pub fn copy_rectangle(&self, start: [i32; 4], to: Shared<f32>, full: Barrier) {
        self.copy_tiled(start, to, full);
    }

    #[doc(hidden)]
    #[deprecated = "renamed to `copy_im2col`"]
    #[inline(always)]
    #[track_caller]
    pub fn copy_windows(&self, start: [i32; 4], tap: [u16; 2], to: Shared<f32>, full: Barrier) {
        self.copy_im2col(start, tap, to, full);
    }
}
