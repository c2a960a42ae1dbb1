//! The element-wise end of every operation.

use rayon::prelude::*;

use super::matrix::add;
use crate::Real;
use crate::finish::{Finishing, STABILISER, Then};

/// Elements in one task of element-wise work: they fit a core's own cache.
pub const ELEMENTS_PER_TASK: usize = 1 << 15;

/// A [`Finishing`] whose tensors are in host memory.
pub type HostFinish<'a, T> = Finishing<&'a [T], T>;

/// `y = finish(x)`.
pub fn apply<T: Real>(x: &[T], finish: HostFinish<T>, y: &mut [T]) {
    let channels = finish.bias.map_or(1, <[T]>::len);
    in_parts(y, ELEMENTS_PER_TASK.next_multiple_of(channels), finish, &|start, sums| {
        sums.copy_from_slice(&x[start..][..sums.len()]);
    });
}

/// Fills `out` in parallel, `part_len` elements at a time, which must be whole rows if there is a
/// bias. `sum` gets the index of a part's first element, and overwrites the part with its sums.
pub fn in_parts<T: Real>(
    out: &mut [T],
    part_len: usize,
    finish: HostFinish<T>,
    sum: &(dyn Fn(usize, &mut [T]) + Sync),
) {
    out.par_chunks_mut(part_len).enumerate().for_each(|(index, part)| {
        let start = index * part_len;
        let old = finish.accumulate.then(|| part.to_vec());
        sum(start, part);
        in_place(part, start, finish);
        if let Some(old) = old {
            add(part, &old);
        }
    });
}

/// All of `finish` but the accumulation, for whole rows that begin at element `start`.
pub fn in_place<T: Real>(sums: &mut [T], start: usize, finish: HostFinish<T>) {
    let (zero, one, stabiliser) = (T::zero(), T::one(), T::of(STABILISER));
    if let Some(bias) = finish.bias {
        sums.chunks_mut(bias.len()).for_each(|row| add(row, bias));
    }
    if let Some(addend) = finish.addend {
        add(sums, &addend[start..]);
    }
    match finish.then {
        Then::Keep => {}
        Then::Relu => map(sums, |v| if v < zero { zero } else { v }),
        Then::Sigmoid => map(sums, |v| one / (one + (-v).exp())),
        Then::ReluSlope(y) => combine(sums, &y[start..], |v, y| if y <= zero { zero } else { v }),
        Then::SigmoidSlope(y) => combine(sums, &y[start..], |v, y| v * y * (one - y)),
        Then::Times(x) => combine(sums, &x[start..], |v, x| v * x),
        Then::Dividing(relevance) => combine(sums, &relevance[start..], |v, relevance| {
            relevance / if v < zero { v - stabiliser } else { v + stabiliser }
        }),
    }
    if finish.scale != one {
        map(sums, |v| v * finish.scale);
    }
}

fn map<T: Real>(values: &mut [T], function: impl Fn(T) -> T) {
    values.iter_mut().for_each(|value| *value = function(*value));
}

fn combine<T: Real>(values: &mut [T], others: &[T], function: impl Fn(T, T) -> T) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = function(*value, other));
}
