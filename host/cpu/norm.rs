//! Batch norm and layer norm.

use super::channels::totals;
use super::epilogue::{ELEMENTS_PER_TASK, HostEpilogue, in_parts};
use crate::Real;
use crate::epilogue::GenericEpilogue;
use crate::operands::batch_norm::{INVERSE_STD, MEAN, SCALE, SHIFT, SLOPE, Statistics};

pub fn batch_statistics<T: Real>(
    Statistics { count, epsilon, momentum }: Statistics,
    [x, weight]: [&[T]; 2],
    [running, saved]: [&mut [T]; 2],
) {
    let channels = weight.len();
    let sums = (count > 0.0).then(|| totals(None, x, &x[..channels]));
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

pub fn batch_gradients<T: Real>(
    [x, dy]: [&[T]; 2],
    accumulate: bool,
    [saved, dw, db]: [&mut [T]; 3],
) {
    let (channels, count) = (dw.len(), (x.len() / dw.len()) as f64);
    let sums = totals(Some(dy), x, &saved[MEAN as usize * channels..][..channels]);
    for (channel, [sum, product]) in sums.into_iter().enumerate() {
        let place = |row: u32| row as usize * channels + channel;
        let [inverse_std, scale] = [INVERSE_STD, SCALE].map(|row| saved[place(row)].widened());
        for (out, gradient) in [(&mut dw[channel], product * inverse_std), (&mut db[channel], sum)]
        {
            *out = if accumulate { *out + T::of(gradient) } else { T::of(gradient) };
        }
        saved[place(SLOPE)] = T::of(-scale * product * inverse_std.powi(2) / count);
        saved[place(SHIFT)] = T::of(-scale * sum / count);
    }
}

pub fn layer<T: Real>(
    epsilon: f64,
    [x, weight]: [&[T]; 2],
    epilogue: HostEpilogue<T>,
    [normalized, y]: [&mut [T]; 2],
) {
    let channels = weight.len();
    by_rows(normalized, channels, GenericEpilogue::plain(), &|start, row| {
        normalize(epsilon, &x[start..], row);
    });
    by_rows(y, channels, epilogue, &|start, row| {
        let factors = normalized[start..].iter().zip(weight);
        row.iter_mut().zip(factors).for_each(|(y, (&value, &weight))| *y = value * weight);
    });
}

pub fn layer_gradient<T: Real>(
    (epsilon, holds_std): (f64, bool),
    [x, weight, dy]: [&[T]; 3],
    epilogue: HostEpilogue<T>,
    dx: &mut [T],
) {
    let channels = weight.len();
    by_rows(dx, channels, epilogue, &|start, row| {
        let inverse_std = normalize(epsilon, &x[start..], row);
        let scaled = |channel: usize| (dy[start + channel] * weight[channel]).widened();
        let shift = mean_of(channels, scaled);
        let slope = mean_of(channels, |channel| scaled(channel) * row[channel].widened());
        let slope = if holds_std { 0.0 } else { slope };
        for (channel, value) in row.iter_mut().enumerate() {
            *value = T::of((scaled(channel) - shift - slope * value.widened()) * inverse_std);
        }
    });
}

fn by_rows<T: Real>(
    out: &mut [T],
    channels: usize,
    epilogue: HostEpilogue<T>,
    fill: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    in_parts(out, ELEMENTS_PER_TASK.next_multiple_of(channels), epilogue, &|start, part| {
        let rows = (start..).step_by(channels).zip(part.chunks_mut(channels));
        rows.for_each(|(start, row)| fill(start, row));
    });
}

/// Fills `row` from the start of `x`, and returns what it was multiplied by.
fn normalize<T: Real>(epsilon: f64, x: &[T], row: &mut [T]) -> f64 {
    let mean = mean_of(row.len(), |channel| x[channel].widened());
    let variance = mean_of(row.len(), |channel| (x[channel].widened() - mean).powi(2));
    let inverse_std = (variance + epsilon).sqrt().recip();
    row.iter_mut().zip(x).for_each(|(out, x)| *out = T::of((x.widened() - mean) * inverse_std));
    inverse_std
}

fn mean_of(channels: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..channels).map(term).sum::<f64>() / channels as f64
}
