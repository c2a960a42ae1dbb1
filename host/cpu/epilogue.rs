//! The element-wise end of every operation.

use rayon::prelude::*;

use super::matrix::add;
use crate::Real;
use crate::epilogue::{EpilogueOp, GenericEpilogue, STABILISER};
use crate::real::Half;

/// Elements in one task of element-wise work: they fit a core's own cache.
pub const ELEMENTS_PER_TASK: usize = 1 << 15;

/// A [`GenericEpilogue`] whose tensors are in host memory.
pub type HostEpilogue<'a, T> = GenericEpilogue<&'a [T], T>;

/// `y = epilogue(x)`.
pub fn apply<T: Real>(x: &[T], epilogue: HostEpilogue<T>, y: &mut [T]) {
    let channels = epilogue.bias.map_or(1, <[T]>::len);
    in_parts(y, ELEMENTS_PER_TASK.next_multiple_of(channels), epilogue, &|start, sums| {
        sums.copy_from_slice(&x[start..][..sums.len()]);
    });
}

/// Fills `out` in parallel, `part_len` elements at a time, which must be whole rows if there is a
/// bias. `sum` gets the index of a part's first element, and overwrites the part with its sums.
pub fn in_parts<T: Real>(
    out: &mut [T],
    part_len: usize,
    epilogue: HostEpilogue<T>,
    sum: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    out.par_chunks_mut(part_len).enumerate().for_each(|(index, part)| {
        let start = index * part_len;
        let old = epilogue.accumulate.then(|| part.to_vec());
        sum(start, part);
        in_place(part, start, epilogue);
        if let Some(old) = old {
            add(part, &old);
        }
    });
}

/// All of `epilogue` but the accumulation, for whole rows that begin at element `start`.
pub fn in_place<T: Real>(sums: &mut [T], start: usize, epilogue: HostEpilogue<T>) {
    let (zero, one, six, stabiliser) = (T::zero(), T::one(), T::of(6.0), T::of(STABILISER));
    if let Some(bias) = epilogue.bias {
        sums.chunks_mut(bias.len()).for_each(|row| add(row, bias));
    }
    if let Some(addend) = epilogue.addend {
        add(sums, &addend[start..]);
    }
    match epilogue.op {
        EpilogueOp::Keep => {}
        EpilogueOp::Relu => map(sums, |v| if v < zero { zero } else { v }),
        EpilogueOp::Relu6 => map(sums, |v| num_traits::clamp(v, zero, six)),
        EpilogueOp::Sigmoid => map(sums, |v| one / (one + (-v).exp())),
        EpilogueOp::ReluGradient(y) => {
            combine(sums, &y[start..], |v, y| if y <= zero { zero } else { v })
        }
        EpilogueOp::Relu6Gradient(y) => {
            combine(sums, &y[start..], |v, y| if y <= zero || y >= six { zero } else { v })
        }
        EpilogueOp::SigmoidGradient(y) => combine(sums, &y[start..], |v, y| v * y * (one - y)),
        EpilogueOp::Times(x) => combine(sums, &x[start..], |v, x| v * x),
        EpilogueOp::Dividing(relevance) => combine(sums, &relevance[start..], |v, relevance| {
            relevance / if v < zero { v - stabiliser } else { v + stabiliser }
        }),
    }
    if epilogue.scale != one {
        map(sums, |v| v * epilogue.scale);
    }
}

/// Makes each value the nearest that has 16 bits.
pub fn round<T: Real>(half: Half, values: &mut [T]) {
    let rounded = |value: T| T::of(half.round(value.widened() as f32).into());
    values.par_chunks_mut(ELEMENTS_PER_TASK).for_each(|part| map(part, rounded));
}

fn map<T: Real>(values: &mut [T], function: impl Fn(T) -> T) {
    values.iter_mut().for_each(|value| *value = function(*value));
}

fn combine<T: Real>(values: &mut [T], others: &[T], function: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}
