//! `mma.sync`: a tensor-core product by one warp, with every operand in registers.
//!
//! Cards have had it since sm_80. The portable tier is sm_75, so only the Hopper tier offers it.

/// One instruction, whose operands are all in registers of one class.
#[cfg(target_arch = "nvptx64")]
macro_rules! mma {
    ($types:literal, $class:ident, $sums:ident, $a:ident, $b:ident) => {
        // SAFETY: arithmetic on registers; that all lanes come here is the launch's contract.
        unsafe {
            core::arch::asm!(
                concat!("mma.sync.aligned.m16n8k8.row.col.", $types),
                "{{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};",
                inout($class) $sums[0], inout($class) $sums[1], inout($class) $sums[2], inout($class) $sums[3],
                in($class) $a[0], in($class) $a[1], in($class) $a[2], in($class) $a[3],
                in($class) $b[0], in($class) $b[1],
                options(nomem),
            )
        }
    };
}

/// `sums += a·bᵀ`, where `a` is 16×8, `b` is 8×8 and `sums` is 16×8. All 32 lanes call it together.
///
/// Lane `4g + t` holds these elements, as (row, column):
///
/// | | 0 | 1 | 2 | 3 |
/// |---|---|---|---|---|
/// | `a` | (g, t) | (g + 8, t) | (g, t + 4) | (g + 8, t + 4) |
/// | `b` | (g, t) | (g, t + 4) | | |
/// | `sums` | (g, 2t) | (g, 2t + 1) | (g + 8, 2t) | (g + 8, 2t + 1) |
///
/// The operands are truncated to TF32; [`round_to_tf32`](super::wgmma::round_to_tf32) first halves
/// the error and takes away its bias.
#[inline(always)]
#[track_caller]
pub fn mma_tf32(sums: &mut [f32; 4], a: [f32; 4], b: [f32; 2]) {
    on! {
        gpu => mma!("f32.tf32.tf32.f32", reg32, sums, a, b),
        emulator => warpsmith_emulator::mma::mma_tf32(sums, a, b),
    }
}

/// As [`mma_tf32`], in `f64`, which loses nothing.
#[inline(always)]
#[track_caller]
pub fn mma_f64(sums: &mut [f64; 4], a: [f64; 4], b: [f64; 2]) {
    on! {
        gpu => mma!("f64.f64.f64.f64", reg64, sums, a, b),
        emulator => warpsmith_emulator::mma::mma_f64(sums, a, b),
    }
}
