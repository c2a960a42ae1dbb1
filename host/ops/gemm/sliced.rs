//! Plans and launches the sliced-K kernels. The limits here are fitted to an H100.

use warpsmith_device::Kernel;
use warpsmith_kernels::gemm::Store;
use warpsmith_kernels::gemm::sm80::sliced::{COLUMNS, Operands, STEPS, gemms, shared_bytes};
use warpsmith_kernels::gemm::sm80::step_depth;
use warpsmith_runtime::Grid;

use super::gemv::LEAST_DEPTH;
use super::plan::splits_against_drift;
use super::{MainLoop, Operand};
use crate::Result;
use crate::ops::Gpu;
use crate::real::Stored;

/// In the time that a multiprocessor takes to load this much, a main loop has started and ended.
const MOST_SHORT_BYTES: usize = 192 << 10;

pub struct Plan<T: Stored> {
    kernel: Kernel<(Operands<T>, Store<T>)>,
    grid: Grid,
}

impl<T: Stored> Plan<T> {
    /// `None` unless these kernels can do the GEMM, and would beat a GEMV if it `is_gemv`, or else `main_loop`.
    pub fn new(
        gpu: &Gpu,
        main_loop: MainLoop,
        is_gemv: bool,
        [a, b]: [&Operand<T>; 2],
        result: &Store<T>,
    ) -> Option<Self> {
        let ((rows, depth), (columns, _)) = (a.size(), b.size());
        let is_compensated = main_loop.is_compensated();
        let suits = [a, b].iter().all(|one| one.is_packed() && one.matrix().has_whole_chunks)
            && !a.transposed
            && result.moments.is_empty()
            && depth >= LEAST_DEPTH
            && splits_against_drift(depth) == 1
            && (main_loop.is_one_product() || is_compensated);
        suits.then_some(())?;

        let across = columns.div_ceil(COLUMNS as usize);
        let down = |height: u32| rows.div_ceil(height as usize);
        let waves = |height| (across * down(height)).div_ceil(gpu.multiprocessors());
        let bytes = |height| waves(height) * (height + COLUMNS) as usize * depth * size_of::<T>();
        let variant = gemms()
            .filter(|variant| variant.is_compensated == is_compensated)
            .min_by_key(|variant| bytes(variant.rows))?;
        let (down, waves) = (down(variant.rows), waves(variant.rows));
        // A GEMV of one row of `f32` ends sooner than a main loop.
        let most_bytes = MOST_SHORT_BYTES / if rows == 1 && !T::IS_HALF { 2 } else { 1 };
        let is_short = bytes(variant.rows) <= most_bytes;
        // One row of tiles that fills the GPU reads B once, as fast as memory gives it.
        let streams = down == 1 && 4 * across >= 3 * gpu.multiprocessors();

        let has_wgmma = matches!(main_loop, MainLoop::Sm90(_));
        let is_worthwhile = match rows {
            // A GEMV widens each 16-bit float once for each few rows.
            _ if is_gemv && !b.transposed => {
                T::IS_HALF && (rows > 1 && streams || rows > 8 && is_short)
            }
            ..=16 => is_short || streams && !(has_wgmma && is_compensated),
            17..=32 => is_short || streams && !has_wgmma,
            _ => is_short && waves == 1 && (is_compensated || !has_wgmma),
        };
        let most_warps = match waves {
            1 if streams && b.transposed => 8,
            1 => variant.warps,
            _ => 4,
        };
        let turns = (depth as u32).div_ceil(STEPS * step_depth::<T>());
        let warps = turns.next_multiple_of(4).min(most_warps);
        let grid = Grid { blocks: [across as u32, 1, down as u32], ..Grid::new(1, 32 * warps) }
            .with_shared_bytes(warps * shared_bytes(variant.rows));
        is_worthwhile.then_some(Self { kernel: variant.kernel, grid })
    }

    pub fn multiply(&self, gpu: &Gpu, [a, b]: [Operand<T>; 2], result: Store<T>) -> Result<()> {
        let [rows, columns, depth] = [a.size().0, b.size().0, a.size().1].map(|len| len as u32);
        let (a, b, is_b_transposed) = (a.data.input(), b.data.input(), b.transposed);
        let operands = Operands { a, b, rows, columns, depth, is_b_transposed };
        // SAFETY: there is a block for each tile, and both matrices lie within their arrays.
        Ok(unsafe { gpu.stream.launch(self.kernel, self.grid, (operands, result)) }?)
    }
}
