//! The converter warpgroup.

use core::array::from_fn;

use warpsmith_device::hopper::swizzled;
use warpsmith_device::hopper::wgmma::round_to_tf32;
use warpsmith_device::prelude::*;

use super::operand::BOX_LEN;
use super::pipeline::Pipeline;
use super::{Loader, MmaKind, own};
use crate::gemm::TileScheduler;
use crate::gemm::compensation::correction_of_b;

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
