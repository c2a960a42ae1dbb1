//! The epilogue: the element-wise work between a finished sum and memory.

use warpsmith_device::FloatType;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;

/// Keeps the denominators of relevance rules away from zero.
pub const STABILISER: f64 = 1e-6;

/// A function of a value `v`, and for some of the same element of another tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum EpilogueOp {
    Keep,
    Relu,
    Sigmoid,
    /// 0 where the other is zero or less, else `v`.
    ReluGradient,
    /// `v · other · (1 − other)`.
    SigmoidGradient,
    /// `v · other`.
    Times,
    /// `other / (v ± STABILISER)`.
    Dividing,
}

/// `out = scale · op(sum + bias + addend)`, plus the old `out` when accumulating. Arrays that
/// are not wanted are empty. Every branch here is the same for the whole launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Epilogue<T> {
    pub out: Output<T>,
    pub bias: Input<T>,
    pub addend: Input<T>,
    pub other: Input<T>,
    pub scale: T,
    pub op: EpilogueOp,
    pub accumulate: bool,
    /// Whether all of the above leaves the sums as they are.
    pub is_idle: bool,
}

/// `max(value, 0)`, except that NaN stays NaN.
#[inline(always)]
pub fn relu<T: GpuFloat>(value: T) -> T {
    if value < T::ZERO { T::ZERO } else { value }
}

#[inline(always)]
pub fn sigmoid<T: GpuFloat>(value: T) -> T {
    T::ONE.fast_div(T::ONE + (-value).fast_exp())
}

impl<T: FloatType> Epilogue<T> {
    /// For the arm of a `match` on `T::DTYPE` in which `T` is `U`.
    pub fn cast<U: FloatType>(self) -> Epilogue<U> {
        let Self { out, bias, addend, other, scale, op, accumulate, is_idle } = self;
        let [bias, addend, other] = [bias, addend, other].map(Input::cast);
        Epilogue {
            out: out.cast(),
            bias,
            addend,
            other,
            scale: scale.same(),
            op,
            accumulate,
            is_idle,
        }
    }

    /// Whether every array allows 16-byte accesses.
    pub fn is_aligned(&self) -> bool {
        self.out.is_aligned()
            && [self.bias, self.addend, self.other].iter().all(|array| array.is_aligned())
    }
}

impl<T: GpuFloat> Epilogue<T> {
    /// Applies it to, stores and returns `R` runs of `N` sums, whose channels all start at `channel`.
    /// Taking several runs at once puts their loads in flight together.
    ///
    /// # Safety
    /// No other thread stores at these indices.
    #[inline(always)]
    #[track_caller]
    pub unsafe fn store<const R: usize, const N: usize>(
        &self,
        indices: [Option<u32>; R],
        channel: u32,
        mut values: [[T; N]; R],
    ) -> [[T; N]; R] {
        if !self.is_idle {
            // SAFETY: the caller's promise.
            values = unsafe { self.applied(indices, channel, values) };
        }
        for run in 0..R {
            if let Some(index) = indices[run] {
                // SAFETY: the caller's promise.
                unsafe { self.out.write_vector(index, values[run]) };
            }
        }
        values
    }

    /// # Safety
    /// As for [`Epilogue::store`].
    #[inline(always)]
    #[track_caller]
    unsafe fn applied<const R: usize, const N: usize>(
        &self,
        indices: [Option<u32>; R],
        channel: u32,
        mut values: [[T; N]; R],
    ) -> [[T; N]; R] {
        let zeros = [T::ZERO; N];
        let load =
            |tensor: Input<T>| indices.map(|at| at.map_or(zeros, |at| tensor.get_vector(at)));
        if !self.bias.is_empty() {
            combine(&mut values, [self.bias.get_vector(channel); R], |v, bias| v + bias);
        }
        if !self.addend.is_empty() {
            combine(&mut values, load(self.addend), |v, addend| v + addend);
        }
        let other = if self.other.is_empty() { [zeros; R] } else { load(self.other) };
        let stabiliser = T::from_f64(STABILISER);
        match self.op {
            EpilogueOp::Keep => {}
            EpilogueOp::Relu => combine(&mut values, other, |v, _| relu(v)),
            EpilogueOp::Sigmoid => combine(&mut values, other, |v, _| sigmoid(v)),
            EpilogueOp::ReluGradient => {
                combine(&mut values, other, |v, y| if y <= T::ZERO { T::ZERO } else { v })
            }
            EpilogueOp::SigmoidGradient => combine(&mut values, other, |v, y| v * y * (T::ONE - y)),
            EpilogueOp::Times => combine(&mut values, other, |v, x| v * x),
            EpilogueOp::Dividing => combine(&mut values, other, |v, relevance| {
                relevance.fast_div(v + if v < T::ZERO { -stabiliser } else { stabiliser })
            }),
        }
        if self.accumulate {
            // SAFETY: these elements are this thread's alone.
            let old = indices.map(|at| at.map_or(zeros, |at| unsafe { self.out.read_vector(at) }));
            combine(&mut values, old, |v, old| v.mul_add(self.scale, old));
        } else if self.scale != T::ONE {
            combine(&mut values, other, |v, _| v * self.scale);
        }
        values
    }
}

#[inline(always)]
fn combine<T: Copy, const R: usize, const N: usize>(
    values: &mut [[T; N]; R],
    others: [[T; N]; R],
    with: impl Fn(T, T) -> T,
) {
    for run in 0..R {
        for i in 0..N {
            values[run][i] = with(values[run][i], others[run][i]);
        }
    }
}

/// `epilogue(x)` on its own. A thread for each element, or with `is_vec4` for each four.
#[kernel]
pub fn apply<T: GpuFloat>(x: Input<T>, channels: Divisor, is_vec4: bool, epilogue: Epilogue<T>) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if (index as usize) < x.len() {
        let (_, channel) = channels.div_rem(index);
        // SAFETY: each thread has its own elements.
        unsafe {
            if is_vec4 {
                epilogue.store([Some(index)], channel, [x.get_vector::<4>(index)]);
            } else {
                epilogue.store([Some(index)], channel, [[x.get(index)]]);
            }
        }
    }
}
