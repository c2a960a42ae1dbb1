//! The optimisers' update.

use rayon::prelude::*;

use crate::Real;
use crate::operands::{Moments, Update};

/// Parameters in one piece of parallel work.
const CHUNK: usize = 1 << 14;

/// Updates `parameters` and `moments` for this step.
pub fn update<T: Real>(
    update: Update<&[T]>,
    moments: Moments<&mut [T]>,
    parameters: &mut [T],
    step: u32,
) {
    let Update { gradients, scale, clip, weight_decay, rates } = update;
    let [rate, root_factor, kept, _] = rates.as_chunks().0[step as usize % (rates.len() / 4)];
    let [scale, clip, weight_decay] = [scale, clip, weight_decay].map(T::of);

    let direction = move |parameter: T, gradient: T| {
        num_traits::clamp(scale * gradient, -clip, clip) + weight_decay * parameter
    };
    let chunks = parameters.par_chunks_mut(CHUNK).zip(gradients.par_chunks(CHUNK));
    match moments {
        Moments::None => chunks.for_each(|(parameters, gradients)| {
            for (parameter, &gradient) in parameters.iter_mut().zip(gradients) {
                *parameter = kept * *parameter - rate * direction(*parameter, gradient);
            }
        }),
        Moments::Momentum { velocity, keep } => {
            let keep = T::of(keep);
            chunks.zip(velocity.par_chunks_mut(CHUNK)).for_each(|((parameters, gradients), v)| {
                for ((parameter, &gradient), v) in parameters.iter_mut().zip(gradients).zip(v) {
                    *v = flushed(keep * *v + direction(*parameter, gradient));
                    *parameter = kept * *parameter - rate * *v;
                }
            });
        }
        Moments::Adam { mean, square, keep, epsilon } => {
            let ([take_mean, take_square], epsilon) =
                (keep.map(|k| T::of(1.0 - k)), T::of(epsilon));
            let moments = mean.par_chunks_mut(CHUNK).zip(square.par_chunks_mut(CHUNK));
            chunks.zip(moments).for_each(|((parameters, gradients), (means, squares))| {
                let pairs = parameters.iter_mut().zip(gradients);
                for ((parameter, &gradient), (mean, square)) in
                    pairs.zip(means.iter_mut().zip(squares))
                {
                    let g = direction(*parameter, gradient);
                    *mean = flushed(*mean + take_mean * (g - *mean));
                    *square = flushed(*square + take_square * (g * g - *square));
                    *parameter =
                        kept * *parameter - rate * *mean / (square.sqrt() * root_factor + epsilon);
                }
            });
        }
    }
}

/// The moments of a weight that gets no gradient fade into subnormal numbers, on which a CPU is a
/// hundred times slower. Zero serves as well, and the margin keeps their products normal too.
fn flushed<T: Real>(moment: T) -> T {
    if moment.abs() < T::min_positive_value() / T::epsilon() { T::zero() } else { moment }
}
