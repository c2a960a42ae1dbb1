//! Work along the channels of a tensor.

use rayon::prelude::*;

use super::epilogue::{self, ELEMENTS_PER_TASK, HostEpilogue, in_parts};
use crate::Real;
use crate::operands::{Affine, ChannelCopy};

pub fn affine<T: Real>(
    Affine { x, centre, scale, other, shift }: Affine<&[T]>,
    channels: usize,
    epilogue: HostEpilogue<T>,
    y: &mut [T],
) {
    let segment_len = x.len() / (scale.len() / channels);
    in_parts(y, ELEMENTS_PER_TASK.next_multiple_of(channels), epilogue, &|start, y| {
        for (start, y) in (start..).step_by(channels).zip(y.chunks_mut(channels)) {
            let first = start / segment_len * channels;
            y.copy_from_slice(&x[start..][..channels]);
            if let Some(centre) = centre {
                y.iter_mut().zip(&centre[first..]).for_each(|(y, &centre)| *y -= centre);
            }
            y.iter_mut().zip(&scale[first..]).for_each(|(y, &scale)| *y *= scale);
            if let Some([other, scale]) = other {
                let terms = other[start..].iter().zip(&scale[first..]);
                y.iter_mut().zip(terms).for_each(|(y, (&other, &scale))| *y += other * scale);
            }
            if let Some(shift) = shift {
                y.iter_mut().zip(&shift[first..]).for_each(|(y, &shift)| *y += shift);
            }
        }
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
    let (segment_len, zeros) = (a.len() / (products.len() / channels), vec![T::zero(); channels]);
    let segments = a.chunks(segment_len).zip(b.chunks(segment_len));
    let all = Vec::from_iter(segments.flat_map(|(a, b)| totals(Some(a), b, &zeros)));
    for (which, out) in [sums, Some(products)].into_iter().enumerate() {
        if let Some(out) = out {
            let values = Vec::from_iter(all.iter().map(|pair| T::of(pair[which])));
            epilogue::apply(&values, epilogue, out);
        }
    }
}

/// `Σ a` and `Σ a · (b − centre)` for each channel. Without an `a`, that is `b − centre` too.
pub fn totals<T: Real>(a: Option<&[T]>, b: &[T], centre: &[T]) -> Vec<[f64; 2]> {
    let channels = centre.len();
    let part_len = ELEMENTS_PER_TASK.max(64 * channels).next_multiple_of(channels);
    let mut parts = vec![[0.0; 2]; b.len().div_ceil(part_len) * channels];
    parts.par_chunks_mut(channels).enumerate().for_each(|(part, sums)| {
        for start in (part * part_len..b.len().min((part + 1) * part_len)).step_by(channels) {
            for (index, (sums, &centre)) in (start..).zip(sums.iter_mut().zip(centre)) {
                let b = (b[index] - centre).widened();
                let a = a.map_or(b, |a| a[index].widened());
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
