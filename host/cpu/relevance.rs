//! The element-wise work of relevance propagation.

use std::hint::select_unpredictable;

use super::epilogue::{ELEMENTS_PER_TASK, in_parts};
use super::loss::winner;
use crate::Real;
use crate::epilogue::{GenericEpilogue, STABILISER};
use crate::operands::{Gains, SumParts};

pub fn seed<T: Real>(logits: &[T], asked: &[u32], chosen: &mut [u32], seed: &mut [T]) {
    let classes = logits.len() / asked.len();
    seed.fill(T::zero());
    for (row, logits) in logits.chunks_exact(classes).enumerate() {
        let asked = asked[row] as usize;
        let target = if asked < classes { asked } else { winner(logits) };
        chosen[row] = target as u32;
        seed[row * classes + target] = logits[target];
    }
}

pub fn gate<T: Real>(values: &[T], signs: &[T], gains: Gains<T>, out: &mut [T]) {
    combine(values, signs, out, |value, sign| {
        let unless_positive = select_unpredictable(sign < T::zero(), gains.negative, T::zero());
        value * select_unpredictable(sign > T::zero(), gains.positive, unless_positive)
    });
}

pub fn divide<T: Real>(relevance: &[T], sums: &[T], epsilon: T, out: &mut [T]) {
    combine(relevance, sums, out, |relevance, sum| quotient(relevance, sum, epsilon));
}

pub fn split_sum<T: Real>(relevance: &[T], sums: &[T], addend: &[T], parts: SumParts<&mut [T]>) {
    let SumParts { rest, rest_relevance, addend_relevance, accumulate } = parts;
    combine(sums, addend, rest, |sum, addend| sum - addend);
    divide(relevance, sums, T::of(STABILISER), rest_relevance);
    for index in 0..relevance.len() {
        let (quotient, old) = (rest_relevance[index], addend_relevance[index]);
        rest_relevance[index] = rest[index] * quotient;
        addend_relevance[index] =
            addend[index] * quotient + if accumulate { old } else { T::zero() };
    }
}

pub fn contributions<T: Real>(inputs: usize, x: &[T], w: &[T], out: &mut [T]) {
    for (x, out) in x.chunks_exact(inputs).zip(out.chunks_exact_mut(w.len())) {
        for ((out, &w), &x) in out.iter_mut().zip(w).zip(x.iter().cycle()) {
            *out = x * w;
        }
    }
}

fn quotient<T: Real>(relevance: T, sum: T, epsilon: T) -> T {
    let denominator = if sum < T::zero() { sum - epsilon } else { sum + epsilon };
    if denominator == T::zero() { T::zero() } else { relevance / denominator }
}

fn combine<T: Real>(a: &[T], b: &[T], out: &mut [T], function: impl Fn(T, T) -> T + Sync) {
    in_parts(out, ELEMENTS_PER_TASK, GenericEpilogue::plain(), &|start, out| {
        for ((out, &a), &b) in out.iter_mut().zip(&a[start..]).zip(&b[start..]) {
            *out = function(a, b);
        }
    });
}
