//! The error compensation that gives `f32` accuracy on tensor cores.
//!
//! TF32 keeps 11 of a float's 24 bits. With `a = aₕ + aₗ`, where `aₕ` is `a` rounded to TF32,
//! `a·b = aₕ·bₕ + (aₕ·bₗ + aₗ·b)`. The bracket is 2⁻¹¹ of the whole, so bfloat16's 8 bits are
//! enough for it, and since two bfloat16 values fill one word, one instruction gives both of its
//! terms. That makes two products, where splitting into TF32 alone takes three.

use warpsmith_device::ampere::pack_bf16;

/// The correction word for an element of A: (`aₗ`, `aₕ`).
#[inline(always)]
pub fn correction_of_a(value: f32, high: f32) -> f32 {
    pack_bf16(value - high, high)
}

/// The correction word for an element of B: (`b`, `bₗ`).
#[inline(always)]
pub fn correction_of_b(value: f32, high: f32) -> f32 {
    pack_bf16(value, value - high)
}
