//! The consumer warpgroups.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::hopper::TensorMap;
use warpsmith_device::hopper::wgmma::{
    self, Accumulator, multiply_fragments, multiply_tiles, round_to_tf32,
};
use warpsmith_device::prelude::*;

use super::pipeline::{Pipeline, ROW_BYTES};
use super::tma_store::{self, Target, reclaim_staging};
use super::{DEPTH, Fragments, Loader, MatrixLoader, MmaKind, own, short_sums};
use crate::gemm::compensation::correction_of_a;
use crate::gemm::moments::store_moments;
use crate::gemm::write_back::{own_rows, store_accumulator};
use crate::gemm::{Store, TileScheduler};
use crate::im2col::{NOWHERE, group};

/// What the epilogue reads in so many columns is prefetched while the MMAs run. More would crowd L2.
const EARLY_COLUMNS: u32 = 128;

#[inline(always)]
pub fn run<T: Element<Accumulator = f32>, A: Loader, S: Accumulator, const MMA: u8>(
    warp: u32,
    a: &A,
    b: &MatrixLoader<T>,
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    (epilogue, map): (&Store<T>, &TensorMap),
) {
    let depth = b.depth();
    for work_tile in own(scheduler) {
        let take = |step, stage: Pipeline| {
            stage.wait_until_ready();
            a.fragments(warp, work_tile.row_tile, step, stage.a())
        };
        let output_row =
            |row| scheduler.output_row(&work_tile, a.row(warp, work_tile.row_tile, row));
        let first = work_tile.column_tile * S::COLUMNS;
        let columns = first..scheduler.columns.min(first + S::COLUMNS);
        // Two lanes share a row, a cache line at a time.
        let line = ROW_BYTES / size_of::<T>() as u32;
        let prefetch = |from: u32| {
            if from < S::COLUMNS && epilogue.reads() {
                let (lane, end) = (opaque(warp::lane_id()), first + from + EARLY_COLUMNS);
                let own = first + from + lane / 16 * line..columns.end.min(end);
                epilogue.prefetch(output_row(lane % 16), own, 2 * line);
            }
        };
        prefetch(0);
        let (row, [x, y, image]) = (output_row(0), a.corner(warp, work_tile.row_tile));
        // Groups lie side by side, or like the splits one below another.
        let corner = match epilogue.view.has_groups_side_by_side() {
            true => [group() as i32, x, 0],
            false => [x, y, image + (group() * scheduler.splits() + work_tile.split) as i32],
        };
        let steps = work_tile.steps.clone();
        let accumulator: S = match const { MmaKind::of(MMA) } {
            MmaKind::Plain if A::HAS_FRAGMENTS => sum::<T, S, false>(steps, &mut stage, take),
            MmaKind::Compensated => sum::<T, S, true>(steps, &mut stage, take),
            MmaKind::F64 => short_sums::sum(steps, depth, &mut stage, take),
            // Only tiles of 16-bit floats, in whole squares, can be transposed.
            MmaKind::Plain => match [a.is_transposed(), b.is_transposed() && S::COLUMNS >= 64] {
                [false, true] if T::IS_HALF => {
                    sum_tiles::<T, S, false, true>(warp, steps, &mut stage)
                }
                [true, false] if T::IS_HALF => {
                    sum_tiles::<T, S, true, false>(warp, steps, &mut stage)
                }
                [true, true] if T::IS_HALF => {
                    sum_tiles::<T, S, true, true>(warp, steps, &mut stage)
                }
                _ => sum_tiles::<T, S, false, false>(warp, steps, &mut stage),
            },
        };
        prefetch(EARLY_COLUMNS);
        let (sums, staging) = (accumulator.as_ref(), stage.staging(warp));
        // No batch norm takes its statistics from a separable layer.
        if !A::PREPARES {
            store_moments(sums, row, columns.clone(), epilogue);
        }
        reclaim_staging::<0>();
        if !(epilogue.is_fast && epilogue.is_sound(sums)) {
            let rows = own_rows().map(output_row);
            store_accumulator::<T, S, false>(accumulator, rows, columns, staging, epilogue);
            continue;
        }
        let target = Target { map, corner, columns };
        let staging = (staging, stage.staging_tiles());
        match T::IS_HALF && epilogue.epilogue.is_wide {
            _ if row == NOWHERE => {}
            true => tma_store::store::<T, f32>(sums, target, staging, epilogue),
            false => tma_store::store::<T, T>(sums, target, staging, epilogue),
        }
    }
    reclaim_staging::<0>();
}

/// A warp's 16 rows over these steps, by `wgmma`. `take` waits for a stage and reads A from it.
#[inline(always)]
fn sum<T: Element, S: Accumulator, const COMPENSATED: bool>(
    steps: Range<u32>,
    stage: &mut Pipeline,
    take: impl Fn(u32, Pipeline) -> Fragments,
) -> S {
    // Tensor cores round their sums toward zero, and that adds up. For `f32` accuracy they sum one
    // step at a time, and ordinary additions do the rest.
    let (mut total, mut running) = (S::ZERO, S::ZERO);
    let mut fragments = take(steps.start, *stage);
    for step in steps.clone() {
        // SAFETY: the stage is released, and the sums are read, only after the wait.
        unsafe { start_mmas::<T, S, COMPENSATED>(&mut running, fragments, *stage) };
        // The next fragments come while the MMAs run, unless the wait for them would hold up the
        // only other stage. In 16 bits they would land in the very registers that the MMAs still read.
        let is_early = stage.has_slack() && !T::IS_HALF;
        let (next, has_next) = (stage.next(), step + 1 < steps.end);
        if has_next && is_early {
            fragments = take(step + 1, next);
        }
        wgmma::wait(&mut running);
        stage.release();
        if has_next && !is_early {
            fragments = take(step + 1, next);
        }
        *stage = next;
        if COMPENSATED {
            total
                .as_mut()
                .iter_mut()
                .zip(running.as_ref())
                .for_each(|(total, step)| *total += step);
        }
    }
    if COMPENSATED { total } else { running }
}

/// The same where `wgmma` reads both operands from the stage.
#[inline(always)]
fn sum_tiles<T: Element, S: Accumulator, const TRANSPOSED_A: bool, const TRANSPOSED_B: bool>(
    warp: u32,
    steps: Range<u32>,
    stage: &mut Pipeline,
) -> S {
    // Where a stage can be spared, a step's MMAs start before those of the step before it have ended.
    let (overlaps, mut sums, mut previous) = (stage.stages() > 4, S::ZERO, *stage);
    // There is always a step. If the zeros could skip the loop, ptxas would make each MMA wait for the one before.
    for step in steps.start.. {
        no_unroll();
        stage.wait_for_tensor_cores();
        let tiles = [stage.a().part(warp / 4 * 64 * DEPTH, 64 * DEPTH), stage.b()];
        wgmma::fence(&mut sums);
        for slice in 0..4 {
            // SAFETY: the stage is released, and the sums are read, only after a wait for these.
            unsafe { multiply_tiles::<T, TRANSPOSED_A, TRANSPOSED_B>(sums.as_mut(), tiles, slice) };
        }
        wgmma::commit();
        if overlaps {
            wgmma::wait_for_earlier();
            if step != steps.start {
                previous.release();
            }
        } else {
            wgmma::wait(&mut sums);
            stage.release();
        }
        (previous, *stage) = (*stage, stage.next());
        if step + 1 == steps.end {
            break;
        }
    }
    if overlaps {
        wgmma::wait(&mut sums);
        previous.release();
    }
    sums
}

/// Starts one step's MMAs: onto `sums`, or with `COMPENSATED` in place of them.
///
/// # Safety
/// As for [`Accumulator::multiply`].
#[inline(always)]
unsafe fn start_mmas<T: Element, S: Accumulator, const COMPENSATED: bool>(
    sums: &mut S,
    a: Fragments,
    stage: Pipeline,
) {
    let mut high = if T::IS_HALF { a } else { a.map(|slice| slice.map(round_to_tf32)) };
    wgmma::pin(high.as_flattened_mut());
    // SAFETY: the caller's promise.
    unsafe {
        if COMPENSATED {
            let mut low: Fragments =
                from_fn(|slice| from_fn(|i| correction_of_a(a[slice][i], high[slice][i])));
            wgmma::pin(low.as_flattened_mut());
            wgmma::fence(sums);
            // Small terms first, while the sums are too small to lose much of them.
            sums.multiply::<true, false>(low[0], stage.b_corrections(), 0);
            for slice in 1..4 {
                sums.multiply::<true, true>(low[slice], stage.b_corrections(), slice as u32);
            }
        } else {
            wgmma::fence(sums);
        }
        for slice in 0..4 {
            match T::IS_HALF {
                true => multiply_fragments::<T, true>(
                    sums.as_mut(),
                    high[slice],
                    stage.b(),
                    slice as u32,
                ),
                false => sums.multiply::<false, true>(high[slice], stage.b(), slice as u32),
            }
        }
    }
    wgmma::commit();
}
