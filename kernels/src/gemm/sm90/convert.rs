//! The converter warpgroup, and the error compensation that gives `f32` accuracy on tensor cores.
//!
//! TF32 keeps 11 of a float's 24 bits. With `a = aₕ + aₗ`, where `aₕ` is `a` rounded to TF32,
//! `a·b = aₕ·bₕ + (aₕ·bₗ + aₗ·b)`. The bracket is 2⁻¹¹ of the whole, so bfloat16's 8 bits are
//! enough for it, and since two bfloat16 values fill one word, one instruction gives both of its
//! terms. That makes two products, where splitting into TF32 alone takes three.

use core::array::from_fn;

use warpsmith_device::hopper::swizzled;
use warpsmith_device::hopper::wgmma::{pack_bf16, round_to_tf32};
use warpsmith_device::prelude::*;

use super::operand::BOX_LEN;
use super::pipeline::Pipeline;
use super::{Loader, MmaKind, own};
use crate::gemm::TileScheduler;

/// The correction word for an element of A: (`aₗ`, `aₕ`).
#[inline(always)]
pub fn correction_of_a(value: f32, high: f32) -> f32 {
    pack_bf16(value - high, high)
}

/// The correction word for an element of B: (`b`, `bₗ`).
#[inline(always)]
fn correction_of_b(value: f32, high: f32) -> f32 {
    pack_bf16(value, value - high)
}

/// Turns each box of B in place so that k runs along its rows, and as the MMA needs it, rounds it and
/// writes its corrections.
#[inline(always)]
pub fn run<const MMA: u8>(
    warp: u32,
    a: &impl Loader,
    boxes: u32,
    transposed: bool,
    scheduler: &TileScheduler,
    mut stage: Pipeline,
) {
    let mma = const { MmaKind::of(MMA) };
    let round = |value| if mma == MmaKind::F64 { value } else { round_to_tf32(value) };
    // With fewer than four boxes a step, the warps take turns.
    let mut index = warp;
    for work_tile in own(scheduler) {
        for step in work_tile.steps {
            a.prepare(warp, step, || {
                stage.wait_until_full();
                stage.a()
            });
            while index < boxes {
                let tile = stage.b().part(index * BOX_LEN, BOX_LEN);
                let corrections = stage.b_corrections().part(index * BOX_LEN, BOX_LEN);
                // Each lane makes one row.
                let lane = opaque(warp::lane_id());
                let row: [[f32; 4]; 8] = if transposed {
                    from_fn(|vec4| from_fn(|i| tile.get(swizzled((4 * vec4 + i) as u32, lane))))
                } else {
                    from_fn(|vec4| tile.get_vector(swizzled(lane, 4 * vec4 as u32)))
                };
                warp::sync_warp(warp::FULL_MASK);
                for vec4 in 0..8 {
                    let (at, high) = (swizzled(lane, 4 * vec4 as u32), row[vec4].map(round));
                    tile.set_vector(at, high);
                    if mma == MmaKind::Compensated {
                        corrections.set_vector::<4>(
                            at,
                            from_fn(|i| correction_of_b(row[vec4][i], high[i])),
                        );
                    }
                }
                index += 4;
            }
            index -= boxes;
            stage.mark_converted();
            stage = stage.next();
        }
    }
}
