//! Batch norm and layer norm.

use warpsmith_device::Input;
use warpsmith_kernels::channels::Partials;
use warpsmith_kernels::norm::batch::{
    MEAN, Statistics, batch_norm_gradients, batch_norm_statistics,
};
use warpsmith_kernels::norm::layer::{Rows, layer_norm, layer_norm_gradient};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::channels::with_partials;
use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::{Real, Result};

pub fn batch_statistics<T: Real>(
    gpu: &Gpu,
    statistics: Statistics,
    [x, weight]: [Slice<T>; 2],
    outputs: [SliceMut<T>; 2],
) -> Result<()> {
    let (channels, [running, saved]) = (weight.len(), outputs.map(SliceMut::output));
    // Sums about one of the values do not cancel, however far from zero those lie.
    let first = x.part(0..channels).input();
    let finish = |partials, grid| {
        let arguments = (partials, first, statistics, weight, running, saved);
        // SAFETY: every array has whole rows of as many channels as the partials.
        Ok(unsafe { gpu.stream.launch(batch_norm_statistics::kernel(), grid, arguments) }?)
    };
    if statistics.count == 0.0 {
        let none = Partials { sums: Input::EMPTY, splits: 0, len: channels as u32 };
        return finish(none, Grid::covering(channels));
    }
    with_partials(gpu, [Input::EMPTY, x.input(), first], [1, channels], &finish)
}

pub fn batch_gradients<T: Real>(
    gpu: &Gpu,
    [x, dy]: [Slice<T>; 2],
    accumulate: bool,
    [saved, dw, db]: [SliceMut<T>; 3],
) -> Result<()> {
    let (channels, count) = (dw.len(), (x.len() / dw.len()) as f64);
    let mean = saved.as_slice().input().part(MEAN as usize * channels, channels);
    let [saved, dw, db] = [saved, dw, db].map(SliceMut::output);
    with_partials(gpu, [dy.input(), x.input(), mean], [1, channels], &|partials, grid| {
        let arguments = (partials, count, saved, accumulate, dw, db);
        // SAFETY: every array has whole rows of as many channels as the partials.
        Ok(unsafe { gpu.stream.launch(batch_norm_gradients::kernel(), grid, arguments) }?)
    })
}

/// A warp for each pixel.
fn rows<T: Real>(epsilon: f64, x: Slice<T>, weight: Slice<T>) -> (Rows<T>, Grid) {
    const WARPS: usize = 8;
    let rows = x.len() / weight.len();
    let grid = Grid::new(rows.div_ceil(WARPS), 32 * WARPS as u32);
    (Rows { x: x.input(), weight: weight.input(), rows: rows as u32, epsilon }, grid)
}

pub fn layer<T: Real>(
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

pub fn layer_gradient<T: Real>(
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
