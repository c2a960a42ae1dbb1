//! The epilogue: the element-wise work between a finished sum and memory.

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, FloatType, ampere, prefetch_l2};

use crate::divisor::Divisor;
use crate::storage::{Load, LoadStore, Wide};

/// Keeps the denominators of relevance rules away from zero.
pub const STABILISER: f64 = 1e-6;

/// A function of a value `v`, and for some of the same element of another tensor.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum EpilogueOp {
    Keep,
    /// By the epilogue's [`Clamp`].
    Clamp,
    Sigmoid,
    /// 0 where the other has reached a bound of that clamp, else `v`.
    ClampGradient,
    /// `v · other · (1 − other)`.
    SigmoidGradient,
    /// `v · other`.
    Times,
    /// `other / (v ± STABILISER)`.
    Dividing,
}

/// ReLU, ReLU6 or no activation. NaN stands for no bound, since no comparison with it holds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Clamp<T> {
    pub floor: T,
    pub ceiling: T,
}

impl<T: FloatType> Clamp<T> {
    /// As [`Epilogue::cast`].
    #[inline(always)]
    pub fn cast<U: FloatType>(self) -> Clamp<U> {
        Clamp { floor: self.floor.same(), ceiling: self.ceiling.same() }
    }
}

impl<T: GpuFloat> Clamp<T> {
    /// NaN stays NaN.
    #[inline(always)]
    pub fn apply(self, value: T) -> T {
        let value = if value < self.floor { self.floor } else { value };
        if value > self.ceiling { self.ceiling } else { value }
    }

    /// Takes `dy` back through it, at an input or an output of `value`.
    #[inline(always)]
    pub fn gradient(self, dy: T, value: T) -> T {
        if (value <= self.floor) | (value >= self.ceiling) { T::ZERO } else { dy }
    }
}

impl Clamp<f32> {
    /// The same, with an infinity for each bound that it does not have.
    pub fn bounded(self) -> Self {
        Self { floor: self.floor.max(f32::NEG_INFINITY), ceiling: self.ceiling.min(f32::INFINITY) }
    }

    /// As [`Clamp::apply`] for one that is [bounded](Clamp::bounded), in half the instructions. It needs
    /// the Ampere tier.
    #[inline(always)]
    pub fn apply_bounded(self, value: f32) -> f32 {
        ampere::min_nan(ampere::max_nan(value, self.floor), self.ceiling)
    }
}

/// `out = scale · op(sum + bias + addend)`, plus the old `out` when accumulating. Arrays that
/// are not wanted are empty. Every branch here is the same for the whole launch.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Epilogue<T: Element> {
    pub out: Output<T>,
    pub bias: Input<T>,
    pub addend: Input<T>,
    pub other: Input<T>,
    pub scale: Wide<T>,
    /// [Bounded](Clamp::bounded), except for a gradient.
    pub clamp: Clamp<Wide<T>>,
    pub op: EpilogueOp,
    pub accumulate: bool,
    /// Whether all of the above leaves the sums as they are.
    pub is_idle: bool,
    /// Whether `out` holds [`Wide`] values: partial sums, or the gradient of master weights. Only a
    /// GEMM's [`Store`](crate::gemm::Store) takes such an epilogue, and only to scale and accumulate.
    pub is_wide: bool,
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

impl<T: Element> Epilogue<T> {
    /// For the arm of a `match` on `T::DTYPE` in which `T` is `U`.
    pub fn cast<U: Element>(self) -> Epilogue<U> {
        let Self { out, bias, addend, other, scale, clamp, op, accumulate, is_idle, is_wide } =
            self;
        let [bias, addend, other] = [bias, addend, other].map(Input::cast);
        let (out, scale, clamp) = (out.cast(), scale.same(), clamp.cast());
        Epilogue { out, bias, addend, other, scale, clamp, op, accumulate, is_idle, is_wide }
    }

    /// The same work, if it [is wide](Epilogue::is_wide), as an epilogue of the type that it stores.
    #[inline(always)]
    pub fn wide(&self) -> Option<Epilogue<Wide<T>>> {
        let Self { out, scale, clamp, accumulate, is_idle, is_wide, .. } = *self;
        (T::IS_HALF && is_wide).then_some(Epilogue {
            out: out.cast(),
            bias: Input::EMPTY,
            addend: Input::EMPTY,
            other: Input::EMPTY,
            scale,
            clamp,
            op: EpilogueOp::Keep,
            accumulate,
            is_idle,
            is_wide: false,
        })
    }

    /// Whether every array allows 16-byte accesses.
    pub fn is_aligned(&self) -> bool {
        self.out.is_aligned()
            && [self.bias, self.addend, self.other].iter().all(|array| array.is_aligned())
    }

    /// Starts to bring into L2 what [`Epilogue::store`] will read at this index.
    #[inline(always)]
    pub fn prefetch(&self, index: u32) {
        if !self.addend.is_empty() {
            prefetch_l2(self.addend.address(index));
        }
        if !self.other.is_empty() {
            prefetch_l2(self.other.address(index));
        }
        if self.accumulate {
            prefetch_l2(self.out.address(index));
        }
    }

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
        mut values: [[Wide<T>; N]; R],
    ) -> [[Wide<T>; N]; R] {
        if !self.is_idle {
            // SAFETY: the caller's promise.
            values = unsafe { self.applied(indices, channel, values) };
        }
        for run in 0..R {
            if let Some(index) = indices[run] {
                // SAFETY: the caller's promise.
                unsafe { self.out.store_vector(index, values[run]) };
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
        mut values: [[Wide<T>; N]; R],
    ) -> [[Wide<T>; N]; R] {
        let (zero, one) = (Wide::<T>::ZERO, Wide::<T>::ONE);
        let zeros = [zero; N];
        let load =
            |tensor: Input<T>| indices.map(|at| at.map_or(zeros, |at| tensor.load_vector(at)));
        if !self.bias.is_empty() {
            combine(&mut values, [self.bias.load_vector(channel); R], |v, bias| v + bias);
        }
        if !self.addend.is_empty() {
            combine(&mut values, load(self.addend), |v, addend| v + addend);
        }
        let other = if self.other.is_empty() { [zeros; R] } else { load(self.other) };
        let stabiliser = Wide::<T>::from_f64(STABILISER);
        match self.op {
            EpilogueOp::Keep => {}
            EpilogueOp::Clamp => combine(&mut values, other, |v, _| self.clamp.apply(v)),
            EpilogueOp::Sigmoid => combine(&mut values, other, |v, _| sigmoid(v)),
            EpilogueOp::ClampGradient => {
                combine(&mut values, other, |v, y| self.clamp.gradient(v, y))
            }
            EpilogueOp::SigmoidGradient => combine(&mut values, other, |v, y| v * y * (one - y)),
            EpilogueOp::Times => combine(&mut values, other, |v, x| v * x),
            EpilogueOp::Dividing => combine(&mut values, other, |v, relevance| {
                relevance.fast_div(v + if v < zero { -stabiliser } else { stabiliser })
            }),
        }
        if self.accumulate {
            // SAFETY: these elements are this thread's alone.
            let old = indices.map(|at| at.map_or(zeros, |at| unsafe { self.out.load_vector(at) }));
            combine(&mut values, old, |v, old| v.mul_add(self.scale, old));
        } else if self.scale != one {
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
pub fn apply<T: Element>(x: Input<T>, channels: Divisor, is_vec4: bool, epilogue: Epilogue<T>) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if (index as usize) < x.len() {
        let (_, channel) = channels.div_rem(index);
        // SAFETY: each thread has its own elements.
        unsafe {
            if is_vec4 {
                epilogue.store([Some(index)], channel, [x.load_vector::<4>(index)]);
            } else {
                epilogue.store([Some(index)], channel, [[x.load(index)]]);
            }
        }
    }
}
