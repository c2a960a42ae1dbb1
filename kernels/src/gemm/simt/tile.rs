//! One step of one operand in shared memory.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use super::DEPTH;

/// Each k, and again each four, is followed by this many bytes. That spreads the accesses of a
/// warp over all banks, whichever way it runs through the tile.
const PADDING: u32 = 32;

/// The dynamic shared memory for tiles of this side: A and B, twice each.
pub const fn shared_bytes<T>(side: u32) -> u32 {
    4 * (DEPTH * side * size_of::<T>() as u32 + (DEPTH + DEPTH / 4) * PADDING)
}

/// Laid out as `[k][row]`.
#[derive(Clone, Copy)]
pub struct Tile<T, const Q: usize>(Shared<T>);

impl<T: GpuFloat, const Q: usize> Tile<T, Q> {
    pub const SIDE: u32 = 64 * Q as u32;

    #[inline(always)]
    pub fn new(index: u32) -> Self {
        let len = Self::start(DEPTH);
        Self(shared::dynamic_shared_mem().part(index * len, len))
    }

    #[inline(always)]
    fn start(k: u32) -> u32 {
        k * Self::SIDE + (k + k / 4) * (PADDING / size_of::<T>() as u32)
    }

    /// The rows and the k at which this thread's vec4s start. Neighbouring threads take neighbours
    /// in global memory.
    #[inline(always)]
    pub fn share(transposed: bool) -> ([u32; Q], u32) {
        let thread = thread::thread_idx_x();
        let (row, k) =
            if transposed { (thread % 16 * 4, thread / 16) } else { (thread / 4, thread % 4 * 4) };
        (from_fn(|q| row + 64 * q as u32), k)
    }

    #[inline(always)]
    pub fn fill(self, transposed: bool, vec4s: [[T; 4]; Q]) {
        let (rows, k) = Self::share(transposed);
        let first = Self::start(k) + rows[0];
        if transposed {
            (0..Q).for_each(|q| self.0.set_vector(first + 64 * q as u32, vec4s[q]));
        } else {
            for (q, i) in (0..4 * Q).map(|n| (n / 4, n % 4)) {
                self.0.set(first + Self::start(i as u32) + 64 * q as u32, vec4s[q][i]);
            }
        }
    }

    /// Four rows at one k.
    #[inline(always)]
    pub fn read(self, k: u32, first_row: u32) -> [T; 4] {
        self.0.get_vector(first_row + Self::start(k))
    }
}
