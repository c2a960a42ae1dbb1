//! Softmax cross-entropy.

use crate::Real;
use crate::operands::LossOptions;

/// The index of the first of the largest values.
pub fn winner<T: Real>(row: &[T]) -> usize {
    (1..row.len()).fold(0, |best, class| if row[class] > row[best] { class } else { best })
}

/// Adds the rows' loss, the count right and the count of rows to the start of `totals`.
pub fn cross_entropy<T: Real>(
    logits: &[T],
    labels: &[u32],
    LossOptions { scale, smoothing }: LossOptions<T>,
    gradient: &mut [T],
    totals: &mut [f64],
) {
    let classes = logits.len() / labels.len();
    let (kept, spread) = (1.0 - smoothing.widened(), smoothing.widened() / classes as f64);
    let rows = logits.chunks_exact(classes).zip(gradient.chunks_exact_mut(classes));
    for ((row, gradient), &label) in rows.zip(labels) {
        let (label, winner) = (label as usize, winner(row));
        // With the largest logit taken off, no exponential overflows.
        let largest = row[winner];
        for (power, &logit) in gradient.iter_mut().zip(row) {
            *power = (logit - largest).exp();
        }
        let sum: f64 = gradient.iter().map(|power| power.widened()).sum();
        for (class, value) in gradient.iter_mut().enumerate() {
            *value =
                scale * T::of(value.widened() / sum - kept * f64::from(class == label) - spread);
        }
        totals[0] +=
            row.get(label).map_or(f64::NAN, |&own| sum.ln() + kept * (largest - own).widened());
        if spread > 0.0 {
            totals[0] += spread * row.iter().map(|&logit| (largest - logit).widened()).sum::<f64>();
        }
        totals[1] += f64::from(winner == label);
        totals[2] += 1.0;
    }
}
