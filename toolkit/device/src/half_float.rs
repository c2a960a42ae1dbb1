//! The hardware's conversions and arithmetic for 16-bit floats.

use bytemuck::{Pod, cast};
use half::{bf16, f16};

pub(crate) mod sealed {
    pub trait Sealed {
        const IS_BF16: bool;
    }

    impl Sealed for half::f16 {
        const IS_BF16: bool = false;
    }

    impl Sealed for half::bf16 {
        const IS_BF16: bool = true;
    }
}

/// [`f16`](struct@f16) or [`bf16`]. Their own methods and operators work in a kernel too, but in
/// software. A pair, CUDA's `half2`, is a `[Self; 2]`.
///
/// Each function is one instruction, except for `bf16` in the portable tier.
pub trait GpuHalf: Pod + sealed::Sealed {
    /// `__half2float`: the same value.
    fn widen(self) -> f32;

    /// `__floats2half2_rn`: the nearest values.
    fn narrow_pair(values: [f32; 2]) -> [Self; 2];

    /// `__hfma2`: `a · b + c`. Where no instruction does it, on the emulator and for `bf16` in the
    /// portable tier, the result is first rounded to `f32`, which can change the last bit.
    fn pair_mul_add(a: [Self; 2], b: [Self; 2], c: [Self; 2]) -> [Self; 2];

    /// `__float2half_rn`: the nearest value.
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::narrow_pair([value, 0.0])[0]
    }

    /// `__half22float2`.
    #[inline(always)]
    fn widen_pair([low, high]: [Self; 2]) -> [f32; 2] {
        [low.widen(), high.widen()]
    }

    /// `__hadd2`.
    #[inline(always)]
    fn pair_add(a: [Self; 2], b: [Self; 2]) -> [Self; 2] {
        let ones: u32 = if Self::IS_BF16 { 0x3f80_3f80 } else { 0x3c00_3c00 };
        Self::pair_mul_add(a, cast(ones), b)
    }

    /// `__hmul2`.
    #[inline(always)]
    fn pair_mul(a: [Self; 2], b: [Self; 2]) -> [Self; 2] {
        // Adding −0 changes nothing, not even the sign of a zero.
        Self::pair_mul_add(a, b, cast(0x8000_8000_u32))
    }
}

#[cfg(not(target_feature = "sm_80"))]
#[inline(always)]
fn mul_add_in_f32<H: GpuHalf>(a: [H; 2], b: [H; 2], c: [H; 2]) -> [H; 2] {
    let sum = |i: usize| crate::GpuFloat::mul_add(a[i].widen(), b[i].widen(), c[i].widen());
    H::narrow_pair([sum(0), sum(1)])
}

/// The bits that `cvt.rn.bf16.f32` gives. `bf16::from_f32` would branch for each value.
#[cfg(not(target_feature = "sm_80"))]
#[inline(always)]
fn nearest_bf16(value: f32) -> u32 {
    let bits = value.to_bits();
    if value.is_nan() { 0x7fff } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16 }
}

#[cfg(target_arch = "nvptx64")]
#[inline(always)]
fn word<H: GpuHalf>(pair: [H; 2]) -> u32 {
    cast(pair)
}

impl GpuHalf for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let value;
        on! {
            // SAFETY: arithmetic on registers.
            gpu => unsafe {
                core::arch::asm!(
                    "cvt.f32.f16 {}, {};",
                    out(reg32) value, in(reg16) self.to_bits(), options(pure, nomem),
                )
            },
            emulator => value = self.to_f32(),
        }
        value
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let bits;
        on! {
            // SAFETY: arithmetic on registers.
            gpu => unsafe {
                core::arch::asm!(
                    "cvt.rn.f16.f32 {}, {};",
                    out(reg16) bits, in(reg32) value, options(pure, nomem),
                )
            },
            emulator => bits = Self::from_f32(value).to_bits(),
        }
        Self::from_bits(bits)
    }

    #[inline(always)]
    fn narrow_pair([low, high]: [f32; 2]) -> [Self; 2] {
        cfg_select! {
            target_feature = "sm_80" => {
                cast::<u32, _>(instruction!("cvt.rn.f16x2.f32 {}, {}, {};", high, low))
            }
            _ => { [Self::narrow(low), Self::narrow(high)] }
        }
    }

    #[inline(always)]
    fn pair_mul_add(a: [Self; 2], b: [Self; 2], c: [Self; 2]) -> [Self; 2] {
        on! {
            gpu => cast::<u32, _>(instruction!("fma.rn.f16x2 {}, {}, {}, {};", word(a), word(b), word(c))),
            emulator => mul_add_in_f32(a, b, c),
        }
    }
}

impl GpuHalf for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow_pair([low, high]: [f32; 2]) -> [Self; 2] {
        cfg_select! {
            target_feature = "sm_80" => {
                cast::<u32, _>(instruction!("cvt.rn.bf16x2.f32 {}, {}, {};", high, low))
            }
            _ => { cast(nearest_bf16(high) << 16 | nearest_bf16(low)) }
        }
    }

    #[inline(always)]
    fn pair_mul_add(a: [Self; 2], b: [Self; 2], c: [Self; 2]) -> [Self; 2] {
        cfg_select! {
            target_feature = "sm_80" => {
                cast::<u32, _>(instruction!("fma.rn.bf16x2 {}, {}, {}, {};", word(a), word(b), word(c)))
            }
            _ => { mul_add_in_f32(a, b, c) }
        }
    }
}
