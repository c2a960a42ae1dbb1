//! Work along the channels of a tensor, seen as a matrix with a row for each pixel. Its rows fall
//! into equal *segments*: the whole batch for a batch norm, and each image for a gate.

use core::array::from_fn;

use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;

/// `scale · (x − centre) + other_scale · other + shift`. The coefficients have an element for each
/// channel of each segment. All but `x` and `scale` may be empty.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Affine<T> {
    pub x: Input<T>,
    pub centre: Input<T>,
    pub scale: Input<T>,
    pub other: Input<T>,
    pub other_scale: Input<T>,
    pub shift: Input<T>,
    pub channels: Divisor,
    /// In elements.
    pub segment_len: Divisor,
}

impl<T: GpuFloat> Affine<T> {
    #[inline(always)]
    fn store<const N: usize>(&self, index: u32, epilogue: &Epilogue<T>) {
        let channel = self.channels.div_rem(index).1;
        let place = self.segment_len.div_rem(index).0 * self.channels.get() + channel;
        let load = |tensor: Input<T>, at| -> [T; N] {
            if tensor.is_empty() { [T::ZERO; N] } else { tensor.get_vector(at) }
        };
        let [x, other] = [self.x, self.other].map(|tensor| load(tensor, index));
        let [centre, scale, other_scale, shift] =
            [self.centre, self.scale, self.other_scale, self.shift].map(|each| load(each, place));
        let values: [T; N] = from_fn(|i| {
            (x[i] - centre[i]).mul_add(scale[i], other[i].mul_add(other_scale[i], shift[i]))
        });
        // SAFETY: each thread has its own elements.
        unsafe { epilogue.store([Some(index)], channel, [values]) };
    }
}

/// `epilogue(affine)`. A thread for each element, or with `is_vec4` for each four.
#[kernel]
pub fn channel_affine<T: GpuFloat>(affine: Affine<T>, is_vec4: bool, epilogue: Epilogue<T>) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if index < affine.x.len() as u32 {
        if is_vec4 {
            affine.store::<4>(index, &epilogue);
        } else {
            affine.store::<1>(index, &epilogue);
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
pub fn channel_copy<T: GpuFloat>(x: Input<T>, copy: ChannelCopy, epilogue: Epilogue<T>) {
    let index = thread::index_1d();
    if index < copy.len {
        let (row, column) = copy.width.div_rem(index);
        let (from, to) =
            (column.wrapping_add_signed(copy.source_first), column + copy.target_first);
        let value = if from < copy.source_channels {
            x.get(row * copy.source_channels + from)
        } else {
            T::ZERO
        };
        // SAFETY: each thread has its own element.
        unsafe { epilogue.store([Some(row * copy.target_channels + to)], to, [[value]]) };
    }
}

pub const THREADS: u32 = 256;

/// The rows that a thread loads before it adds any.
pub const ROWS_IN_FLIGHT: u32 = 8;

/// How [`channel_sums`] divides its work.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Summing {
    pub channels: u32,
    /// In each segment.
    pub rows: u32,
    /// The channels that a block takes: a power of two up to [`THREADS`].
    pub across: u32,
    pub channel_tiles: Divisor,
    /// The blocks that share the rows of a segment.
    pub splits: Divisor,
}

/// Parts of `Σ a` and `Σ a · (b − centre)` over the rows of each segment, as
/// `partials[segment][channel][split][2]`. Without an `a`, that is `b − centre` too. `centre` has an
/// element for each channel, or none. A block of [`THREADS`] for each segment, split and channel tile.
#[kernel(threads = THREADS)]
pub fn channel_sums<T: GpuFloat>(
    a: Input<T>,
    b: Input<T>,
    centre: Input<T>,
    summing: Summing,
    partials: Output<f64>,
) {
    let Summing { channels, rows, across, channel_tiles, splits } = summing;
    let (thread, down) = (thread::thread_idx_x(), THREADS >> across.trailing_zeros());
    let (rest, tile) = channel_tiles.div_rem(thread::block_idx_x());
    let (segment, split) = splits.div_rem(rest);
    let channel = tile * across + (thread & (across - 1));
    let mut sums = [0.0; 2];
    if channel < channels {
        let centre = if centre.is_empty() { T::ZERO } else { centre.get(channel) };
        let mut row = split * down * ROWS_IN_FLIGHT + (thread >> across.trailing_zeros());
        while row < rows {
            let row_of = |i: usize| row + i as u32 * down;
            let load = |tensor: Input<T>| -> [T; ROWS_IN_FLIGHT as usize] {
                from_fn(|i| {
                    tensor.get((segment * rows + row_of(i).min(rows - 1)) * channels + channel)
                })
            };
            let b = load(b).map(|b| b - centre);
            let a = if a.is_empty() { b } else { load(a) };
            // So few terms lose nothing that matters in `T`, and most cards are slow in `f64`.
            let mut part = [T::ZERO; 2];
            for i in 0..ROWS_IN_FLIGHT as usize {
                if row_of(i) < rows {
                    part = [part[0] + a[i], a[i].mul_add(b[i], part[1])];
                }
            }
            sums = from_fn(|i| sums[i] + part[i].to_f64());
            row += splits.get() * down * ROWS_IN_FLIGHT;
        }
    }
    let memory = shared_array![f64; 2 * THREADS as usize];
    let mut holders = THREADS;
    while holders > across {
        if (holders / 2..holders).contains(&thread) {
            (0..2).for_each(|i| memory.set(i as u32 * THREADS + thread, sums[i]));
        }
        thread::sync_threads();
        holders /= 2;
        if thread < holders {
            sums = from_fn(|i| sums[i] + memory.get(i as u32 * THREADS + thread + holders));
        }
    }
    if thread < across && channel < channels {
        let place = (segment * channels + channel) * splits.get() + split;
        // SAFETY: one thread stores each channel of a block.
        unsafe { partials.write_vector(2 * place, sums) };
    }
}

/// What [`channel_sums`] left, for kernels that take a thread for each channel of each segment, or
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
        for split in (lane..self.splits).step_by(32) {
            let part: [f64; 2] = self.sums.get_vector(2 * (place * self.splits + split));
            sums = from_fn(|i| sums[i] + part[i]);
        }
        if self.splits > 1 {
            sums = sums.map(|sum| warp::warp_reduce(sum, |a, b| a + b));
        }
        (lane == 0).then_some((place, sums))
    }
}

/// Stores `Σ a` and `Σ a · b`, each unless its output is empty.
#[kernel]
pub fn channel_totals<T: GpuFloat>(partials: Partials, sum: Epilogue<T>, product: Epilogue<T>) {
    let Some((place, totals)) = partials.totals() else { return };
    let store = |epilogue: &Epilogue<T>, total: f64| {
        if !epilogue.out.is_empty() {
            // SAFETY: one thread gets each place.
            unsafe { epilogue.store([Some(place)], 0, [[T::from_f64(total)]]) };
        }
    };
    store(&sum, totals[0]);
    store(&product, totals[1]);
}
