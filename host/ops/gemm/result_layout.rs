//! How the results of the `wgmma` pipeline reach memory.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::gemm::{Store, TileScheduler};
use warpsmith_kernels::im2col::Im2col;
use warpsmith_kernels::separable::sm90::SIDE;
use warpsmith_runtime::{Cut, TensorMapLayout};

use crate::Result;
use crate::ops::Gpu;
use crate::real::Stored;

/// Which rows of C a consumer warp has.
#[derive(Clone, Copy)]
pub enum RowOrder {
    Consecutive,
    /// Two lines of a square, in images of this width, height and number.
    Squares([u32; 3]),
    Scattered,
}

/// The tensor map through which work tiles of `width` columns are stored, and the store for the kernel. That stays
/// [fast](Store::is_fast) only if there is such a map.
///
/// # Safety
/// The store's view lies within its output, which outlives the launch.
pub unsafe fn with_map<T: Stored>(
    gpu: &Gpu,
    (scheduler, width): (&TileScheduler, u32),
    order: RowOrder,
    store: Store<T>,
) -> Result<(TensorMap, Store<T>)> {
    let Im2col { columns, pitch, groups, .. } = store.view;
    let per_word = if store.epilogue.is_wide { 1 } else { 4 / size_of::<T>() as u32 };
    let [across, below] =
        if store.view.has_groups_side_by_side() { [groups, 1] } else { [1, groups] };
    let copies = below * scheduler.splits();
    let shape = match order {
        RowOrder::Consecutive if across > 1 => Some(([across, scheduler.rows, 1], 1)),
        RowOrder::Consecutive => Some(([scheduler.rows, 1, copies], 16)),
        RowOrder::Squares(sizes) if copies == 1 => Some((sizes, SIDE)),
        RowOrder::Squares(_) | RowOrder::Scattered => None,
    };
    let suits = store.is_fast
        && columns.is_multiple_of(4 * per_word)
        && pitch == across * columns
        && width >= 32 * per_word;
    let Some(([x, y, images], box_width)) = shape.filter(|_| suits) else {
        return Ok((TensorMap::UNUSED, Store { is_fast: false, ..store }));
    };
    let layout = TensorMapLayout {
        sizes: [columns / per_word, x, y, images],
        pitch: columns / per_word,
        cut: Cut::Rectangle { width: box_width, height: 16 / box_width },
        swizzled: true,
        round_to_tf32: false,
    };
    // SAFETY: the caller's promise, and the layout is the view's.
    Ok((unsafe { gpu.stream.output_map(store.epilogue.out.cast(), &layout) }?, store))
}
