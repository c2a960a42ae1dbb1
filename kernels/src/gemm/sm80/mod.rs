//! The multi-stage main loop for `mma.sync`, which every card from Ampere on has.
//!
//! A block of four warps takes one work tile of 32·`M` rows and 32·`N` columns, and each warp a quarter of it.
//! Every warp both loads and multiplies. While it multiplies one step, `cp.async` fills the other stages of a ring
//! with the next ones. Operands reach the tensor cores through `ldmatrix`.

mod accumulator;
mod loader;
mod ring;
mod tile;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

pub use loader::Loader;
pub use tile::{STEP_BYTES, Tile, step_depth};

use super::write_back::{STAGING_LEN, own_rows, store_accumulator};
use super::{Matrix, Store, TileScheduler};
use accumulator::Accumulator;
use ring::{Operand, Ring};
use tile::Side;

pub const THREADS: u32 = 128;

/// With this much, two blocks share a multiprocessor of any card, so one's barriers and epilogue hide behind
/// the other's products.
pub const SHARED_BYTES: u32 = 48 << 10;

/// Does this block's work tile. With `f32` tensors it multiplies in TF32, `COMPENSATED` or not.
#[inline(always)]
pub fn multiply<T, A, const M: usize, const N: usize, const COMPENSATED: bool>(
    a: &A,
    b: &Matrix<T>,
    scheduler: &TileScheduler,
    epilogue: &Store<T>,
) where
    T: Element<Accumulator = f32>,
    A: Loader<T>,
{
    let (work_tile, warp) = (scheduler.get(thread::block_idx_x()), thread::thread_idx_x() / 32);
    let (top, left) = (work_tile.row_tile * 32 * M as u32, work_tile.column_tile * 32 * N as u32);
    let (warp_top, warp_left) = (warp / 2 * 16 * M as u32, warp % 2 * 16 * N as u32);
    let b = &Matrix { transposed: A::SERVES_GRADIENTS && b.transposed, ..*b };
    let ring = Ring::<T, A, M, N> {
        a: Operand::new(a, Side::A, top, warp_top),
        b: Operand::new(b, Side::B, left, warp_left),
        steps: work_tile.steps.clone(),
    };
    let transposed = [a.is_transposed(), b.transposed];
    ring.fill(transposed);
    // The loop has a copy for each order. Only weight gradients transpose A, and they transpose B too.
    let mut sums = match transposed {
        [false, false] => accumulate::<T, A, M, N, COMPENSATED>(&ring, [false, false]),
        [false, true] => accumulate(&ring, [false, true]),
        [true, _] => accumulate(&ring, [true, true]),
    };

    // No copy is in flight, so once all have read their last stage, the ring is free for the epilogue.
    thread::sync_threads();
    let staging = shared::dynamic_shared_mem().part(warp * STAGING_LEN, STAGING_LEN);
    let (top, left) = (top + warp_top, left + warp_left);
    let columns = left..scheduler.columns.min(left + 16 * N as u32);
    let (mut row, bottom) = (top, scheduler.rows.min(top + 16 * M as u32));
    while row < bottom && !columns.is_empty() {
        no_unroll();
        let rows = own_rows().map(|own| scheduler.output_row(&work_tile, row + own));
        store_accumulator::<T, _, false>(
            sums.take_rows(),
            rows,
            columns.clone(),
            staging,
            epilogue,
        );
        row = opaque(row + 16);
    }
}

#[inline(always)]
fn accumulate<T, A, const M: usize, const N: usize, const COMPENSATED: bool>(
    ring: &Ring<T, A, M, N>,
    transposed: [bool; 2],
) -> Accumulator<M, N, COMPENSATED>
where
    T: Element<Accumulator = f32>,
    A: Loader<T>,
{
    let (mut sums, stages) = (Accumulator::ZERO, Ring::<T, A, M, N>::STAGES);
    let (mut previous, mut stage) = (stages - 1, 0);
    for step in ring.steps.clone() {
        no_unroll();
        // After this barrier the step's stage is full, and nobody still reads the previous one.
        ring.wait();
        // These reads finish while the copies are being started.
        let first_slice = ring.fragments(stage, 0, transposed);
        ring.load(step + stages - 1, previous, transposed);
        sums.add_slice::<T>(first_slice);
        sums.add_slice::<T>(ring.fragments(stage, 1, transposed));
        sums.end_step(step % 2 == 1 || step + 1 == ring.steps.end);
        (previous, stage) = (stage, if stage + 1 < stages { stage + 1 } else { 0 });
    }
    sums
}

/// A kernel that takes its A as `A`, with what the host must know to launch it.
#[cfg(not(target_arch = "nvptx64"))]
#[derive(Clone, Copy)]
pub struct Variant<A, T: Element> {
    pub kernel: warpsmith_device::Kernel<(A, Matrix<T>, TileScheduler, Store<T>)>,
    /// The rows and columns of its work tiles.
    pub tile: [usize; 2],
    pub is_compensated: bool,
}

/// Defines a kernel for each tile, and a list of those that are built for a type. Each is launched with a block
/// of [`THREADS`] for each work tile, and [`SHARED_BYTES`].
macro_rules! variants {
    ($list:ident: $loader:ident; $($name:ident: $rows:literal x $columns:literal, $compensated:literal, $types:tt;)+) => {
        $(
            #[kernel(ampere, threads = $crate::gemm::sm80::THREADS, blocks = 2, instances $types)]
            pub fn $name<T: Element<Accumulator = f32>>(a: $loader<T>, b: Matrix<T>, scheduler: TileScheduler, store: Store<T>) {
                multiply::<T, _, { $rows / 32 }, { $columns / 32 }, $compensated>(&a, &b, &scheduler, &store);
            }
        )+

        #[cfg(not(target_arch = "nvptx64"))]
        pub fn $list<T: Element>() -> impl Iterator<Item = $crate::gemm::sm80::Variant<$loader<T>, T>> {
            [$(
                $name::kernel().map(|kernel| $crate::gemm::sm80::Variant {
                    kernel,
                    tile: [$rows, $columns],
                    is_compensated: $compensated,
                }),
            )+].into_iter().flatten()
        }
    };
}
pub(crate) use variants;

// Error compensation's second set of sums leaves no registers for the largest tile.
variants! {
    gemms: Matrix;
    mma_64x64: 64 x 64, false, (<f32>, <bf16>, <f16>);
    mma_128x64: 128 x 64, false, (<f32>, <bf16>, <f16>);
    mma_128x128: 128 x 128, false, (<f32>, <bf16>, <f16>);
    mma_compensated_64x64: 64 x 64, true, (<f32>);
    mma_compensated_128x64: 128 x 64, true, (<f32>);
}
