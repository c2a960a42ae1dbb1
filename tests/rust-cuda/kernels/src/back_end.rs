//! What rustc's back end would get wrong, or could not link, without warpsmith's help.

use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use cuda_std::atomic::{AtomicF32, mid};
use cuda_std::prelude::*;
use cuda_std::{FloatExt, GpuFloat, address_space, intrinsics};

#[address_space(shared)]
static mut SLOTS: MaybeUninit<[f32; 64]> = MaybeUninit::uninit();

#[address_space(constant)]
static SCALES: [f32; 2] = [10.0, 100.0];

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Size {
    pub width: u8,
    pub height: f64,
}

/// A slice is two parameters even under another name.
type Row<'a> = &'a [f32];

#[kernel]
pub unsafe fn parameters(
    flag: bool,
    x: Row,
    mut small: i16,
    Size { width, height }: Size,
    _: u8,
    triple: [u32; 3],
    y: *mut f32,
) {
    small -= 1;
    let seen =
        [flag.into(), x[x.len() - 1], small.into(), width.into(), height as f32, triple[2] as f32];
    // SAFETY: one thread, and six elements.
    unsafe { *y.cast() = seen };
}

/// One pointer is to shared memory or to global, as the data decides.
#[kernel]
pub unsafe fn either_memory(x: &[f32], y: *mut f32) {
    let (slots, me) = ((&raw mut SLOTS).cast::<f32>(), thread::thread_idx_x() as usize);
    // SAFETY: 64 threads each write their own elements, and a barrier precedes others' reads.
    unsafe {
        *slots.add(me) = 0.0;
        *(if x[me] < 0.0 { slots } else { y }).add(me) = x[me];
        thread::sync_threads();
        *y.add(64 + me) = *slots.add(63 - me) * SCALES[me % 2];
    }
}

#[inline(never)]
unsafe fn exchange(slots: *mut f32, me: usize, value: f32) -> f32 {
    // SAFETY: as in the caller.
    unsafe {
        *slots.add(me) = value;
        thread::sync_threads();
        *slots.add(63 - me)
    }
}

/// A barrier in a function of its own, between two tests of one condition, which tempt a compiler
/// to copy it.
#[kernel]
pub unsafe fn barrier_between_branches(x: &[f32], y: *mut f32) {
    let me = thread::thread_idx_x() as usize;
    let is_negative = x[me] < 0.0;
    // SAFETY: 64 threads each write their own elements, and all reach each barrier.
    unsafe {
        if is_negative {
            y.add(me).write_volatile(1.0);
        }
        let other = exchange((&raw mut SLOTS).cast(), me, x[me]);
        if is_negative {
            y.add(me).write_volatile(other);
        }
        let vote = is_negative.into();
        let votes = [thread::sync_threads_count, thread::sync_threads_and, thread::sync_threads_or];
        if let Some(result) = votes.map(|count| count(vote)).get(me) {
            *y.add(64 + me) = *result as f32;
        }
    }
}

/// Atomics whose instructions `cuda_std` misspells.
#[kernel]
pub unsafe fn atomics(x: &[f32], y: *mut f32) {
    let me = thread::thread_idx_x();
    // SAFETY: `y` has three elements, and all accesses are atomic.
    unsafe {
        let (flag, bits) = (&*y.cast::<AtomicF32>(), y.add(1).cast());
        mid::atomic_fetch_or_u32_device(bits, SeqCst, 1 << (me % 16));
        if me == 32 {
            flag.store(x[0], Release);
        } else if me == 0 {
            while flag.load(Acquire) == 0.0 {
                thread::nanosleep(20);
            }
            mid::atomic_fetch_exch_f32_block(y.add(2), SeqCst, flag.load(SeqCst) + 1.0);
        }
    }
}

macro_rules! functions {
    ($x:ident: $($value:expr,)*) => {
        pub const FUNCTIONS: &[&str] = &[$(stringify!($value)),*];

        /// Each function of `x` in `f32`, and then in `f64`.
        #[kernel]
        pub unsafe fn functions(x: &[f32], y: *mut f32) {
            let me = thread::index_1d() as usize;
            // SAFETY: each thread has its own elements, and intrinsics take any value.
            unsafe {
                let results = y.cast::<[f32; FUNCTIONS.len()]>().add(2 * me);
                let $x = x[me];
                *results = [$($value),*];
                let $x = f64::from($x);
                *results.add(1) = [$($value as f32),*];
            }
        }
    };
}

functions! { x:
    GpuFloat::floor(x), GpuFloat::ceil(x), GpuFloat::round(x), GpuFloat::trunc(x), GpuFloat::sqrt(x),
    GpuFloat::powi(x, -3), GpuFloat::powf(x, 1.5), GpuFloat::exp(x), GpuFloat::exp2(x), GpuFloat::ln(x),
    GpuFloat::log10(x), GpuFloat::cbrt(x), GpuFloat::hypot(x, 2.0), GpuFloat::sin(x), GpuFloat::cos(x),
    GpuFloat::tan(x), GpuFloat::asin(x), GpuFloat::acos(x), GpuFloat::atan2(x, -1.0), GpuFloat::exp_m1(x),
    GpuFloat::ln_1p(x), GpuFloat::sinh(x), GpuFloat::cosh(x), GpuFloat::tanh(x), GpuFloat::asinh(x),
    GpuFloat::acosh(x), GpuFloat::atanh(x), GpuFloat::sin_cos(x).1, FloatExt::error_function(x),
    FloatExt::gamma(x), FloatExt::sinpi(x), FloatExt::norm_cdf(x), FloatExt::inv_norm_cdf(x),
    FloatExt::frexp(x).0, FloatExt::ldexp(x, 3), FloatExt::rcbrt(x), FloatExt::saturate(x),
}

#[kernel]
pub unsafe fn fast_functions(x: &[f32], y: *mut f32) {
    use intrinsics::{fast_cosf, fast_fdividef, fast_logf, fast_powf, fast_sinf};
    // SAFETY: one thread, five elements, and intrinsics take any value.
    unsafe {
        let x = x[0];
        *y.cast() =
            [fast_sinf(x), fast_cosf(x), fast_logf(x), fast_powf(x, 3.0), fast_fdividef(1.0, x)];
    }
}

/// `x[0] − x[1]` and `x[0] / x[2]`, rounded down and up.
#[cfg(target_os = "cuda")]
#[kernel]
pub unsafe fn rounding(x: &[f32], y: *mut f32) {
    use intrinsics::{fdiv_rd, fdiv_ru, fsub_rd, fsub_ru};
    let [a, b, c] = [x[0], x[1], x[2]];
    // SAFETY: one thread, four elements, and intrinsics take any value.
    unsafe { *y.cast() = [fsub_rd(a, b), fsub_ru(a, b), fdiv_rd(a, c), fdiv_ru(a, c)] };
}

/// Each elided lifetime, and a name that the back end's own macro might use.
#[kernel]
pub unsafe fn first(scale: &f32, size: &Size, bias: Option<&[f32; 2]>, y: *mut f32) {
    // SAFETY: one thread, and one element.
    unsafe { *y = scale * f32::from(size.width) + bias.map_or(0.0, |bias| bias[1]) };
}

/// LLVM would look the address up in a table.
#[kernel]
pub unsafe fn choice_among_statics(x: &[f32], y: *mut f32) {
    let me = thread::thread_idx_x() as usize;
    let slots = |choice| match choice {
        0 => cuda_std::shared_array![f32; 16],
        1 => cuda_std::shared_array![f32; 16],
        2 => cuda_std::shared_array![f32; 16],
        _ => cuda_std::shared_array![f32; 16],
    };
    // SAFETY: 64 threads each write their own elements, and a barrier precedes others' reads.
    unsafe {
        *slots(me / 16).add(me % 16) = x[me];
        thread::sync_threads();
        *y.add(me) = *slots(3 - me / 16).add(15 - me % 16);
    }
}
