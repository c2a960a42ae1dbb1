//! A first layer with a short filter, such as 3×3 on RGB or 5×5 on grey. Its im2col matrix is too
//! thin and too unaligned for the tensor cores to pay, so a block gathers all of its rows into
//! shared memory once, and sums with fused multiply-adds.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use crate::epilogue::Epilogue;
use crate::im2col::{Coordinate, Im2col};

/// The threads of a block, and its output pixels.
pub const THREADS: u32 = 128;

/// The output channels of a block: eight threads make one cache line.
pub const CHANNELS: u32 = 32;

/// The weights' rows are padded, so that neighbouring terms lie in different banks.
const WEIGHT_PITCH: u32 = CHANNELS + 4;

/// The loads that a thread has in flight. The tiles have a multiple of so many terms.
const BATCH: u32 = 4;

/// The words of a column's [`Coordinate`], padded to a vector.
const COORDINATE_LEN: u32 = 4;

pub const fn shared_bytes(terms: u32) -> u32 {
    4 * terms.next_multiple_of(BATCH) * (THREADS + WEIGHT_PITCH + COORDINATE_LEN)
}

/// A block for each [`THREADS`] rows of `input` and, along y, each [`CHANNELS`] outputs, with
/// [`shared_bytes`] for its columns, of which there are at most `THREADS`. `outputs` is a multiple
/// of four, and the epilogue is aligned.
#[kernel(threads = THREADS, blocks = 6)]
pub fn short_filter_forward(
    x: Input<f32>,
    w: Input<f32>,
    input: Im2col,
    outputs: u32,
    epilogue: Epilogue<f32>,
) {
    let (thread, first_pixel) = (thread::thread_idx_x(), thread::block_idx_x() * THREADS);
    let (terms, padded) = (input.columns, input.columns.next_multiple_of(BATCH));
    // `[term][pixel]`, `[term][channel]` and `[term]`.
    let all = shared::dynamic_shared_mem::<f32>();
    let pixels = all.part(0, padded * THREADS);
    let weights = all.part(padded * THREADS, padded * WEIGHT_PITCH);
    let columns = all.part(padded * (THREADS + WEIGHT_PITCH), padded * COORDINATE_LEN).cast();

    if thread < padded {
        columns.set_vector(thread * COORDINATE_LEN, input.column(thread).to_words());
    }
    // Four threads share a filter.
    let (first_channel, filter) = (thread::block_idx_y() * CHANNELS, thread / BATCH);
    for batch in 0..padded / BATCH {
        let (channel, term) = (first_channel + filter, batch * BATCH + thread % BATCH);
        let weight =
            if channel < outputs && term < terms { w.get(channel * terms + term) } else { 0.0 };
        weights.set(term * WEIGHT_PITCH + filter, weight);
    }
    thread::sync_threads();
    let row = input.row(first_pixel + thread);
    for batch in 0..padded / BATCH {
        let term = |i: usize| batch * BATCH + i as u32;
        let values: [f32; BATCH as usize] = from_fn(|i| {
            let column = Coordinate::from_words(columns.get_vector(term(i) * COORDINATE_LEN));
            input.locate(row, column).map_or(0.0, |index| x.get(index))
        });
        for i in 0..BATCH as usize {
            pixels.set(term(i) * THREADS + thread, values[i]);
        }
    }
    thread::sync_threads();

    let (own_pixel, own_channel) = (thread / 8 * 8, thread % 8 * 4);
    let mut sums = [[0.0_f32; 4]; 8];
    for term in 0..terms {
        let weight: [f32; 4] = weights.get_vector(term * WEIGHT_PITCH + own_channel);
        let values: [[f32; 4]; 2] =
            [0, 4].map(|half| pixels.get_vector(term * THREADS + own_pixel + half));
        for pixel in 0..8 {
            let value = values[pixel / 4][pixel % 4];
            sums[pixel] = from_fn(|i| GpuFloat::mul_add(value, weight[i], sums[pixel][i]));
        }
    }
    let channel = first_channel + own_channel;
    if channel < outputs {
        for half in 0..2 {
            let indices: [_; 4] = from_fn(|i| {
                let pixel = first_pixel + own_pixel + (4 * half + i) as u32;
                (pixel < input.rows).then(|| pixel * outputs + channel)
            });
            // SAFETY: each thread has its own channels of its own pixels.
            unsafe { epilogue.store(indices, channel, from_fn(|i| sums[4 * half + i])) };
        }
    }
}
