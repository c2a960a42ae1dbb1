//! `mma.sync`: a tensor-core product by one warp, with every operand in registers.
//!
//! The Ampere tier has it too, but for `f64`.

#[cfg(target_arch = "nvptx64")]
use crate::ampere::mma_m16n8k8;
pub use crate::ampere::mma_tf32;

/// As [`mma_tf32`], in `f64`, which loses nothing.
#[inline(always)]
#[track_caller]
pub fn mma_f64(sums: &mut [f64; 4], a: [f64; 4], b: [f64; 2]) {
    on! {
        gpu => mma_m16n8k8!("f64.f64.f64.f64", reg64, sums, a, b),
        emulator => warpsmith_emulator::mma::mma_f64(sums, a, b),
    }
}
