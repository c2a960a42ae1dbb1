//! The loader for an A whose elements are not aligned in fours, such as the views of an image
//! with one or three channels. Copying those into a stage goes one element a cycle, so the
//! consumers read their fragments straight from global memory, through the cache.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::hopper::TensorMap;
use warpsmith_device::prelude::*;

use super::{DEPTH, Fragments, Loader, StagedOperand};
use crate::gemm::Matrix;

/// `T` is `f32`.
pub struct Direct<'a, T>(&'a Matrix<T>);

impl<'a, T> Direct<'a, T> {
    #[inline(always)]
    pub fn new(operand: &'a StagedOperand<T>, _: &TensorMap) -> Self {
        Self(&operand.matrix)
    }
}

impl<T: Element> Loader for Direct<'_, T> {
    const STAGE_BYTES: u32 = 0;

    #[inline(always)]
    fn fragments(&self, warp: u32, tile: u32, step: u32, _: Shared<f32>) -> Fragments {
        let (&Matrix { data, ref view, transposed, .. }, lane) = (self.0, opaque(warp::lane_id()));
        let first_row = self.row(warp, tile, 0);
        if first_row >= if transposed { view.columns } else { view.rows } {
            return Fragments::default();
        }
        // Each lane works out one row and one k, and gets the others that it needs by shuffles.
        let [own_row] = view.lines([first_row + lane % 16], transposed);
        let [own_k] = view.lines([step * DEPTH + lane], !transposed);
        let rows = [0, 8].map(|half| own_row.of_lane(half + lane / 4));
        from_fn(|slice| {
            let ks = [0, 4].map(|half| own_k.of_lane(8 * slice as u32 + half + lane % 4));
            from_fn(|i| {
                view.locate(rows[i % 2], ks[i / 2]).map_or(0.0, |index| data.get(index).same())
            })
        })
    }

    #[inline(always)]
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32 {
        tile * Self::ROWS + 16 * warp + row
    }
}
