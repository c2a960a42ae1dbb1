//! A batch norm's coefficients, from partial sums. [`super::normalize`] has the kernels that pass over
//! its tensors.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::channels::Partials;
use crate::storage::{Load, Wide};

/// A batch norm saves this many rows of coefficients, each with an element for each channel.
pub const ROWS: usize = 5;

/// Forward, `y = SCALE · (x − MEAN) + bias`.
pub const MEAN: u32 = 0;
pub const INVERSE_STD: u32 = 1;
pub const SCALE: u32 = 2;

/// Backward, `dx = SCALE · dy + SLOPE · (x − MEAN) + SHIFT`. With the running statistics, both are zero.
pub const SLOPE: u32 = 3;
pub const SHIFT: u32 = 4;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Statistics {
    /// The values of each channel in the batch; zero if the running statistics stand for them.
    pub count: f64,
    pub epsilon: f64,
    pub momentum: f64,
}

/// Saves the forward coefficients. With a count, they are the batch's, whose `partials` are of so many
/// `rows` and centred on `first`, and the `running` means and variances move towards them.
#[kernel]
pub fn batch_norm_statistics<T: Element>(
    partials: Partials,
    rows: f64,
    first: Input<T>,
    statistics: Statistics,
    weight: Input<Wide<T>>,
    running: Output<Wide<T>>,
    saved: Output<Wide<T>>,
) {
    let Some((channel, [sum, squares])) = partials.totals() else { return };
    let (Statistics { count, epsilon, momentum }, channels) = (statistics, partials.len);
    // SAFETY: one thread gets each channel.
    unsafe {
        let old = |row: u32| running.read(row * channels + channel).to_f64();
        let (mut mean, mut variance) = (old(0), old(1));
        if count > 0.0 {
            let offset = sum / rows;
            let spread = squares / rows - offset * offset;
            let own =
                (first.load(channel).to_f64() + offset, if spread < 0.0 { 0.0 } else { spread });
            let moved = |old: f64, new: f64| GpuFloat::from_f64(old + momentum * (new - old));
            running.write(channel, moved(mean, own.0));
            running.write(channels + channel, moved(variance, own.1 * count / (count - 1.0)));
            (mean, variance) = own;
        }
        let inverse_std = 1.0 / GpuFloat::sqrt(variance + epsilon);
        let scale = weight.get(channel).to_f64() * inverse_std;
        for (row, value) in
            [(MEAN, mean), (INVERSE_STD, inverse_std), (SCALE, scale), (SLOPE, 0.0), (SHIFT, 0.0)]
        {
            saved.write(row * channels + channel, GpuFloat::from_f64(value));
        }
    }
}

/// From the `partials` of `dy` and `x − MEAN`: the gradients of the weight and the bias, and the
/// backward coefficients for statistics of `count` values.
#[kernel]
pub fn batch_norm_gradients<T: GpuFloat>(
    partials: Partials,
    count: f64,
    saved: Output<T>,
    accumulate: bool,
    dw: Output<T>,
    db: Output<T>,
) {
    let Some((channel, [sum, product])) = partials.totals() else { return };
    let place = |row: u32| row * partials.len + channel;
    // SAFETY: one thread gets each channel.
    unsafe {
        let [inverse_std, scale] = [INVERSE_STD, SCALE].map(|row| saved.read(place(row)).to_f64());
        for (out, gradient) in [(dw, product * inverse_std), (db, sum)] {
            let old = if accumulate { out.read(channel) } else { T::ZERO };
            out.write(channel, old + T::from_f64(gradient));
        }
        if count > 0.0 {
            let slope = -scale * product * inverse_std * inverse_std / count;
            saved.write(place(SLOPE), T::from_f64(slope));
            saved.write(place(SHIFT), T::from_f64(-scale * sum / count));
        }
    }
}
