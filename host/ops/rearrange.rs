//! Copies between layouts.

use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::rearrange::{self as kernels, THREADS, TILE, Walk};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::Gpu;
use crate::Result;
use crate::geometry::Rearrangement;
use crate::real::Stored;

pub fn rearrange<T: Stored>(
    gpu: &Gpu,
    rearrangement: &Rearrangement,
    x: Slice<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let (first, steps) = rearrangement.walk();
    let ([outer, planes, rows, columns], steps) = merged(rearrangement.output_shape(), steps);
    let walk = Walk {
        planes: Divisor::new(planes),
        rows: Divisor::new(rows),
        columns: Divisor::new(columns),
        first: first as u32,
        steps: steps.map(|step| step as u32),
    };
    // A thinner matrix would leave most of a tile empty, and the caches serve it well enough.
    if steps[2].abs() == 1 && rows.min(columns) >= TILE as usize / 2 {
        let [down, across] = [rows, columns].map(|size| size.div_ceil(TILE as usize));
        let grid = Grid::new(outer * planes * down * across, THREADS);
        let arguments = (x, walk, Divisor::new(down), Divisor::new(across), y);
        // SAFETY: there is a block for each tile, and the walk stays inside `x`.
        return Ok(unsafe { gpu.stream.launch(kernels::transpose::kernel(), grid, arguments) }?);
    }
    // When whole rows are copied, each starts at a multiple of their length.
    let is_vec4 =
        steps[3] == 1 && columns.is_multiple_of(4) && x.is_aligned() && y.as_slice().is_aligned();
    let grid = Grid::covering(if is_vec4 { x.len() / 4 } else { x.len() });
    // SAFETY: the grid covers `y`, and the walk stays inside `x`.
    Ok(unsafe { gpu.stream.launch(kernels::rearrange::kernel(), grid, (x, walk, is_vec4, y)) }?)
}

/// The same walk with axes joined wherever one carries on from the next, as height does from width.
fn merged(sizes: [usize; 4], steps: [isize; 4]) -> ([usize; 4], [isize; 4]) {
    let (mut new_sizes, mut new_steps, mut last) = ([1; 4], [0; 4], 4);
    for (size, step) in sizes.into_iter().zip(steps).rev().filter(|&(size, _)| size > 1) {
        if last < 4 && step == new_steps[last] * new_sizes[last] as isize {
            new_sizes[last] *= size;
        } else {
            last -= 1;
            (new_sizes[last], new_steps[last]) = (size, step);
        }
    }
    (new_sizes, new_steps)
}
