//! The loop for two ordinary matrices with k along their rows, in steps of a whole cache line.
//!
//! Steps of twice the depth halve the requests to L2, and the barriers. A thread then copies from twice as many rows,
//! for whose places in an im2col view it would have no registers.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::ampere::{
    commit_copies, copy_async_past_l1, load_f32_matrices, wait_for_copies,
};
use warpsmith_device::hopper::swizzled;
use warpsmith_device::prelude::*;

use super::SHARED_BYTES;
use super::accumulator::Accumulator;
use super::tile::{Fragments, Side, step_depth};
use crate::gemm::Matrix;

const LINE_BYTES: u32 = 128;

const fn stages(rows: u32) -> u32 {
    if 3 * rows * LINE_BYTES <= SHARED_BYTES { 3 } else { 2 }
}

/// For so many rows of A and B together.
pub const fn shared_bytes(rows: u32) -> u32 {
    stages(rows) * rows * LINE_BYTES
}

/// The byte at which a chunk of 16 lies in a stage, whose layout is that of TMA's tiles.
#[inline(always)]
fn place(row: u32, chunk: u32) -> u32 {
    4 * swizzled(row, 4 * chunk)
}

#[inline(always)]
fn chunk_at<U: warpsmith_device::Pod>(place: u32) -> Shared<U> {
    shared::dynamic_shared_mem::<u8>().part(place, 16).cast()
}

/// What a thread keeps of 32·`Q` rows of an operand.
pub struct Operand<T, const Q: usize> {
    data: Input<T>,
    pitch: u32,
    /// It copies a chunk from each 16th row. This is where the first starts, and how many rows there are from it on.
    start: u32,
    rows: u32,
    /// The first chunk that it copies, and the first that it names to `ldmatrix`.
    own_chunk: u32,
    own_fragment: u32,
}

impl<T: Element, const Q: usize> Operand<T, Q> {
    /// The block's rows start at `first` in the matrix and at `staged` in a stage, and among them the warp's at
    /// `warp_first`.
    #[inline(always)]
    pub fn new(matrix: &Matrix<T>, side: Side, [first, staged, warp_first]: [u32; 3]) -> Self {
        let (thread, view) = (thread::thread_idx_x(), &matrix.view);
        let row = first + thread / 8;
        let [lower, later] = side.halves(thread % 32 / 8);
        Self {
            data: matrix.data,
            pitch: view.pitch,
            start: row.wrapping_mul(view.pitch).wrapping_add(view.group_start()),
            rows: view.rows.saturating_sub(row),
            own_chunk: opaque(place(staged + thread / 8, thread % 8)),
            own_fragment: opaque(place(staged + warp_first + 8 * lower + thread % 8, later)),
        }
    }

    #[inline(always)]
    fn load(&self, stage: u32, (k, exists): (u32, bool)) {
        let (start, rows) = (self.start.wrapping_add(k), if exists { self.rows } else { 0 });
        for row in (0..2 * Q as u32).map(|i| 16 * i) {
            let from = (start.wrapping_add(row.wrapping_mul(self.pitch)), row < rows);
            copy_async_past_l1(
                self.data,
                from,
                chunk_at(stage + self.own_chunk + row * LINE_BYTES),
                0,
            );
        }
    }

    #[inline(always)]
    fn fragments(&self, stage: u32, slice: u32) -> Fragments<Q> {
        // `opaque`, or each address would keep a register through the whole loop.
        let first = stage + (opaque(self.own_fragment) ^ (32 * slice));
        from_fn(|q| load_f32_matrices(chunk_at(first + 16 * LINE_BYTES * q as u32), 0))
    }
}

/// Sums over the `steps` of the other loops, which are half as deep, in matrices of this `depth`.
#[inline(always)]
pub fn accumulate<T, const M: usize, const N: usize, const COMPENSATED: bool>(
    (a, b): (Operand<T, M>, Operand<T, N>),
    steps: Range<u32>,
    depth: u32,
) -> Accumulator<M, N, COMPENSATED>
where
    T: Element<Accumulator = f32>,
{
    let rows = 32 * (M + N) as u32;
    let (stages, stage_bytes, line) = (stages(rows), rows * LINE_BYTES, 2 * step_depth::<T>());
    let (mut k, end) = (steps.start * step_depth::<T>(), depth.min(steps.end * step_depth::<T>()));
    // Past the end, copies bring zeros.
    let load = |k: u32, stage: u32| {
        let k = k + thread::thread_idx_x() % 8 * T::LANES as u32;
        a.load(stage, (k, k < end));
        b.load(stage, (k, k < end));
        commit_copies();
    };
    let fragments = |stage, slice| (a.fragments(stage, slice), b.fragments(stage, slice));

    for stage in 0..opaque(stages) {
        no_unroll();
        load(k + stage * line, stage * stage_bytes);
    }
    if stages == 3 {
        wait_for_copies::<2>()
    } else {
        wait_for_copies::<1>()
    }
    thread::sync_threads();
    let (mut sums, mut stage, mut slice) = (Accumulator::ZERO, 0, fragments(0, 0));
    while k < end {
        no_unroll();
        for next in 1..4 {
            let next = fragments(stage, next);
            sums.add_slice::<T>(slice);
            slice = next;
        }
        // After this barrier the next stage is full, and this one is free.
        if stages == 3 {
            wait_for_copies::<1>()
        } else {
            wait_for_copies::<0>()
        }
        thread::sync_threads();
        let free = stage;
        stage = if stage + stage_bytes < stages * stage_bytes { stage + stage_bytes } else { 0 };
        let next = fragments(stage, 0);
        load(k + stages * line, free);
        sums.add_slice::<T>(slice);
        sums.end_step(true);
        (slice, k) = (next, k + line);
    }
    sums
}
