//! The consumer warpgroups.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::hopper::wgmma::{self, Accumulator, round_to_tf32};

use super::convert::correction_of_a;
use super::pipeline::Pipeline;
use super::write_back::{own_rows, store_accumulator};
use super::{Fragments, Loader, MmaKind, own, short_sums};
use crate::gemm::{GemmEpilogue, TileScheduler};

/// `depth` is the GEMM's.
#[inline(always)]
pub fn run<A: Loader, S: Accumulator, const MMA: u8>(
    warp: u32,
    a: &A,
    depth: u32,
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    epilogue: &impl GemmEpilogue<f32>,
) {
    for work_tile in own(scheduler) {
        let take = |step, stage: Pipeline| {
            stage.wait_until_ready();
            a.fragments(warp, work_tile.row_tile, step, stage.a())
        };
        let steps = work_tile.steps.clone();
        let accumulator: S = match const { MmaKind::of(MMA) } {
            MmaKind::Tf32 => sum::<S, false>(steps, &mut stage, take),
            MmaKind::Compensated => sum::<S, true>(steps, &mut stage, take),
            MmaKind::F64 => short_sums::sum(steps, depth, &mut stage, take),
        };
        let rows = own_rows()
            .map(|row| scheduler.output_row(&work_tile, a.row(warp, work_tile.row_tile, row)));
        let first = work_tile.column_tile * S::COLUMNS;
        let columns = first..scheduler.columns.min(first + S::COLUMNS);
        store_accumulator(accumulator, rows, columns, stage.staging(warp), epilogue);
    }
}

/// A warp's 16 rows over these steps, by `wgmma`. `take` waits for a stage and reads A from it.
#[inline(always)]
fn sum<S: Accumulator, const COMPENSATED: bool>(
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
        unsafe { start_mmas::<S, COMPENSATED>(&mut running, fragments, *stage) };
        // The next fragments come while the MMAs run, unless the wait for them would hold up the
        // only other stage.
        let (next, has_next) = (stage.next(), step + 1 < steps.end);
        if has_next && stage.has_slack() {
            fragments = take(step + 1, next);
        }
        wgmma::wait(&mut running);
        stage.release();
        if has_next && !stage.has_slack() {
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

/// Starts one step's MMAs: onto `sums`, or with `COMPENSATED` in place of them.
///
/// # Safety
/// As for [`Accumulator::multiply`].
#[inline(always)]
unsafe fn start_mmas<S: Accumulator, const COMPENSATED: bool>(
    sums: &mut S,
    a: Fragments,
    stage: Pipeline,
) {
    let mut high = a.map(|slice| slice.map(round_to_tf32));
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
            sums.multiply::<false, true>(high[slice], stage.b(), slice as u32);
        }
    }
    wgmma::commit();
}
