//! Work along the channels of a tensor, seen as a matrix with a row for each pixel. Its rows fall
//! into equal *segments*: the whole batch for a batch norm, and each image for a gate.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::storage::{Load, Wide};

/// `epilogue(x · scale)`, where `scale` has an element for each channel of each segment of
/// `segment_len` elements. A thread for each element, or with `is_vec4` for each four.
#[kernel]
pub fn channel_scale<T: Element>(
    x: Input<T>,
    scale: Input<T>,
    channels: Divisor,
    segment_len: Divisor,
    is_vec4: bool,
    epilogue: Epilogue<T>,
) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if index >= x.len() as u32 {
        return;
    }
    let channel = channels.div_rem(index).1;
    let place = segment_len.div_rem(index).0 * channels.get() + channel;
    // SAFETY: each thread has its own elements.
    unsafe {
        if is_vec4 {
            let [x, scale] = [x.load_vector::<4>(index), scale.load_vector(place)];
            epilogue.store([Some(index)], channel, [from_fn::<_, 4, _>(|i| x[i] * scale[i])]);
        } else {
            epilogue.store([Some(index)], channel, [[x.load(index) * scale.load(place)]]);
        }
    }
}

/// `width` channels go from each row of one tensor to the same row of another.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ChannelCopy {
    pub width: Divisor,
    pub source_channels: u32,
    /// Channels may lie outside the source, which has zeros there.
    pub source_first: i32,
    pub target_channels: u32,
    pub target_first: u32,
    /// Rows times `width`.
    pub len: u32,
}

/// Concatenation, slicing and their gradients. A thread for each of `copy.len`.
#[kernel]
pub fn channel_copy<T: Element>(x: Input<T>, copy: ChannelCopy, epilogue: Epilogue<T>) {
    let index = thread::index_1d();
    if index < copy.len {
        let (row, column) = copy.width.div_rem(index);
        let (from, to) =
            (column.wrapping_add_signed(copy.source_first), column + copy.target_first);
        let value = if from < copy.source_channels {
            x.load(row * copy.source_channels + from)
        } else {
            GpuFloat::ZERO
        };
        // SAFETY: each thread has its own element.
        unsafe { epilogue.store([Some(row * copy.target_channels + to)], to, [[value]]) };
    }
}

/// The most in a block of a [`RowTiling`].
pub const THREADS: u32 = 256;

/// The most threads side by side. Narrow tiles keep the partial sums few.
pub const MOST_ACROSS: u32 = 16;

/// The rows that a thread loads before it uses any.
pub const ROWS_IN_FLIGHT: usize = 4;

/// A launch in which each thread keeps to a channel, or with `is_vec4` to four, and goes down the rows.
/// It has a block of `across × down` threads for each segment, split and channel tile.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RowTiling {
    pub channels: u32,
    /// In each segment.
    pub rows: u32,
    pub across: Divisor,
    /// At least 8.
    pub down: u32,
    pub channel_tiles: Divisor,
    /// The blocks that share the rows of a segment.
    pub splits: Divisor,
    pub is_vec4: bool,
    /// Whether to start at the last row, as the launch before ended there and left it in L2.
    pub is_reversed: bool,
}

/// An element's index, and whether it exists.
pub type Access = (u32, bool);

impl RowTiling {
    /// The block's segment, its split and its first channel.
    #[inline(always)]
    fn block<const N: usize>(&self) -> [u32; 3] {
        let (rest, tile) = self.channel_tiles.div_rem(thread::block_idx_x());
        let (segment, split) = self.splits.div_rem(rest);
        [segment, split, tile * self.across.get() * N as u32]
    }

    /// The first of this thread's `N` channels, if it has any.
    #[inline(always)]
    pub fn channel<const N: usize>(&self) -> Option<u32> {
        let channel =
            self.block::<N>()[2] + self.across.div_rem(thread::thread_idx_x()).1 * N as u32;
        (channel < self.channels).then_some(channel)
    }

    /// Visits this thread's rows of a channel, `R` at a time.
    #[inline(always)]
    pub fn for_each<const R: usize>(&self, channel: u32, mut visit: impl FnMut([Access; R])) {
        let ([segment, split, _], turn) = (self.block::<1>(), self.down * R as u32);
        let mut first = split * turn + self.across.div_rem(thread::thread_idx_x()).0;
        while first < self.rows {
            no_unroll();
            visit(from_fn(|i| {
                let row = first + i as u32 * self.down;
                let place = if self.is_reversed { (self.rows - 1).wrapping_sub(row) } else { row };
                let start = place.wrapping_add(segment * self.rows).wrapping_mul(self.channels);
                (start.wrapping_add(channel), row < self.rows)
            }));
            first += self.splits.get() * turn;
        }
    }

    /// This thread's part of two sums for each of its channels. `terms` gives both for `R` rows.
    #[inline(always)]
    pub fn sums<T: GpuFloat, const N: usize, const R: usize>(
        &self,
        channel: u32,
        terms: impl Fn([Access; R]) -> [[[T; 2]; N]; R],
    ) -> [[f64; 2]; N] {
        let mut sums = [[0.0; 2]; N];
        self.for_each(channel, |rows| {
            let terms = terms(rows);
            for (i, which) in (0..2 * N).map(|n| (n / 2, n % 2)) {
                // So few terms lose nothing that matters in `T`, and most cards are slow in `f64`.
                let term = |row: usize| if rows[row].1 { terms[row][i][which] } else { T::ZERO };
                sums[i][which] += (1..R).fold(term(0), |sum, row| sum + term(row)).to_f64();
            }
        });
        sums
    }

    /// Adds up what the block's threads get from `sums` for their channels, and stores it as
    /// `partials[segment][channel][split][2]`. `memory` has `2 N` elements for each thread.
    #[inline(always)]
    pub fn store_partials<const N: usize>(
        &self,
        memory: Shared<f64>,
        partials: Output<f64>,
        sums: impl FnOnce(u32) -> [[f64; 2]; N],
    ) {
        let (thread, row_len) = (thread::thread_idx_x(), self.across.get() * 2 * N as u32);
        let sums = self.channel::<N>().map_or([[0.0; 2]; N], sums);
        for i in 0..N {
            memory.set_vector(2 * (thread * N as u32 + i as u32), sums[i]);
        }
        thread::sync_threads();
        let [segment, split, first] = self.block::<N>();
        if thread < row_len && first + thread / 2 < self.channels {
            let total =
                (0..self.down).fold(0.0, |sum, row| sum + memory.get(row * row_len + thread));
            let place = (segment * self.channels + first + thread / 2) * self.splits.get() + split;
            // SAFETY: one thread has each sum of a block.
            unsafe { partials.write(2 * place + thread % 2, total) };
        }
    }
}

/// What [`RowTiling::store_partials`] needs at most.
pub const SHARED_SUMS: usize = 8 * THREADS as usize;

/// Partials of `Σ a` and `Σ a · b`.
#[kernel(threads = THREADS)]
pub fn channel_sums<T: Element>(
    a: Input<T>,
    b: Input<T>,
    tiling: RowTiling,
    partials: Output<f64>,
) {
    #[inline(always)]
    fn sums<T: Element, const N: usize>(
        tensors: [Input<T>; 2],
        tiling: &RowTiling,
        channel: u32,
    ) -> [[f64; 2]; N] {
        tiling.sums::<Wide<T>, N, ROWS_IN_FLIGHT>(channel, |rows| {
            let [a, b] = tensors.map(|tensor| rows.map(|row| tensor.load_or_zeros::<N>(row)));
            from_fn(|row| from_fn(|i| [a[row][i], a[row][i] * b[row][i]]))
        })
    }
    let memory = shared_array![f64; SHARED_SUMS];
    if tiling.is_vec4 {
        tiling.store_partials::<4>(memory, partials, |channel| sums([a, b], &tiling, channel));
    } else {
        tiling.store_partials::<1>(memory, partials, |channel| sums([a, b], &tiling, channel));
    }
}

/// What [`RowTiling::store_partials`] left, for kernels that take a thread for each channel of each segment, or
/// if there are several splits, a warp.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Partials {
    pub sums: Input<f64>,
    pub splits: u32,
    /// Segments times channels.
    pub len: u32,
}

impl Partials {
    /// A place among the channels and its two sums, for the one thread that is to use them.
    #[inline(always)]
    pub fn totals(self) -> Option<(u32, [f64; 2])> {
        let index = thread::index_1d();
        let (place, lane) = if self.splits > 1 { (index / 32, index % 32) } else { (index, 0) };
        if place >= self.len {
            return None;
        }
        let mut sums = [0.0; 2];
        let mut first = lane;
        while first < self.splits {
            no_unroll();
            // The loads are in flight together.
            let parts: [[f64; 2]; 9] = from_fn(|n| {
                let split = first + 32 * n as u32;
                self.sums.get_or_zeros((2 * (place * self.splits + split), split < self.splits))
            });
            sums = from_fn(|i| parts.iter().fold(sums[i], |sum, part| sum + part[i]));
            first += 32 * parts.len() as u32;
        }
        if self.splits > 1 {
            sums = sums.map(|sum| warp::warp_reduce(sum, |a, b| a + b));
        }
        (lane == 0).then_some((place, sums))
    }
}

/// Stores `Σ a` and `Σ a · b`, each unless its output is empty.
#[kernel]
pub fn channel_totals<T: Element>(partials: Partials, sum: Epilogue<T>, product: Epilogue<T>) {
    let Some((place, totals)) = partials.totals() else { return };
    let store = |epilogue: &Epilogue<T>, total: f64| {
        if !epilogue.out.is_empty() {
            // SAFETY: one thread gets each place.
            unsafe { epilogue.store([Some(place)], 0, [[GpuFloat::from_f64(total)]]) };
        }
    };
    store(&sum, totals[0]);
    store(&product, totals[1]);
}
