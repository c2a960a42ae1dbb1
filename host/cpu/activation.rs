//! Activation functions that no epilogue has: the kernels' own formulas, in `f64`.

use super::epilogue::{ELEMENTS_PER_TASK, HostEpilogue, in_parts};
use crate::Real;
use crate::operands::Function;

pub fn apply<T: Real>(
    (function, slope): (Function, f64),
    x: &[T],
    dy: Option<&[T]>,
    epilogue: HostEpilogue<T>,
    out: &mut [T],
) {
    in_parts(out, ELEMENTS_PER_TASK, epilogue, &|start, out| {
        for (index, out) in (start..).zip(out) {
            let (value, derivative) = function.at(x[index].widened(), slope);
            *out = dy.map_or(T::of(value), |dy| dy[index] * T::of(derivative));
        }
    });
}
