//! Layer norm.

use warpsmith_kernels::norm::layer::{Rows, layer_norm, layer_norm_gradient};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::Result;
use crate::real::Stored;

/// A warp for each pixel.
fn rows<T: Stored>(epsilon: f64, x: Slice<T>, weight: Slice<T>) -> (Rows<T>, Grid) {
    const WARPS: usize = 8;
    let rows = x.len() / weight.len();
    let grid = Grid::new(rows.div_ceil(WARPS), 32 * WARPS as u32);
    (Rows { x: x.input(), weight: weight.input(), rows: rows as u32, epsilon }, grid)
}

pub fn layer<T: Stored>(
    gpu: &Gpu,
    epsilon: f64,
    [x, weight]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    [normalized, y]: [SliceMut<T>; 2],
) -> Result<()> {
    let (rows, grid) = rows(epsilon, x, weight);
    let arguments = (rows, normalized, parameter(epilogue, y));
    // SAFETY: every tensor is as long as `x`, and the bias as the weight.
    Ok(unsafe { gpu.stream.launch(layer_norm::kernel(), grid, arguments) }?)
}

pub fn layer_gradient<T: Stored>(
    gpu: &Gpu,
    (epsilon, holds_std): (f64, bool),
    [x, weight, dy]: [Slice<T>; 3],
    epilogue: Epilogue<T>,
    dx: SliceMut<T>,
) -> Result<()> {
    let (rows, grid) = rows(epsilon, x, weight);
    let arguments = (rows, dy, holds_std, parameter(epilogue, dx));
    // SAFETY: every tensor is as long as `x`.
    Ok(unsafe { gpu.stream.launch(layer_norm_gradient::kernel(), grid, arguments) }?)
}
