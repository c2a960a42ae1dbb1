//! Gathering a batch from a data set.

use crate::Real;
use crate::operands::Selection;

/// Copies the samples and labels of batch number `step`.
pub fn gather<S: Copy + Default, T>(
    stock: &[S],
    convert: impl Fn(S) -> T,
    selection: Selection<&[u32]>,
    step: u32,
    x: &mut [T],
    labels: &mut [u32],
) {
    let Selection { order, batch, labels: all_labels, augment } = selection;
    let first = step as usize % order.len().div_ceil(batch) * batch;
    let len = x.len() / labels.len();
    for (row, (x, label)) in x.chunks_exact_mut(len).zip(labels).enumerate() {
        let sample = order[(first + row).min(order.len() - 1)] as usize;
        let sample = sample.min(all_labels.len() - 1);
        *label = all_labels[sample];
        let stocked = &stock[sample * len..];
        if augment.is_active() {
            for (within, value) in (0..).zip(x) {
                let source = augment.source(step, row as u32, within);
                *value = convert(source.map_or(S::default(), |at| stocked[at as usize]));
            }
        } else {
            x.iter_mut().zip(stocked).for_each(|(value, &stocked)| *value = convert(stocked));
        }
    }
}

/// `x = (x / 255 − mean) / std`, with a `[mean, std]` for each channel or one for all.
pub fn normalise<T: Real>(normalisation: &[T], x: &mut [T]) {
    let apply = |value: &mut T, [mean, std]: [T; 2]| *value = (*value / T::of(255.0) - mean) / std;
    match normalisation.as_chunks().0 {
        &[pair] => x.iter_mut().for_each(|value| apply(value, pair)),
        pairs => x.iter_mut().zip(pairs.iter().cycle()).for_each(|(x, &pair)| apply(x, pair)),
    }
}
