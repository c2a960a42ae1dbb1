//! Batch norm, with the activation and the max pool that it may take in.

use rayon::prelude::*;

use super::channels::{by_rows, totals};
use super::epilogue::{ELEMENTS_PER_TASK, HostEpilogue, in_parts};
use super::pool::maximum;
use super::window::Windows;
use crate::Real;
use crate::geometry::Pool;
use crate::operands::batch_norm::{INVERSE_STD, MEAN, SCALE, SHIFT, SLOPE, Statistics};
use crate::operands::{Norm, NormFunction};

impl<'a, T: Real> Norm<&'a [T]> {
    fn row(&self, row: u32) -> &'a [T] {
        &self.saved[row as usize * self.bias.len()..][..self.bias.len()]
    }

    /// Gives the result at a channel's value, and takes a gradient of that back through the function.
    fn activated(&self) -> impl Fn(usize, T, T) -> (T, T) + Sync + use<'a, T> {
        let ([mean, scale], bias) = ([MEAN, SCALE].map(|row| self.row(row)), self.bias);
        let function = match self.function {
            NormFunction::Clamp(activation) => Ok(activation.clamp::<T>().expect("a clamp")),
            NormFunction::Other(function, slope) => Err((function, slope)),
        };
        move |channel, x, dy| {
            let value = (x - mean[channel]) * scale[channel] + bias[channel];
            match function {
                Ok(clamp) => {
                    let is_cut = (value <= clamp.floor) | (value >= clamp.ceiling);
                    let floored = if value < clamp.floor { clamp.floor } else { value };
                    let y = if floored > clamp.ceiling { clamp.ceiling } else { floored };
                    (y, if is_cut { T::zero() } else { dy })
                }
                Err((function, slope)) => {
                    let (y, derivative) = function.at(value.widened(), slope);
                    (T::of(y), dy * T::of(derivative))
                }
            }
        }
    }
}

pub fn statistics<T: Real>(
    Statistics { count, epsilon, momentum }: Statistics,
    [x, weight]: [&[T]; 2],
    [running, saved]: [&mut [T]; 2],
) {
    let channels = weight.len();
    let sums =
        (count > 0.0).then(|| totals(x.len(), channels, |at, channel| [x[at] - x[channel]; 2]));
    saved.fill(T::zero());
    for channel in 0..channels {
        let [mut mean, mut variance] = [0, channels].map(|row| running[row + channel].widened());
        if let Some([sum, squares]) = sums.as_ref().map(|sums| sums[channel]) {
            let spread = num_traits::clamp_min((squares - sum * sum / count) / count, 0.0);
            let (own, unbiased) =
                (x[channel].widened() + sum / count, spread * count / (count - 1.0));
            running[channel] = T::of(mean + momentum * (own - mean));
            running[channels + channel] = T::of(variance + momentum * (unbiased - variance));
            (mean, variance) = (own, spread);
        }
        let inverse_std = (variance + epsilon).sqrt().recip();
        let scale = weight[channel].widened() * inverse_std;
        for (row, value) in [(MEAN, mean), (INVERSE_STD, inverse_std), (SCALE, scale)] {
            saved[row as usize * channels + channel] = T::of(value);
        }
    }
}

pub fn forward<T: Real>(norm: Norm<&[T]>, epilogue: HostEpilogue<T>, y: &mut [T]) {
    let activated = norm.activated();
    by_rows(y, norm.bias.len(), epilogue, &|start, row| {
        for (channel, (y, &x)) in row.iter_mut().zip(&norm.x[start..]).enumerate() {
            *y = activated(channel, x, T::zero()).0;
        }
    });
}

/// A winner is the number of its pixel.
pub fn pooled<T: Real>(
    norm: Norm<&[T]>,
    pool: &Pool,
    epilogue: HostEpilogue<T>,
    [chosen, winners, y]: [&mut [T]; 3],
) {
    let (windows, channels) = (Windows::new(pool.height, pool.width), pool.channels);
    let sign = |&scale: &T| if scale == T::zero() { scale } else { scale.signum() };
    let signs = Vec::from_iter(norm.row(SCALE).iter().map(sign));
    let winners = bytemuck::cast_slice_mut::<T, u32>(winners).par_chunks_mut(channels);
    chosen.par_chunks_mut(channels).zip(winners).enumerate().for_each(|(pixel, (row, winners))| {
        maximum(&windows, norm.x, Some(&signs), pixel, row, winners);
        for (channel, (value, &winner)) in row.iter_mut().zip(&*winners).enumerate() {
            *value = norm.x[winner as usize * channels + channel];
        }
    });
    forward(Norm { x: chosen, ..norm }, epilogue, y);
}

pub fn parameter_gradients<T: Real>(
    ([x, bias, dy], function): ([&[T]; 3], NormFunction),
    (count, accumulate): (f64, bool),
    [saved, dw, db]: [&mut [T]; 3],
) {
    let (channels, norm) = (bias.len(), Norm { x, saved: &*saved, bias, function });
    let (activated, mean) = (norm.activated(), norm.row(MEAN));
    let sums = totals(x.len(), channels, move |at, channel| {
        [activated(channel, x[at], dy[at]).1, x[at] - mean[channel]]
    });
    for (channel, [sum, product]) in sums.into_iter().enumerate() {
        let place = |row: u32| row as usize * channels + channel;
        let [inverse_std, scale] = [INVERSE_STD, SCALE].map(|row| saved[place(row)].widened());
        for (out, gradient) in [(&mut dw[channel], product * inverse_std), (&mut db[channel], sum)]
        {
            *out = if accumulate { *out + T::of(gradient) } else { T::of(gradient) };
        }
        if count > 0.0 {
            saved[place(SLOPE)] = T::of(-scale * product * inverse_std.powi(2) / count);
            saved[place(SHIFT)] = T::of(-scale * sum / count);
        }
    }
}

/// After a pool, a task takes whole images, so that no two add to the same pixel.
pub fn input_gradient<T: Real>(
    norm: Norm<&[T]>,
    pooled: Option<(&Pool, &[T])>,
    dy: &[T],
    epilogue: HostEpilogue<T>,
    dx: &mut [T],
) {
    let (channels, activated) = (norm.bias.len(), norm.activated());
    let [mean, scale, slope, shift] = [MEAN, SCALE, SLOPE, SHIFT].map(|row| norm.row(row));
    let unit = pooled.map_or(channels, |(pool, _)| dx.len() / pool.batch);
    in_parts(dx, ELEMENTS_PER_TASK.next_multiple_of(unit), epilogue, &|start, dx| {
        if let Some((pool, winners)) = pooled {
            let [first, end] =
                [start, start + dx.len()].map(|at| at / unit * (dy.len() / pool.batch));
            let winners = &bytemuck::cast_slice::<T, u32>(winners)[first..end];
            dx.fill(T::zero());
            for ((&winner, &dy), channel) in
                winners.iter().zip(&dy[first..]).zip((0..channels).cycle())
            {
                dx[winner as usize * channels + channel - start] += dy;
            }
        } else {
            dx.copy_from_slice(&dy[start..][..dx.len()]);
        }
        for (dx, x) in dx.chunks_mut(channels).zip(norm.x[start..].chunks(channels)) {
            for (channel, (dx, &x)) in dx.iter_mut().zip(x).enumerate() {
                let direct = activated(channel, x, *dx).1 * scale[channel];
                *dx = (x - mean[channel]) * slope[channel] + direct + shift[channel];
            }
        }
    });
}
