//! Max and average pooling. A thread takes one channel of one pixel, or with `is_vec4` four, so a
//! warp's accesses are contiguous.
//!
//! Going backward, each input gathers from the windows that cover it. That needs no atomics, so
//! every run gives the same bits.

use core::array::from_fn;
use core::ops::Range;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::storage::{Load, LoadStore, Wide};
use crate::sums::KahanSum;

/// How the window moves along one axis. No length passes 2²⁹, so no sum of two wraps.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sweep {
    pub inputs: u32,
    pub outputs: u32,
    /// The threads along this axis: one for each output, input or pair of inputs.
    pub threads: Divisor,
    /// From the first tap to the last.
    pub reach: u32,
    pub stride: Divisor,
    pub dilation: Divisor,
    /// The padding before the input.
    pub before: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Pooling {
    pub y: Sweep,
    pub x: Sweep,
    pub channels: Divisor,
    /// The channels that all threads take together.
    pub len: u32,
    /// Whether the channels are whole vec4s and all arrays are aligned.
    pub is_vec4: bool,
    /// The taps in a window.
    pub area: f64,
}

/// The winner of a window that lies wholly in the padding.
const NOWHERE: u32 = u32::MAX;

/// What a thread works on.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    image: u32,
    y: u32,
    x: u32,
    pub channel: u32,
}

#[inline(always)]
fn div_ceil(n: u32, divisor: Divisor) -> u32 {
    divisor.div_rem(n + divisor.get() - 1).0
}

impl Sweep {
    /// From the first input under an output's window to just past the last.
    #[inline(always)]
    fn inputs_under(&self, output: u32) -> Range<u32> {
        let start = output * self.stride.get();
        let skipped = div_ceil(self.before.saturating_sub(start), self.dilation);
        let end = (start + self.reach + 1).saturating_sub(self.before).min(self.inputs);
        start + skipped * self.dilation.get() - self.before..end
    }

    /// The outputs whose windows span an input.
    #[inline(always)]
    fn outputs_over(&self, input: u32) -> Range<u32> {
        let padded = input + self.before;
        let end = (self.stride.div_rem(padded).0 + 1).min(self.outputs);
        div_ceil(padded.saturating_sub(self.reach), self.stride)..end
    }

    /// Whether such a window has a tap, and not a gap, on the input.
    #[inline(always)]
    fn touches(&self, output: u32, input: u32) -> bool {
        self.dilation.div_rem(input + self.before - output * self.stride.get()).1 == 0
    }
}

impl Pooling {
    #[inline(always)]
    pub(crate) fn spot(&self) -> Option<Spot> {
        let index = thread::index_1d() * if self.is_vec4 { 4 } else { 1 };
        (index < self.len).then(|| {
            let (pixel, channel) = self.channels.div_rem(index);
            let (row, x) = self.x.threads.div_rem(pixel);
            let (image, y) = self.y.threads.div_rem(row);
            Spot { image, y, x, channel }
        })
    }

    #[inline(always)]
    pub(crate) fn input_index(&self, Spot { image, y, x, channel }: Spot) -> u32 {
        ((image * self.y.inputs + y) * self.x.inputs + x) * self.channels.get() + channel
    }

    #[inline(always)]
    pub(crate) fn output_index(&self, Spot { image, y, x, channel }: Spot) -> u32 {
        ((image * self.y.outputs + y) * self.x.outputs + x) * self.channels.get() + channel
    }

    /// Visits each input in an output's window, with its index, row by row. Three load at a time.
    #[inline(always)]
    pub(crate) fn for_each_input<T: Element, const N: usize>(
        &self,
        output: Spot,
        from: Input<T>,
        mut visit: impl FnMut(u32, [Wide<T>; N]),
    ) {
        let (rows, columns) = (self.y.inputs_under(output.y), self.x.inputs_under(output.x));
        let (gap, mut y) = (self.x.dilation.get(), rows.start);
        while y < rows.end {
            let mut x = columns.start;
            while x < columns.end {
                no_unroll();
                let first = self.input_index(Spot { y, x, ..output });
                let taps = [0, gap, 2 * gap].map(|offset| {
                    let index = first.wrapping_add(offset.wrapping_mul(self.channels.get()));
                    (index, x + offset < columns.end)
                });
                let values = taps.map(|tap| from.load_or_zeros(tap));
                for tap in 0..3 {
                    if let (index, true) = taps[tap] {
                        visit(index, values[tap]);
                    }
                }
                x += 3 * gap;
            }
            y += self.y.dilation.get();
        }
    }
}

/// The largest value so far in each of `N` channels, and where it was.
pub(crate) struct Contest<T, const N: usize> {
    best: [T; N],
    pub winners: [u32; N],
}

impl<T: GpuFloat, const N: usize> Contest<T, N> {
    pub const START: Self = Self { best: [T::NEG_INFINITY; N], winners: [NOWHERE; N] };

    /// The first of a tie wins, or the last NaN.
    #[inline(always)]
    pub fn enter(&mut self, index: u32, values: [T; N]) {
        for i in 0..N {
            if (values[i] > self.best[i]) | values[i].is_nan() | (self.winners[i] == NOWHERE) {
                (self.best[i], self.winners[i]) = (values[i], index);
            }
        }
    }
}

/// Calls `$function::<_, N>` on this thread's spot, with `N` its number of channels.
macro_rules! at_spot {
    ($pooling:ident, $function:ident($($argument:expr),+)) => {
        match $pooling.spot() {
            Some(spot) if $pooling.is_vec4 => $function::<_, 4>(&$pooling, spot, $($argument),+),
            Some(spot) => $function::<_, 1>(&$pooling, spot, $($argument),+),
            None => {}
        }
    };
}
pub(crate) use at_spot;

/// Each window's maximum into `y`, or if that is empty, its winner into `winners`: the index of the
/// first channel that the winning pixel's thread takes. Threads cover the output.
#[kernel]
pub fn max_pool<T: Element>(x: Input<T>, pooling: Pooling, y: Output<T>, winners: Output<u32>) {
    at_spot!(pooling, maximum(x, y, winners));
}

#[inline(always)]
fn maximum<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    x: Input<T>,
    y: Output<T>,
    winners: Output<u32>,
) {
    let mut contest = Contest::<Wide<T>, N>::START;
    pooling.for_each_input(spot, x, |index, values| contest.enter(index, values));
    // SAFETY: each thread has its own outputs.
    unsafe {
        if y.is_empty() {
            winners.write_vector(pooling.output_index(spot), contest.winners);
        } else {
            y.store_vector(pooling.output_index(spot), contest.best);
        }
    }
}

/// Each window's mean. Threads cover the output.
#[kernel]
pub fn average_pool<T: Element>(x: Input<T>, pooling: Pooling, y: Output<T>) {
    at_spot!(pooling, average(x, y));
}

#[inline(always)]
fn average<T: Element, const N: usize>(pooling: &Pooling, spot: Spot, x: Input<T>, y: Output<T>) {
    // A global pool adds a whole image, which is too long for a plain sum in `f32`.
    let mut sums = [KahanSum::ZERO; N];
    pooling.for_each_input(spot, x, |_, values: [Wide<T>; N]| {
        sums = from_fn(|i| sums[i].plus(values[i]));
    });
    let means = sums.map(|sum| sum.total / Wide::<T>::from_f64(pooling.area));
    // SAFETY: each thread has its own outputs.
    unsafe { y.store_vector(pooling.output_index(spot), means) };
}

/// The input's gradient: of a max pool, given the `winners` that [`max_pool()`] found with the same
/// `is_vec4`, or else of an average pool. Threads cover the input.
#[kernel]
pub fn pool_gradient<T: Element>(
    dy: Input<T>,
    winners: Input<u32>,
    pooling: Pooling,
    epilogue: Epilogue<T>,
) {
    at_spot!(pooling, gather(dy, winners, &epilogue));
}

#[inline(always)]
fn gather<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    dy: Input<T>,
    winners: Input<u32>,
    epilogue: &Epilogue<T>,
) {
    let one = Wide::<T>::ONE;
    let share = if winners.is_empty() { one / Wide::<T>::from_f64(pooling.area) } else { one };
    let dx = gathered::<T, N>(pooling, spot, dy, winners).map(|sum| sum * share);
    // SAFETY: each thread has its own inputs.
    unsafe { epilogue.store([Some(pooling.input_index(spot))], spot.channel, [dx]) };
}

/// The sum of the gradients of the windows that an input won, or without `winners`, that it is in.
#[inline(always)]
pub(crate) fn gathered<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    dy: Input<T>,
    winners: Input<u32>,
) -> [Wide<T>; N] {
    let (input, mut sums) = (pooling.input_index(spot), [Wide::<T>::ZERO; N]);
    for y in pooling.y.outputs_over(spot.y) {
        // Summing each row on its own keeps the sums under a large window short.
        let mut row = [Wide::<T>::ZERO; N];
        for x in pooling.x.outputs_over(spot.x) {
            let output = pooling.output_index(Spot { y, x, ..spot });
            let terms: [Wide<T>; N] = dy.load_or_zeros((output, true));
            let won = if winners.is_empty() {
                [pooling.y.touches(y, spot.y) & pooling.x.touches(x, spot.x); N]
            } else {
                winners.get_vector(output).map(|winner| winner == input)
            };
            row = from_fn(|i| if won[i] { row[i] + terms[i] } else { row[i] });
        }
        sums = from_fn(|i| sums[i] + row[i]);
    }
    sums
}

/// The gradient of the common max pool, 2×2 with stride 2 and no padding, in one pass. Threads cover
/// the input in 2×2 squares, so each finds its own winner.
#[kernel]
pub fn max_pool_gradient_2x2<T: Element>(
    x: Input<T>,
    dy: Input<T>,
    pooling: Pooling,
    epilogue: Epilogue<T>,
) {
    at_spot!(pooling, square(x, dy, &epilogue));
}

#[inline(always)]
fn square<T: Element, const N: usize>(
    pooling: &Pooling,
    spot: Spot,
    x: Input<T>,
    dy: Input<T>,
    epilogue: &Epilogue<T>,
) {
    let indices = [0, 1, 2, 3].map(|corner| {
        let (y, x) = (2 * spot.y + corner / 2, 2 * spot.x + corner % 2);
        let inside = (y < pooling.y.inputs) & (x < pooling.x.inputs);
        inside.then(|| pooling.input_index(Spot { y, x, ..spot }))
    });
    let mut gradients = [[Wide::<T>::ZERO; N]; 4];
    // The odd last row or column of an image is in no window.
    if let [Some(a), Some(b), Some(c), Some(d)] = indices {
        let (values, mut contest) =
            ([a, b, c, d].map(|at| x.load_vector(at)), Contest::<Wide<T>, N>::START);
        let dy: [Wide<T>; N] = dy.load_vector(pooling.output_index(spot));
        for corner in 0..4 {
            contest.enter(corner as u32, values[corner]);
        }
        gradients = from_fn(|corner| {
            from_fn(|i| if contest.winners[i] == corner as u32 { dy[i] } else { Wide::<T>::ZERO })
        });
    }
    // SAFETY: each thread has its own channels of its own square.
    unsafe { epilogue.store(indices, spot.channel, gradients) };
}
