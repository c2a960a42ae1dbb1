//! Layer norm.

use super::channels::by_rows;
use super::epilogue::HostEpilogue;
use crate::Real;
use crate::epilogue::GenericEpilogue;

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
