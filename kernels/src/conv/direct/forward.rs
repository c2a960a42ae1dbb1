//! The forward pass. With the filter turned around and the input dilated, it is the input gradient.
//!
//! A block takes one phase of some channels, whose weights it keeps in shared memory: one channel's
//! weights are contiguous, which is the worst case for threads that each have other channels.

use core::array::from_fn;
use core::convert::identity;
use core::ops::Range;

use warpsmith_device::prelude::*;
use warpsmith_device::{Element, bf16, f16};

use super::window::{Slider, Step, Window};
use super::{MOST_INPUTS, define_variants, load};
use crate::divisor::Divisor;
use crate::epilogue::Epilogue;
use crate::storage::{Load, Wide};
use crate::sums::total;

/// The most in a block.
pub const THREADS: u32 = 128;

/// How the work is dealt out. A block has `lanes × rows` threads.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Schedule {
    /// The threads that share a tile, each with its own channels.
    pub lanes: Divisor,
    /// The tiles that a block makes at a time, and how often it does.
    pub rows: u32,
    pub turns: u32,
    pub channel_blocks: Divisor,
    /// The steps whose weights fit in shared memory together.
    pub staged_steps: u32,
    /// Whether the padding stands for missing terms, as in an input gradient.
    pub has_gaps: bool,
}

/// The shared memory for one step of one lane, in vectors. An odd number avoids bank conflicts.
pub const fn vectors_per_step(taps: usize, terms: usize) -> u32 {
    (taps * terms) as u32 | 1
}

/// The shared memory for a [`Step`].
pub const STEP_BYTES: u32 = 16;

/// Those of a 3×3 filter with stride 2.
const MOST_UNROLLED_STEPS: usize = 6;

/// Some steps, worked out once for the block, and this lane's weights for them.
struct Stage<A, const N: usize, const TAPS: usize, const TERMS: usize> {
    steps: Shared<u32>,
    /// `[step][lane][tap][term][channel]`
    weights: Shared<A>,
    step_len: u32,
}

impl<A: GpuFloat, const N: usize, const TAPS: usize, const TERMS: usize> Stage<A, N, TAPS, TERMS> {
    #[inline(always)]
    fn new(steps: u32, [lane, lanes]: [u32; 2]) -> Self {
        let len = N as u32 * vectors_per_step(TAPS, TERMS);
        let weights = shared::dynamic_shared_mem()
            .part(steps * (STEP_BYTES / size_of::<A>() as u32) + lane * len, u32::MAX);
        Self {
            steps: shared::dynamic_shared_mem().part(0, 4 * steps),
            weights,
            step_len: lanes * len,
        }
    }

    #[inline(always)]
    fn index(&self, step: u32, tap: usize, term: u32) -> u32 {
        step * self.step_len + ((tap * TERMS) as u32 + term) * N as u32
    }

    /// The `rows` threads of a lane share the work, of which this one is number `row`.
    #[inline(always)]
    fn fill<T: Element<Accumulator = A>>(
        &self,
        w: Input<T>,
        (slider, filter): (&Slider<TAPS, TERMS>, u32),
        steps: Range<u32>,
        [lane, row, rows]: [u32; 3],
    ) {
        let mut item = opaque(row);
        while item < (steps.end - steps.start) * TERMS as u32 {
            no_unroll();
            let (index, term) = (item / TERMS as u32, item % TERMS as u32);
            let (step, first) = slider.step(steps.start + index);
            let weights: [[A; N]; TAPS] = from_fn(|tap| {
                let first = slider.weight(filter.wrapping_add(first), tap as u32, term);
                let place = |i| first.wrapping_add(i as u32 * slider.window.output_channel_pitch);
                from_fn(|i| w.load_or_zeros::<1>((place(i), (tap as u32) < step.taps))[0])
            });
            if lane == 0 && term == 0 {
                self.steps.set_vector(4 * index, step.to_words());
            }
            for tap in 0..TAPS {
                self.weights.set_vector(self.index(index, tap, term), weights[tap]);
            }
            item += rows;
        }
    }

    /// Adds the products of a step of `taps` taps, which is a constant once this is inlined.
    #[inline(always)]
    fn slide<const PIXELS: usize>(
        &self,
        sums: &mut [[A; N]; PIXELS],
        inputs: &[[A; N]],
        (step, taps): (u32, usize),
    ) {
        for tap in 0..TAPS {
            if tap < taps {
                for term in 0..TERMS {
                    let weight: [A; N] =
                        self.weights.get_vector(self.index(step, tap, term as u32));
                    for pixel in 0..PIXELS {
                        for i in 0..N {
                            let input = inputs[pixel + tap][if TERMS == 1 { i } else { term }];
                            sums[pixel][i] = input.mul_add(weight[i], sums[pixel][i]);
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn convolve<
    T: Element,
    const N: usize,
    const TERMS: usize,
    const PIXELS: usize,
    const TAPS: usize,
    const STRIDE: u32,
>(
    [x, w]: [Input<T>; 2],
    window: &Window,
    schedule: &Schedule,
    epilogue: &Epilogue<T>,
) {
    let (row, lane) = schedule.lanes.div_rem(thread::thread_idx_x());
    let (rest, channel_block) = schedule.channel_blocks.div_rem(thread::block_idx_x());
    let (rest, phase_x) = if STRIDE == 0 { window.x.phases.div_rem(rest) } else { (rest, 0) };
    let (tile_block, phase_y) = if STRIDE == 0 { window.y.phases.div_rem(rest) } else { (rest, 0) };
    let slider = Slider::<TAPS, TERMS>::new::<STRIDE>(window, [phase_x, phase_y]);
    let steps = slider.window.steps;
    let staged_steps = if STRIDE == 0 { schedule.staged_steps } else { steps };

    let channel = (channel_block * schedule.lanes.get() + lane) * N as u32;
    let stage = Stage::<Wide<T>, N, TAPS, TERMS>::new(staged_steps, [lane, schedule.lanes.get()]);
    let zeros = [[GpuFloat::ZERO; N]; PIXELS];
    for turn in 0..schedule.turns {
        no_unroll();
        let index = (tile_block * schedule.turns + turn) * schedule.rows + row;
        let tile = slider.tile(window.down_columns(index), PIXELS as u32, channel);
        let load_step = |step: &Step, taps: usize| {
            load::<T, _, N, MOST_INPUTS>(
                x,
                PIXELS + taps - 1,
                slider.inputs(&tile, step),
                T::widen_all,
            )
        };
        // Unrolled steps all load now, so that the wait for the weights hides theirs. Widening would wait at once.
        let preloaded: [_; MOST_UNROLLED_STEPS] = from_fn(|index| {
            (STRIDE != 0 && (index as u32) < steps).then(|| {
                let (step, _) = slider.step(index as u32);
                let (taps, place) = (step.taps as usize, slider.inputs(&tile, &step));
                (load::<T, T, N, MOST_INPUTS>(x, PIXELS + taps - 1, place, identity), taps)
            })
        });
        let (mut sums, mut earlier, mut first) = (zeros, zeros, 0);
        while first < steps {
            let staged = first..steps.min(first + staged_steps);
            if turn == 0 || staged_steps < steps {
                if turn != 0 || first != 0 {
                    thread::sync_threads();
                }
                if channel < window.channels {
                    let filter = (&slider, window.filter(opaque(channel)));
                    stage.fill(w, filter, staged.clone(), [lane, row, schedule.rows]);
                }
                thread::sync_threads();
            }
            if tile.exists && STRIDE != 0 {
                for index in 0..MOST_UNROLLED_STEPS {
                    if let Some((inputs, taps)) = &preloaded[index] {
                        stage.slide(&mut sums, &inputs.map(T::widen_all), (index as u32, *taps));
                    }
                }
            } else if tile.exists {
                for index in 0..staged.end - first {
                    let step = Step::from_words(stage.steps.get_vector(4 * index));
                    // A copy of the arithmetic for each number of taps, so that none has a branch.
                    for taps in 1..TAPS + 1 {
                        if taps as u32 == step.taps {
                            stage.slide(&mut sums, &load_step(&step, taps), (index, taps));
                        }
                    }
                }
            }
            first += staged_steps;
            // With one channel there are registers to spare, which keep a long sum from drifting.
            if N == 1 {
                earlier = from_fn(|pixel| from_fn(|i| earlier[pixel][i] + sums[pixel][i]));
                sums = if first < steps { zeros } else { earlier };
            }
        }
        if tile.exists {
            if schedule.has_gaps {
                sums = fix_nans([x, w], (&slider, index, opaque(channel)), sums);
            }
            // SAFETY: each thread has its own channels of its own tiles.
            unsafe { epilogue.store(slider.outputs(&tile), channel, sums) };
        }
    }
}

/// A zero that stands for a missing term makes NaN of an infinite weight. So any NaN is worked out
/// again, without those terms.
#[inline(always)]
pub(super) fn fix_nans<
    T: Element,
    const N: usize,
    const TERMS: usize,
    const PIXELS: usize,
    const TAPS: usize,
>(
    [x, w]: [Input<T>; 2],
    (slider, tile, first_channel): (&Slider<TAPS, TERMS>, u32, u32),
    mut sums: [[Wide<T>; N]; PIXELS],
) -> [[Wide<T>; N]; PIXELS] {
    let all = sums.as_flattened_mut();
    if !total(all).is_nan() {
        return sums;
    }
    // Shifting the sums along, in place of indexing them, lets this stay a loop.
    for index in 0..opaque((N * PIXELS) as u32) {
        no_unroll();
        let mut sum = all[0];
        if sum.is_nan() {
            let (pixel, channel) = (index / N as u32, first_channel + index % N as u32);
            let (tile, filter) = (
                slider.tile(slider.window.down_columns(tile), PIXELS as u32, channel),
                slider.window.filter(channel),
            );
            sum = GpuFloat::ZERO;
            for (step, first) in (0..opaque(slider.window.steps)).map(|step| slider.step(step)) {
                no_unroll();
                for (tap, term) in
                    (0..step.taps * TERMS as u32).map(|n| (n / TERMS as u32, n % TERMS as u32))
                {
                    no_unroll();
                    if let (input, true) = slider.inputs(&tile, &step)(pixel + tap)
                        && (TERMS == 1 || term < slider.window.group_inputs)
                    {
                        let weight = w.load(slider.weight(filter + first, tap, term));
                        sum = x.load(input + term).mul_add(weight, sum);
                    }
                }
            }
        }
        for i in 1..N * PIXELS {
            all[i - 1] = all[i];
        }
        all[N * PIXELS - 1] = sum;
    }
    sums
}

/// Takes the input and the weights. It has a block for each phase of each channel block of each
/// `rows × turns` tiles, with shared memory for the staged steps.
#[cfg(not(target_arch = "nvptx64"))]
pub type Kernel<T> = warpsmith_device::Kernel<(Input<T>, Input<T>, Window, Schedule, Epilogue<T>)>;

macro_rules! define_kernel {
    ($name:ident, $types:tt, [$($parameter:literal),+], $warps:literal) => {
        #[kernel(threads = THREADS, blocks = 32 * $warps / THREADS, instances $types)]
        pub fn $name<T: Element>(
            x: Input<T>,
            w: Input<T>,
            window: Window,
            schedule: Schedule,
            epilogue: Epilogue<T>,
        ) {
            convolve::<T, $($parameter),+>([x, w], &window, &schedule, &epilogue);
        }
    };
}

// N, TERMS, PIXELS, TAPS, STRIDE, and the warps that must fit on a multiprocessor.
define_variants! {
    depthwise_3x3 (<f32>, <bf16>, <f16>): 2, 1, 7, 3, 1, 20;
    depthwise_3x3_strided (<f32>, <bf16>, <f16>): 2, 1, 4, 3, 2, 20;
    depthwise_4 (<f32>, <bf16>, <f16>): 4, 1, 4, 7, 0, 16;
    depthwise_7 (<f32>, <bf16>, <f16>): 4, 1, 7, 7, 0, 16;
    depthwise_pairs (<f32>, <bf16>, <f16>): 2, 1, 7, 7, 0, 24;
    grouped_4 (<f32>, <bf16>, <f16>): 4, 4, 4, 3, 0, 20;
    grouped_7 (<f32>, <bf16>, <f16>): 4, 4, 7, 3, 0, 16;
    grouped_pairs (<f32>, <bf16>, <f16>): 2, 2, 7, 3, 0, 24;
    direct_7 (<f32>, <bf16>, <f16>): 1, 1, 7, 7, 0, 28;
    direct_4 (<f64>): 1, 1, 4, 3, 0, 16;
}
