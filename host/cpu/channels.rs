//! Work along the channels of a tensor.

use rayon::prelude::*;

use super::epilogue::{self, ELEMENTS_PER_TASK, HostEpilogue, in_parts};
use crate::Real;
use crate::operands::ChannelCopy;

pub fn scale<T: Real>(
    [x, scale]: [&[T]; 2],
    channels: usize,
    epilogue: HostEpilogue<T>,
    y: &mut [T],
) {
    let segment_len = x.len() / (scale.len() / channels);
    by_rows(y, channels, epilogue, &|start, y| {
        let factors = x[start..].iter().zip(&scale[start / segment_len * channels..]);
        y.iter_mut().zip(factors).for_each(|(y, (&x, &scale))| *y = x * scale);
    });
}

/// `fill` gets the index of a row's first element, and overwrites the row.
pub fn by_rows<T: Real>(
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

pub fn copy<T: Real>(copy: &ChannelCopy, x: &[T], epilogue: HostEpilogue<T>, y: &mut [T]) {
    let (width, mut values) = (copy.target.len(), vec![T::zero(); copy.target.len()]);
    let skipped = copy.source_first.min(0).unsigned_abs().min(width);
    let rows = x.chunks(copy.source_channels).zip(y.chunks_mut(copy.target_channels));
    for (row, (x, y)) in rows.enumerate() {
        let source = x.iter().skip(copy.source_first.max(0) as usize);
        values.fill(T::zero());
        values[skipped..].iter_mut().zip(source).for_each(|(value, &x)| *value = x);
        epilogue::in_place(&mut values, row * copy.target_channels + copy.target.start, epilogue);
        for (y, &value) in y[copy.target.clone()].iter_mut().zip(&values) {
            *y = if epilogue.accumulate { *y + value } else { value };
        }
    }
}

pub fn sums<T: Real>(
    [a, b]: [&[T]; 2],
    channels: usize,
    epilogue: HostEpilogue<T>,
    products: &mut [T],
    sums: Option<&mut [T]>,
) {
    let segment_len = a.len() / (products.len() / channels);
    let segments = a.chunks(segment_len).zip(b.chunks(segment_len));
    let all = Vec::from_iter(
        segments.flat_map(|(a, b)| totals(a.len(), channels, |index, _| [a[index], b[index]])),
    );
    for (which, out) in [sums, Some(products)].into_iter().enumerate() {
        if let Some(out) = out {
            let values = Vec::from_iter(all.iter().map(|pair| T::of(pair[which])));
            epilogue::apply(&values, epilogue, out);
        }
    }
}

/// `Σ a` and `Σ a · b` for each channel of `len` elements. `factors` gives `a` and `b` for an index
/// and its channel.
pub fn totals<T: Real>(
    len: usize,
    channels: usize,
    factors: impl Fn(usize, usize) -> [T; 2] + Sync,
) -> Vec<[f64; 2]> {
    let part_len = ELEMENTS_PER_TASK.max(64 * channels).next_multiple_of(channels);
    let mut parts = vec![[0.0; 2]; len.div_ceil(part_len) * channels];
    parts.par_chunks_mut(channels).enumerate().for_each(|(part, sums)| {
        for start in (part * part_len..len.min((part + 1) * part_len)).step_by(channels) {
            for (channel, sums) in sums.iter_mut().enumerate() {
                let [a, b] = factors(start + channel, channel).map(T::widened);
                *sums = [sums[0] + a, sums[1] + a * b];
            }
        }
    });
    let total = |channel: usize| {
        let parts = parts[channel..].iter().step_by(channels);
        parts.fold([0.0; 2], |sums, part| [sums[0] + part[0], sums[1] + part[1]])
    };
    (0..channels).map(total).collect()
}
