//! The multi-stage main loop for `mma.sync`, which every card from Ampere on has.
//!
//! A block of four warps takes one work tile of 32·`M` rows and 32·`N` columns, and each warp a quarter of it.
//! Every warp both loads and multiplies. While it multiplies one step, `cp.async` fills the other stages of a ring
//! with the next ones. Operands reach the tensor cores through `ldmatrix`.

pub mod sliced;
pub mod whole_lines;

mod accumulator;
mod loader;
mod ring;
mod tile;

use warpsmith_device::Element;
use warpsmith_device::ampere::wait_for_copies;
use warpsmith_device::prelude::*;
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

pub use tile::{STEP_BYTES, step_depth};

use super::moments::store_moments;
use super::write_back::{STAGING_LEN, own_rows, store_accumulator, store_by_shuffles};
use super::{Matrix, Store, TileScheduler};
use accumulator::Accumulator;
use ring::{Operand, Ring};
use tile::{Side, Tile};

pub const THREADS: u32 = 128;

/// With this much, two blocks share a multiprocessor of any card, so one's barriers and epilogue hide behind
/// the other's products.
pub const SHARED_BYTES: u32 = 48 << 10;

/// Whether a tile of so many rows leaves the registers to read each slice while the one before it is multiplied.
/// Only then can it take [`whole_lines`].
#[inline(always)]
pub const fn reads_ahead<T: Element>(rows: usize, is_compensated: bool) -> bool {
    T::IS_HALF || is_compensated || rows == 64
}

/// Does this block's work tile. With `f32` tensors it multiplies in TF32, `COMPENSATED` or not.
#[inline(always)]
fn multiply<T, const M: usize, const N: usize, const COMPENSATED: bool>(
    a: &Matrix<T>,
    b: &Matrix<T>,
    takes_whole_lines: bool,
    scheduler: &TileScheduler,
    epilogue: &Store<T>,
) where
    T: Element<Accumulator = f32>,
{
    // `opaque`, so that the epilogue works this out again, and it claims no registers in the main loop.
    let place = || {
        let (work_tile, warp) =
            (scheduler.get(opaque(thread::block_idx_x())), opaque(thread::thread_idx_x()) / 32);
        let corner = [work_tile.row_tile * 32 * M as u32, work_tile.column_tile * 32 * N as u32];
        (work_tile, warp, corner, [warp / 2 * 16 * M as u32, warp % 2 * 16 * N as u32])
    };
    let (work_tile, _, [top, left], [warp_top, warp_left]) = place();
    let reads_ahead = reads_ahead::<T>(32 * M, COMPENSATED);
    let mut sums: Accumulator<M, N, COMPENSATED> = if reads_ahead && takes_whole_lines {
        let operands = (
            whole_lines::Operand::new(a, Side::A, [top, 0, warp_top]),
            whole_lines::Operand::new(b, Side::B, [left, 32 * M as u32, warp_left]),
        );
        whole_lines::accumulate(operands, work_tile.steps, a.view.columns)
    } else {
        let ring = Ring::<T, M, N> {
            a: Operand::new(a, Side::A, top, warp_top),
            b: Operand::new(b, Side::B, left, warp_left),
            steps: work_tile.steps,
        };
        // Aligned operands have a copy of the loop for each order, without a branch. Its addresses can then be worked
        // out between the MMAs. Only weight gradients transpose A, and only theirs have a B that is an im2col view.
        let is_aligned = a.has_whole_chunks && b.has_whole_chunks;
        let are_plain = is_aligned && a.view.is_plain && b.view.is_plain;
        match [a.transposed, b.transposed] {
            [false, false] if are_plain && !reads_ahead => {
                accumulate(&ring.aligned([false; 2], [true; 2]))
            }
            [false, transposed] if is_aligned && b.view.is_plain => match transposed {
                false => accumulate(&ring.aligned([false, false], [false, true])),
                true => accumulate(&ring.aligned([false, true], [false, true])),
            },
            [true, true] if is_aligned => accumulate(&ring.aligned([true; 2], [false; 2])),
            _ => accumulate_unaligned(&ring),
        }
    };

    let (work_tile, warp, [top, left], [warp_top, warp_left]) = place();
    let (top, left) = (top + warp_top, left + warp_left);
    let columns = left..scheduler.columns.min(left + 16 * N as u32);
    // Once no copy is in flight, and all have read their last stage, the ring is free for the epilogue.
    wait_for_copies::<0>();
    thread::sync_threads();
    let is_small = M == 2;
    if is_small
        && epilogue.moments.is_empty()
        && let Some(fast) = epilogue.fast(sums.all())
    {
        return fast.specialised(|fast| {
            for m in 0..M {
                let rows = |row| scheduler.output_row(&work_tile, top + 16 * m as u32 + row);
                store_by_shuffles(&sums.all()[8 * N * m..][..8 * N], rows, columns.clone(), &fast);
            }
        });
    }
    let staging = shared::dynamic_shared_mem().part(warp * STAGING_LEN, STAGING_LEN);
    let (mut row, bottom) = (top, scheduler.rows.min(top + 16 * M as u32));
    while row < bottom && !columns.is_empty() {
        no_unroll();
        let rows = own_rows().map(|own| scheduler.output_row(&work_tile, row + own));
        let sums = sums.take_rows();
        store_moments(
            sums.as_ref(),
            scheduler.output_row(&work_tile, row),
            columns.clone(),
            epilogue,
        );
        match is_small {
            true => {
                store_accumulator::<T, _, false>(sums, rows, columns.clone(), staging, epilogue)
            }
            false => {
                store_accumulator::<T, _, true>(sums, rows, columns.clone(), staging, epilogue)
            }
        }
        row = opaque(row + 16);
    }
}

#[inline(always)]
fn accumulate<T, const M: usize, const N: usize, const COMPENSATED: bool>(
    ring: &Ring<T, M, N>,
) -> Accumulator<M, N, COMPENSATED>
where
    T: Element<Accumulator = f32>,
{
    let (mut sums, stages) = (Accumulator::ZERO, Ring::<T, M, N>::STAGES);
    let (mut previous, mut stage) = (stages - 1, 0);
    ring.fill();
    ring.wait();
    let reads_ahead = reads_ahead::<T>(32 * M, COMPENSATED);
    let mut first_slice = ring.fragments(stage, 0);
    for step in ring.steps.clone() {
        no_unroll();
        ring.load(step + stages - 1, previous);
        let second_slice = ring.fragments(stage, 1);
        sums.add_slice::<T>(first_slice);
        if !reads_ahead {
            sums.add_slice::<T>(second_slice);
        }
        (previous, stage) = (stage, if stage + 1 < stages { stage + 1 } else { 0 });
        // After this barrier the next stage is full, and nobody still reads the previous one.
        ring.wait();
        first_slice = ring.fragments(stage, 0);
        if reads_ahead {
            sums.add_slice::<T>(second_slice);
        }
        sums.end_step(step % 2 == 1 || step + 1 == ring.steps.end);
    }
    sums
}

/// The same for any operands. Their addresses leave no registers for a slice that is read ahead.
#[inline(always)]
fn accumulate_unaligned<T, const M: usize, const N: usize, const COMPENSATED: bool>(
    ring: &Ring<T, M, N>,
) -> Accumulator<M, N, COMPENSATED>
where
    T: Element<Accumulator = f32>,
{
    let (mut sums, stages) = (Accumulator::ZERO, Ring::<T, M, N>::STAGES);
    // The first turns only fill the ring.
    for turn in 0..ring.steps.end - ring.steps.start + stages - 1 {
        no_unroll();
        ring.wait();
        ring.load(ring.steps.start + turn, turn % stages);
        if let Some(step) = turn.checked_sub(stages - 1) {
            for slice in 0..opaque(2) {
                no_unroll();
                sums.add_slice::<T>(ring.fragments(step % stages, slice));
            }
            sums.end_step(true);
        }
    }
    sums
}

#[cfg(not(target_arch = "nvptx64"))]
type Parameters<T> = (Matrix<T>, Matrix<T>, bool, TileScheduler, Store<T>);

/// A kernel, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<T: Element> {
    pub kernel: warpsmith_device::Kernel<Parameters<T>>,
    /// The rows and columns of its work tiles.
    pub tile: [usize; 2],
    pub is_compensated: bool,
    /// Those that its registers allow on a multiprocessor.
    pub blocks: usize,
}

/// Defines a kernel for each tile, and a list of those that are built for a type. Each is launched with a block
/// of [`THREADS`] for each work tile, and [`SHARED_BYTES`] or those of [`whole_lines`].
macro_rules! variants {
    ($($name:ident: $rows:literal x $columns:literal, $compensated:literal, $blocks:expr, $types:tt;)+) => {
        $(
            #[kernel(ampere, threads = THREADS, blocks = $blocks, instances $types)]
            pub fn $name<T: Element<Accumulator = f32>>(a: Matrix<T>, b: Matrix<T>, takes_whole_lines: bool, scheduler: TileScheduler, store: Store<T>) {
                multiply::<T, { $rows / 32 }, { $columns / 32 }, $compensated>(&a, &b, takes_whole_lines, &scheduler, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub fn gemms<T: Element>() -> impl Iterator<Item = Variant<T>> {
            [$(
                $name::kernel().map(|kernel| Variant {
                    kernel,
                    tile: [$rows, $columns],
                    is_compensated: $compensated,
                    blocks: $blocks,
                }),
            )+].into_iter().flatten()
        }
    };
}

// The tile, whether it compensates, and the blocks that must fit without spills. Error compensation's
// second set of sums leaves no registers for the largest tile.
variants! {
    mma_64x64: 64 x 64, false, 3, (<f32>, <bf16>, <f16>);
    mma_128x64: 128 x 64, false, 3, (<f32>, <bf16>, <f16>);
    mma_128x128: 128 x 128, false, 2, (<f32>, <bf16>, <f16>);
    mma_compensated_64x64: 64 x 64, true, 3, (<f32>);
    mma_compensated_128x64: 128 x 64, true, 2, (<f32>);
}
