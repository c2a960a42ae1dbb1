//! The consumer warpgroups.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::hopper::wgmma::{self, Accumulator, multiply_tiles, round_to_tf32};
use warpsmith_device::prelude::*;
use warpsmith_device::{DType, Element, bf16, f16};

use super::pipeline::{Pipeline, ROW_BYTES};
use super::{DEPTH, Fragments, Loader, MatrixLoader, MmaKind, own, short_sums};
use crate::gemm::compensation::correction_of_a;
use crate::gemm::write_back::{own_rows, store_accumulator};
use crate::gemm::{Store, TileScheduler};

/// What the epilogue reads in so many columns is prefetched while the MMAs run. More would crowd L2.
const EARLY_COLUMNS: u32 = 128;

#[inline(always)]
pub fn run<T: Element<Accumulator = f32>, A: Loader, S: Accumulator, const MMA: u8>(
    warp: u32,
    a: &A,
    b: &MatrixLoader<T>,
    scheduler: &TileScheduler,
    mut stage: Pipeline,
    epilogue: &Store<T>,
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
        let steps = work_tile.steps.clone();
        let accumulator: S = match const { MmaKind::of(MMA) } {
            MmaKind::Tf32 => sum::<S, false>(steps, &mut stage, take),
            MmaKind::Compensated => sum::<S, true>(steps, &mut stage, take),
            MmaKind::F64 => short_sums::sum(steps, depth, &mut stage, take),
            MmaKind::Half => match (a.is_transposed(), b.is_transposed()) {
                (false, false) => sum_tiles::<T, S, false, false>(warp, steps, &mut stage),
                (false, true) => sum_tiles::<T, S, false, true>(warp, steps, &mut stage),
                (true, false) => sum_tiles::<T, S, true, false>(warp, steps, &mut stage),
                (true, true) => sum_tiles::<T, S, true, true>(warp, steps, &mut stage),
            },
        };
        prefetch(EARLY_COLUMNS);
        let rows = own_rows().map(output_row);
        store_accumulator::<T, S, true>(accumulator, rows, columns, stage.staging(warp), epilogue);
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

/// The same in 16 bits, where `wgmma` reads both operands from the stage, in either order.
#[inline(always)]
fn sum_tiles<T: Element, S: Accumulator, const TRANSPOSED_A: bool, const TRANSPOSED_B: bool>(
    warp: u32,
    steps: Range<u32>,
    stage: &mut Pipeline,
) -> S {
    let mut sums = S::ZERO;
    for _ in steps {
        no_unroll();
        stage.wait_for_tensor_cores();
        let tiles = [stage.a().part(warp / 4 * 64 * DEPTH, 64 * DEPTH), stage.b()];
        wgmma::fence(&mut sums);
        for slice in 0..4 {
            // SAFETY: the stage is released, and the sums are read, only after the wait.
            unsafe {
                match T::DTYPE {
                    DType::Bf16 => multiply_tiles::<S, bf16, TRANSPOSED_A, TRANSPOSED_B>(
                        &mut sums,
                        tiles.map(Shared::cast),
                        slice,
                    ),
                    DType::F16 => multiply_tiles::<S, f16, TRANSPOSED_A, TRANSPOSED_B>(
                        &mut sums,
                        tiles.map(Shared::cast),
                        slice,
                    ),
                    DType::F32 | DType::F64 => unreachable!(),
                }
            }
        }
        wgmma::commit();
        wgmma::wait(&mut sums);
        stage.release();
        *stage = stage.next();
    }
    sums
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
