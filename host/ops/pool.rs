//! Max and average pooling.

use warpsmith_device::{Input, Output};
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::pool::{
    Pooling, Sweep, average_pool, max_pool, max_pool_gradient_2x2, pool_gradient,
};
use warpsmith_kernels::uneven_pool::uneven_pool;
use warpsmith_runtime::{Grid, Slice, SliceMut};

use super::epilogue::parameter;
use super::{Epilogue, Gpu};
use crate::Result;
use crate::geometry::{Axis, Pool, PoolKind, UnevenPool};
use crate::real::Stored;

pub fn forward<T: Stored>(gpu: &Gpu, pool: &Pool, x: Slice<T>, y: SliceMut<T>) -> Result<()> {
    let aligned = x.is_aligned() && y.as_slice().is_aligned();
    let (pooling, grid) = covering(pool, Axis::outputs, aligned);
    // SAFETY: the grid covers the output, and the arrays have the lengths that `pool` gives them.
    Ok(unsafe {
        match pool.kind {
            PoolKind::Max => {
                gpu.stream.launch(max_pool::kernel(), grid, (x, pooling, y, Output::<u32>::EMPTY))
            }
            PoolKind::Average => gpu.stream.launch(average_pool::kernel(), grid, (x, pooling, y)),
        }
    }?)
}

pub fn backward<T: Stored>(
    gpu: &Gpu,
    pool: &Pool,
    x: Slice<T>,
    dy: Slice<T>,
    epilogue: Epilogue<T>,
    dx: SliceMut<T>,
) -> Result<()> {
    let (stream, epilogue) = (&gpu.stream, parameter(epilogue, dx));
    let aligned = x.is_aligned() && dy.is_aligned() && epilogue.is_aligned();
    let gather = |winners: Input<u32>| {
        let (pooling, grid) = covering(pool, |axis| axis.size, aligned);
        // SAFETY: the grid covers the input, and `winners` is empty or as long as `dy`.
        Ok(unsafe {
            stream.launch(pool_gradient::kernel(), grid, (dy, winners, pooling, epilogue))
        }?)
    };
    if pool.kind == PoolKind::Average {
        return gather(Input::EMPTY);
    }
    if [pool.height, pool.width].iter().all(|axis| *axis == Axis::new(axis.size, 2, 2, 0)) {
        let (pooling, grid) = covering(pool, |axis| axis.size.div_ceil(2), aligned);
        let arguments = (x, dy, pooling, epilogue);
        // SAFETY: the pool is 2×2, and the grid covers the input in squares.
        return Ok(unsafe { stream.launch(max_pool_gradient_2x2::kernel(), grid, arguments) }?);
    }
    // Finding each winner once keeps the work linear in the window's area.
    gpu.winners.with_scratch::<u32>(stream, dy.len(), |mut winners| {
        let (pooling, grid) = covering(pool, Axis::outputs, aligned);
        let arguments = (x, pooling, Output::<T>::EMPTY, winners.reborrow());
        // SAFETY: the grid covers the output, which is as long as `winners`.
        unsafe { stream.launch(max_pool::kernel(), grid, arguments) }?;
        gather(winners.as_slice().input())
    })
}

pub fn uneven<T: Stored>(
    gpu: &Gpu,
    &UnevenPool { channels, bins: [down, across], .. }: &UnevenPool,
    backward: bool,
    source: Slice<T>,
    epilogue: Epilogue<T>,
    out: SliceMut<T>,
) -> Result<()> {
    let (grid, epilogue) = (Grid::covering(out.len()), parameter(epilogue, out));
    let arguments = (source, down, across, Divisor::new(channels), backward, epilogue);
    // SAFETY: the tensors have the lengths that the bins give them, and every window is clamped.
    Ok(unsafe { gpu.stream.launch(uneven_pool::kernel(), grid, arguments) }?)
}

/// A launch with `threads(axis)` threads along each axis of each image.
pub(super) fn covering(pool: &Pool, threads: fn(&Axis) -> usize, aligned: bool) -> (Pooling, Grid) {
    let Pool { batch, channels, height, width, .. } = *pool;
    let sweep = |axis: Axis| Sweep {
        inputs: axis.size as u32,
        outputs: axis.outputs() as u32,
        threads: Divisor::new(threads(&axis)),
        reach: axis.span() as u32 - 1,
        stride: Divisor::new(axis.stride),
        dilation: Divisor::new(axis.dilation),
        before: axis.before as u32,
    };
    let len = batch * threads(&height) * threads(&width) * channels;
    let is_vec4 = aligned && channels.is_multiple_of(4);
    let pooling = Pooling {
        y: sweep(height),
        x: sweep(width),
        channels: Divisor::new(channels),
        len: len as u32,
        is_vec4,
        area: (height.taps * width.taps) as f64,
    };
    (pooling, Grid::covering(if is_vec4 { len / 4 } else { len }))
}
