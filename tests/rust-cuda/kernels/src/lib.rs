//! Each kernel here is `(x: &[f32], y: *mut f32)`, unless it is about its parameters.
//!
//! # Safety
//! Each is launched as its test does it.

// The header that cuda_std 0.2.2 asks for.
#![cfg_attr(target_os = "cuda", no_std, feature(register_attr), register_attr(nvvm_internal))]
#![allow(clippy::missing_safety_doc)]

extern crate alloc;

pub mod back_end;
pub mod vocabulary;
