//! The tiled matrix product (GEMM) under most kernels here: `C[i][j] = Σₖ A[i][k] · B[j][k]`. A
//! kernel says where the elements of A and B come from, and what becomes of each sum.

use core::array::from_fn;
use core::mem::MaybeUninit;

use cuda_std::{address_space, thread};

pub const THREADS: u32 = 256;

/// A block makes a tile of so many rows and columns of C, in steps of `DEPTH` along k.
const ROWS: usize = 16;
const COLUMNS: usize = 64;
const DEPTH: usize = 64;
/// A thread has so many rows of one column.
const SUMS: usize = ROWS * COLUMNS / THREADS as usize;

/// Aligned, so that four values are one load, and padded, so that a warp's loads spread over the
/// banks.
#[repr(C, align(16))]
struct TileRow([f32; DEPTH + 4]);

/// The index along which an operand lies in memory. A warp reads along it, so its loads coalesce.
#[derive(Clone, Copy)]
pub enum Along {
    K,
    Rows,
}

#[derive(Clone, Copy)]
pub struct Gemm {
    pub rows: u32,
    pub columns: u32,
    pub depth: u32,
}

impl Gemm {
    /// The blocks to launch, of [`THREADS`] each.
    pub fn blocks(self) -> u32 {
        self.rows.div_ceil(ROWS as u32) * self.columns.div_ceil(COLUMNS as u32)
    }

    /// Makes tile number `tile` of C from `a(i, k)` and `b(j, k)`, and calls `store(i, j, sum)` once
    /// for each of its elements.
    ///
    /// # Safety
    /// All [`THREADS`] of a block call it with the same `tile`.
    #[inline(always)]
    pub unsafe fn run(
        self,
        tile: u32,
        (a_along, a): (Along, impl Fn(u32, u32) -> f32),
        (b_along, b): (Along, impl Fn(u32, u32) -> f32),
        store: impl Fn(u32, u32, f32),
    ) {
        #[address_space(shared)]
        static mut A: MaybeUninit<[TileRow; ROWS]> = MaybeUninit::uninit();
        #[address_space(shared)]
        static mut B: MaybeUninit<[TileRow; COLUMNS]> = MaybeUninit::uninit();
        let (a_tile, b_tile) = ((&raw mut A).cast::<TileRow>(), (&raw mut B).cast::<TileRow>());

        let across = self.columns.div_ceil(COLUMNS as u32);
        let (top, left) = (tile / across * ROWS as u32, tile % across * COLUMNS as u32);
        let me = thread::thread_idx_x() as usize;
        let (first_row, column) = (me / COLUMNS * SUMS, me % COLUMNS);

        // Summed in f32, hundreds of thousands of terms would lose digits. Only steps are added in
        // f64.
        let mut totals = [0.0_f64; SUMS];
        for start in (0..self.depth).step_by(DEPTH) {
            // All loads start before any is stored, so that their latencies overlap.
            let a_values: [f32; ROWS * DEPTH / THREADS as usize] =
                load(a_along, &a, [top, start], [self.rows, self.depth]);
            let b_values: [f32; COLUMNS * DEPTH / THREADS as usize] =
                load(b_along, &b, [left, start], [self.columns, self.depth]);
            // SAFETY: each element of a tile has one writer, and barriers part the writes from the
            // reads.
            unsafe {
                thread::sync_threads();
                fill(a_tile, a_along, &a_values, self.depth - start);
                fill(b_tile, b_along, &b_values, self.depth - start);
                thread::sync_threads();
                let mut sums = [0.0_f32; SUMS];
                for k in (0..DEPTH).step_by(4) {
                    let b = four(b_tile.add(column), k);
                    for (row, sum) in sums.iter_mut().enumerate() {
                        let a = four(a_tile.add(first_row + row), k);
                        *sum = *sum + a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3];
                    }
                }
                totals = from_fn(|row| totals[row] + f64::from(sums[row]));
            }
        }
        for (row, &total) in totals.iter().enumerate() {
            let (i, j) = (top + (first_row + row) as u32, left + column as u32);
            if i < self.rows && j < self.columns {
                store(i, j, total as f32);
            }
        }
    }
}

/// The row and the k, within its tile, of the `n`th of the `N` values that this thread fetches.
#[inline(always)]
fn place<const N: usize>(along: Along, n: usize) -> (usize, usize) {
    let (me, rows) = (thread::thread_idx_x() as usize, N * THREADS as usize / DEPTH);
    match along {
        Along::K => (me / DEPTH + n * (THREADS as usize / DEPTH), me % DEPTH),
        Along::Rows => (me % rows, me / rows + n * (THREADS as usize / rows)),
    }
}

/// This thread's values of the tile at `corner`. Past the matrix's `size` it repeats the edge, which
/// needs no branch.
#[inline(always)]
fn load<const N: usize>(
    along: Along,
    element: impl Fn(u32, u32) -> f32,
    corner: [u32; 2],
    size: [u32; 2],
) -> [f32; N] {
    let mut values = [0.0; N];
    for (n, value) in values.iter_mut().enumerate() {
        let (row, k) = place::<N>(along, n);
        let (row, k) = (corner[0] + row as u32, corner[1] + k as u32);
        *value = element(row.min(size[0] - 1), k.min(size[1] - 1));
    }
    values
}

/// Stores what [`load`] fetched, with zeros from k = `depth` on.
///
/// # Safety
/// `tile` has the rows that `N` values for each thread fill, and no thread reads it now.
#[inline(always)]
unsafe fn fill<const N: usize>(tile: *mut TileRow, along: Along, values: &[f32; N], depth: u32) {
    for (n, &value) in values.iter().enumerate() {
        let (row, k) = place::<N>(along, n);
        // SAFETY: the caller's promise.
        unsafe { (*tile.add(row)).0[k] = if (k as u32) < depth { value } else { 0.0 } };
    }
}

/// # Safety
/// The row is filled, and no thread writes it now.
#[inline(always)]
unsafe fn four(row: *const TileRow, k: usize) -> [f32; 4] {
    // SAFETY: the caller's promise.
    from_fn(|offset| unsafe { (*row).0[k + offset] })
}

/// Element `[row][column]` of a matrix with `columns` columns.
#[inline(always)]
pub fn at(matrix: &[f32], columns: u32, row: u32, column: u32) -> f32 {
    matrix[(row * columns + column) as usize]
}

/// Unlike `max`, this keeps a NaN.
#[inline(always)]
pub fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}
