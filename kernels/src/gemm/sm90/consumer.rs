//! The consumer warpgroups.

use core::array::from_fn;

use warpsmith_device::hopper::wgmma::{self, Accumulator, round_to_tf32};

use super::convert::correction_of_a;
use super::pipeline::Pipeline;
use super::write_back::{own_rows, store_accumulator};
use super::{Fragments, Loader, own};
use crate::gemm::{GemmEpilogue, TileScheduler};

#[inline(always)]
pub fn run<A: Loader, S: Accumulator, const COMPENSATED: bool>(
    warp: u32,
    a: &A,
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    epilogue: &impl GemmEpilogue<f32>,
) {
    for work_tile in own(scheduler) {
        let take = |step, stage: Pipeline| {
            stage.wait_until_ready();
            a.fragments(warp, work_tile.row_tile, step, stage.a())
        };
        // Tensor cores round their sums toward zero, and that adds up. For `f32` accuracy they sum
        // one step at a time, and ordinary additions do the rest.
        let (mut total, mut running) = (S::ZERO, S::ZERO);
        let mut fragments = take(work_tile.steps.start, stage);
        for step in work_tile.steps.clone() {
            // SAFETY: the stage is released, and the sums are read, only after the wait.
            unsafe { start_mmas::<S, COMPENSATED>(&mut running, fragments, stage) };
            // The next fragments come while the products run, unless the wait for them would hold up
            // the only other stage.
            let (next, has_next) = (stage.next(), step + 1 < work_tile.steps.end);
            if has_next && stage.has_slack() {
                fragments = take(step + 1, next);
            }
            wgmma::wait(&mut running);
            stage.release();
            if has_next && !stage.has_slack() {
                fragments = take(step + 1, next);
            }
            stage = next;
            if COMPENSATED {
                total
                    .as_mut()
                    .iter_mut()
                    .zip(running.as_ref())
                    .for_each(|(total, step)| *total += step);
            }
        }
        let rows = own_rows()
            .map(|row| scheduler.output_row(&work_tile, a.row(warp, work_tile.row_tile, row)));
        let first = work_tile.column_tile * S::COLUMNS;
        let columns = first..scheduler.columns.min(first + S::COLUMNS);
        store_accumulator(
            if COMPENSATED { total } else { running },
            rows,
            columns,
            stage.staging(warp),
            epilogue,
        );
    }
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
