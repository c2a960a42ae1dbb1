//! The producer warpgroup.

use warpsmith_device::grid_dependency_sync;
use warpsmith_device::prelude::*;

use super::own;
use super::pipeline::{Pipeline, Roles};
use crate::gemm::{TileScheduler, WorkTile};

/// Which of an operand's boxes a warp starts in a step: one of each `warps`, which is 1 or 4.
#[derive(Clone, Copy)]
pub struct Share {
    pub first: u32,
    pub warps: u32,
}

impl Share {
    /// The share of the warp so many further on.
    #[inline(always)]
    pub fn later(self, by: u32) -> Self {
        Self { first: (self.first + by) % self.warps, ..self }
    }
}

/// `a` and `b` start a warp's share of a step, and return the bytes of TMA copies. They wait for the launch before
/// only when they have the addresses, which so cost no time at the start.
#[inline(always)]
pub fn run(
    warp: u32,
    scheduler: &TileScheduler,
    stage: Pipeline,
    Roles { gathers, stores, alternates, .. }: Roles,
    a: impl Fn(Share, &WorkTile, u32, Pipeline) -> u32,
    b: impl Fn(Share, &WorkTile, u32, Pipeline) -> u32,
) {
    if alternates {
        let all = Share { first: 0, warps: 1 };
        return match warp < 2 {
            true => {
                fill(scheduler, stage, Some(warp), |tile, step, stage| a(all, tile, step, stage))
            }
            false => fill(scheduler, stage, Some(warp - 2), |tile, step, stage| {
                b(all, tile, step, stage)
            }),
        };
    }
    fill(scheduler, stage, None, |work_tile, step, stage| {
        // B starts two warps on, so that its box does not wait for A's.
        let share = Share { first: warp, warps: 4 };
        let bytes = a(share, work_tile, step, stage) + b(share.later(2), work_tile, step, stage);
        if gathers {
            stage.full().arrive_after_copies();
        }
        if stores {
            stage.full().arrive();
        }
        bytes
    });
}

/// Has `copy` fill each stage, or with a `turn` of 0 or 1, each second one.
#[inline(always)]
fn fill(
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    turn: Option<u32>,
    copy: impl Fn(&WorkTile, u32, Pipeline) -> u32,
) {
    let mut count = 0;
    for work_tile in own(scheduler) {
        for step in work_tile.steps.clone() {
            if turn.is_none_or(|turn| turn == count % 2) {
                stage.wait_until_empty();
                let bytes = copy(&work_tile, step, stage);
                if warp::lane_id() == 0 {
                    stage.full().arrive_expecting(bytes);
                }
                if count < 2 {
                    grid_dependency_sync();
                }
            }
            (stage, count) = (stage.next(), count + 1);
        }
    }
}
