//! A matrix transpose. A tile passes through shared memory, so that both the reads and the writes run
//! along rows.

use warpsmith_device::prelude::*;

pub const SIDE: u32 = 32;

/// A block has `SIDE × LINES` threads.
pub const LINES: u32 = 8;

/// One more than a row, so that a column lies in 32 different banks.
const PITCH: u32 = SIDE + 1;

/// A block for each tile of `x`: its columns along x, and its rows along y.
#[kernel(threads = SIDE * LINES)]
pub fn transpose(x: Input<f32>, y: Output<f32>, rows: u32, columns: u32) {
    let tile = shared_array![f32; (SIDE * PITCH) as usize];
    let (across, down) = (thread::thread_idx_x(), thread::thread_idx_y());
    let (left, top) = (thread::block_idx_x() * SIDE, thread::block_idx_y() * SIDE);
    for line in (0..SIDE / LINES).map(|turn| down + turn * LINES) {
        let is_inside = top + line < rows && left + across < columns;
        let [value] = x.get_or_zeros(((top + line) * columns + left + across, is_inside));
        tile.set(line * PITCH + across, value);
    }
    thread::sync_threads();
    for line in (0..SIDE / LINES).map(|turn| down + turn * LINES) {
        let value = tile.get(across * PITCH + line);
        if left + line < columns && top + across < rows {
            // SAFETY: each thread has its own elements.
            unsafe { y.write((left + line) * rows + top + across, value) };
        }
    }
}
