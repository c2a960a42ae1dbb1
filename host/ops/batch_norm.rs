//! Batch norm, with the activation and the max pool that it may take in.

use warpsmith_device::Input;
use warpsmith_kernels::channels::{Partials, RowTiling};
use warpsmith_kernels::norm::batch::{Statistics, batch_norm_gradients, batch_norm_statistics};
use warpsmith_kernels::norm::normalize::{
    self as kernels, batch_norm, batch_norm_gradient_sums, batch_norm_input_gradient,
    batch_norm_sums,
};
use warpsmith_kernels::norm::pooled::{batch_norm_pool, batch_norm_pool_gradient};
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::channels::{row_grid, row_tiling, with_partials};
use super::epilogue::{clamp, parameter};
use super::pool::covering;
use super::{Epilogue, Gpu};
use crate::Result;
use crate::epilogue::Activation;
use crate::geometry::{Axis, Pool};
use crate::operands::{Function, Norm, NormFunction};
use crate::real::{Stored, Wide, nearest};

/// The norm as its kernels take it, and whether it allows vec4s.
fn norm_parameter<T: Stored>(norm: Norm<Slice<Wide<T>>, Slice<T>>) -> (kernels::Norm<T>, bool) {
    let (bounds, function, slope) = match norm.function {
        NormFunction::Clamp(activation) => (Some(activation), Function::Relu, 0.0),
        NormFunction::Other(function, slope) => (None, function, slope),
    };
    let (x, [saved, bias]) = (norm.x.input(), [norm.saved, norm.bias].map(Slice::input));
    let (is_clamp, clamp) = (bounds.is_some(), clamp(bounds.unwrap_or(Activation::Identity)));
    let norm = kernels::Norm { x, saved, bias, is_clamp, clamp, function, slope: nearest(slope) };
    (norm, norm.allows_vec4())
}

fn tiling_of<T: Stored>(norm: &kernels::Norm<T>, allows_vec4: bool) -> RowTiling {
    row_tiling([norm.x.len(), 1, norm.bias.len()], allows_vec4)
}

pub fn statistics<T: Stored>(
    gpu: &Gpu,
    statistics: Statistics,
    (x, variances): (Slice<T>, Option<Slice<T>>),
    weight: Slice<Wide<T>>,
    outputs: [SliceMut<Wide<T>>; 2],
) -> Result<()> {
    let (channels, [running, saved]) = (weight.len(), outputs.map(SliceMut::output));
    let (rows, first) = ((x.len() / channels) as f64, x.part(0..channels).input());
    let finish = |partials, grid| {
        let arguments = (partials, rows, first, statistics, weight, running, saved);
        // SAFETY: every array has whole rows of as many channels as the partials.
        unsafe { gpu.stream.launch(batch_norm_statistics::kernel::<T>(), grid, arguments) }
    };
    if statistics.count == 0.0 {
        let none = Partials { sums: Input::EMPTY, splits: 0, len: channels as u32 };
        return Ok(finish(none, Grid::covering(channels))?);
    }
    let variances = variances.map_or(Input::EMPTY, Slice::input);
    let tiling = row_tiling([x.len(), 1, channels], x.is_aligned() && variances.is_aligned());
    with_partials(
        gpu,
        (tiling, 1),
        // SAFETY: `variances` is empty or as long as `x`, and `partials` is the tiling's.
        |tiling, grid, partials| unsafe {
            gpu.stream.launch(batch_norm_sums::kernel(), grid, (x, variances, tiling, partials))
        },
        finish,
    )
}

pub fn forward<T: Stored>(
    gpu: &Gpu,
    norm: Norm<Slice<Wide<T>>, Slice<T>>,
    epilogue: Epilogue<T>,
    y: SliceMut<T>,
) -> Result<()> {
    let ((norm, allows_vec4), epilogue) = (norm_parameter(norm), parameter(epilogue, y));
    let tiling = tiling_of(&norm, allows_vec4 && epilogue.is_aligned());
    let (grid, arguments) = (row_grid(&tiling, 1), (norm, tiling, epilogue));
    // SAFETY: every tensor is as long as the tiling says.
    Ok(unsafe { gpu.stream.launch(batch_norm::kernel(), grid, arguments) }?)
}

pub fn pooled<T: Stored>(
    gpu: &Gpu,
    norm: Norm<Slice<Wide<T>>, Slice<T>>,
    pool: &Pool,
    epilogue: Epilogue<T>,
    [chosen, y]: [SliceMut<T>; 2],
    winners: SliceMut<Wide<T>>,
) -> Result<()> {
    let ((norm, allows_vec4), epilogue) = (norm_parameter(norm), parameter(epilogue, y));
    let saves_aligned = chosen.as_slice().is_aligned() && winners.as_slice().is_aligned();
    let (pooling, grid) =
        covering(pool, Axis::outputs, allows_vec4 && saves_aligned && epilogue.is_aligned());
    let arguments = (norm, pooling, chosen, winners.cast::<u32>(), epilogue);
    // SAFETY: the grid covers the output, which is as long as what is saved, and each window has an input.
    Ok(unsafe { gpu.stream.launch(batch_norm_pool::kernel(), grid, arguments) }?)
}

pub fn parameter_gradients<T: Stored>(
    gpu: &Gpu,
    ([x, dy], bias, function): ([Slice<T>; 2], Slice<Wide<T>>, NormFunction),
    (count, accumulate): (f64, bool),
    outputs: [SliceMut<Wide<T>>; 3],
) -> Result<()> {
    let (norm, allows_vec4) =
        norm_parameter(Norm { x, saved: outputs[0].as_slice(), bias, function });
    let [saved, dw, db] = outputs.map(SliceMut::output);
    with_partials(
        gpu,
        (tiling_of(&norm, allows_vec4 && dy.is_aligned()), 1),
        // SAFETY: both tensors are as long as the tiling says, and `partials` is its own.
        |tiling, grid, partials| unsafe {
            gpu.stream.launch(
                batch_norm_gradient_sums::kernel(),
                grid,
                (norm, dy, tiling, partials),
            )
        },
        |partials, grid| {
            let arguments = (partials, count, saved, accumulate, dw, db);
            // SAFETY: every array has whole rows of as many channels as the partials.
            unsafe { gpu.stream.launch(batch_norm_gradients::kernel::<Wide<T>>(), grid, arguments) }
        },
    )
}

pub fn input_gradient<T: Stored>(
    gpu: &Gpu,
    norm: Norm<Slice<Wide<T>>, Slice<T>>,
    pooled: Option<(&Pool, Slice<Wide<T>>)>,
    dy: Slice<T>,
    epilogue: Epilogue<T>,
    dx: SliceMut<T>,
) -> Result<()> {
    let ((norm, allows_vec4), epilogue) = (norm_parameter(norm), parameter(epilogue, dx));
    let allows_vec4 = allows_vec4 && dy.is_aligned() && epilogue.is_aligned();
    let Some((pool, winners)) = pooled else {
        // The sums before it ended at the first row.
        let tiling = RowTiling { is_reversed: false, ..tiling_of(&norm, allows_vec4) };
        let (grid, arguments) = (row_grid(&tiling, 1), (norm, dy, tiling, epilogue));
        // SAFETY: every tensor is as long as the tiling says.
        return Ok(unsafe {
            gpu.stream.launch(batch_norm_input_gradient::kernel(), grid, arguments)
        }?);
    };
    let (pooling, grid) = covering(pool, |axis| axis.size, allows_vec4 && winners.is_aligned());
    let arguments = (norm, dy, winners.cast::<u32>(), pooling, epilogue);
    // SAFETY: the grid covers the input, and `winners` is as long as `dy`.
    Ok(unsafe { gpu.stream.launch(batch_norm_pool_gradient::kernel(), grid, arguments) }?)
}
