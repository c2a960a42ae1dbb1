//! How an operand reaches a stage.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::ampere::{copy_async, copy_async_past_l1};
use warpsmith_device::prelude::*;

use super::Tile;
use crate::gemm::{Matrix, Source};
use crate::im2col::Coordinate;

/// `Q` rows of an operand, and where they lie.
pub type Rows<const Q: usize> = ([u32; Q], [Coordinate; Q]);

impl<T: Element<Accumulator = f32>> Matrix<T> {
    /// For the rows of [`Tile::share`]. A tile that hangs over the edge takes the last row again,
    /// which keeps a test out of the main loop.
    #[inline(always)]
    pub(super) fn rows_of_chunks<const Q: usize>(&self, rows: [u32; Q]) -> Rows<Q> {
        let last = match self.transposed {
            true => (self.view.columns - 1) / T::LANES as u32 * T::LANES as u32,
            false => self.view.rows - 1,
        };
        self.rows(rows.map(|row| row.min(last)))
    }

    /// Starts to copy the chunks that begin at `k` in each of the rows.
    #[inline(always)]
    pub(super) fn load<const Q: usize>(&self, (rows, places): &Rows<Q>, k: u32, to: Tile<T, Q>) {
        let (&Self { data, ref view, is_vec4, .. }, chunks) = (self, to.own_chunks());
        if self.has_whole_chunks && view.is_plain {
            let [k] = view.lines([k], !to.transposed);
            for q in 0..Q {
                let from = (view.probe(places[q], k).0, k.in_plain_matrix().is_some());
                copy_async_past_l1(data, from, chunks[q], 0);
            }
            return;
        }
        if self.has_whole_chunks {
            let [k] = view.lines([k], !to.transposed);
            (0..Q).for_each(|q| copy_async_past_l1(data, view.probe(places[q], k), chunks[q], 0));
            return;
        }
        // A part of each chunk at a time. `opaque`, so that this rarer path claims no registers outside itself.
        let (mut part, len) = (opaque(0), if T::IS_HALF && is_vec4 { 4 } else { 1 });
        while part < T::LANES as u32 {
            no_unroll();
            let (places, [k]) = match to.transposed {
                true => {
                    let first = rows[0] + part;
                    (view.columns_at(from_fn(|q| first + 32 * q as u32)), view.rows_at([k]))
                }
                false => (*places, view.columns_at([k + part])),
            };
            let from = places.map(|place| view.probe(place, k));
            if !T::IS_HALF {
                (0..Q).for_each(|q| {
                    copy_async::<f32, 1>(data.cast(), from[q], chunks[q].cast(), part)
                });
            } else if is_vec4 {
                (0..Q).for_each(|q| {
                    copy_async::<u16, 4>(data.cast(), from[q], chunks[q].cast(), part)
                });
            } else {
                // `cp.async` takes no fewer than four bytes.
                let values = from.map(|from| data.get_or_zeros::<1>(from));
                (0..Q).for_each(|q| chunks[q].set_vector(part, values[q]));
            }
            part += len;
        }
    }
}
