//! Copies between layouts.

use super::epilogue::{self, ELEMENTS_PER_TASK};
use crate::Real;
use crate::epilogue::GenericEpilogue;
use crate::geometry::Rearrangement;

pub fn rearrange<T: Real>(rearrangement: &Rearrangement, x: &[T], y: &mut [T]) {
    let [_, second, third, row_len] = rearrangement.output_shape();
    let (first, steps) = rearrangement.walk();
    let part_len = ELEMENTS_PER_TASK.next_multiple_of(row_len);
    epilogue::in_parts(y, part_len, GenericEpilogue::plain(), &|start, part| {
        for (row, y) in (start / row_len..).zip(part.chunks_mut(row_len)) {
            let position = [row / third / second, row / third % second, row % third];
            let offset: isize =
                position.iter().zip(steps).map(|(&i, step)| i as isize * step).sum();
            for (column, y) in (0..).zip(y) {
                *y = x[first.strict_add_signed(offset + column * steps[3])];
            }
        }
    });
}
