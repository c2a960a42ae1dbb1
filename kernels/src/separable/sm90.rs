//! A 3×3 or 5×5 depthwise stage as a loader for the tensor-core pipeline.
//!
//! A work tile's 128 rows are two squares of 8×8 output pixels. A stage holds the patches of input
//! under them, 32 words deep. Each converter warp convolves half a square, a lane for each
//! word, so that a lane needs only the filters of its one or two channels, and seldom reads an input twice.

use core::array::from_fn;
use core::marker::PhantomData;

use warpsmith_device::hopper::wgmma::load_matrices;
use warpsmith_device::hopper::{Barrier, TensorMap, copy_async, swizzled};
use warpsmith_device::prelude::*;
use warpsmith_device::{Element, wait_for_previous_launch};
#[allow(unused_imports, reason = "a lower tier has none of these kernels")]
use warpsmith_device::{bf16, f16};

use crate::epilogue::Clamp;
use crate::gemm::sm90::{
    DEPTH, Fragments, Loader, MatrixLoader, MmaKind, Share, StagedOperand, multiply, variants,
};
use crate::gemm::{Store, TileScheduler};
use crate::im2col::{Im2col, NOWHERE};

/// The side of a square.
pub const SIDE: u32 = 8;

/// The lines of a square that one converter warp makes.
const LINES: u32 = 4;

/// The inputs under a run of outputs.
pub const fn under(outputs: u32, taps: u32, stride: u32) -> u32 {
    (outputs - 1) * stride + taps
}

/// Those of the largest filter.
const MOST_WEIGHTS: usize = 25;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Squares {
    /// As words, like the bias.
    pub weights: Input<f32>,
    /// May be empty.
    pub bias: Input<f32>,
    /// A row for each square: the input, under a filter that moves a square at a time.
    pub input: Im2col,
    /// The output as one channel, with a row for each square and a tap for each of its pixels.
    pub pixels: Im2col,
    /// [Bounded](Clamp::bounded).
    pub clamp: Clamp<f32>,
}

/// For a filter of `TAPS`×`TAPS`.
pub struct Patches<'a, T, const TAPS: u32, const STRIDE: u32> {
    squares: &'a Squares,
    map: &'a TensorMap,
    element: PhantomData<T>,
}

impl<'a, T: Element, const TAPS: u32, const STRIDE: u32> Patches<'a, T, TAPS, STRIDE> {
    const WIDTH: u32 = under(SIDE, TAPS, STRIDE);
    const LEN: u32 = Self::WIDTH * Self::WIDTH * DEPTH;

    /// With 5×5 filters a stage also holds its channels' weights and biases, since from global memory
    /// each lane's weight would come out of another cache line.
    const FILTERS_LEN: u32 = if TAPS == 5 { (TAPS * TAPS + 1) * DEPTH } else { 0 };

    /// The columns of a square whose sums fit in a converter thread's registers beside its filter.
    const COLUMNS: u32 = if TAPS == 3 && !T::IS_HALF { SIDE } else { SIDE / 2 };

    #[inline(always)]
    fn new(squares: &'a Squares, map: &'a TensorMap) -> Self {
        Self { squares, map, element: PhantomData }
    }

    /// Where a converter warp's inputs start.
    #[inline(always)]
    fn inputs(warp: u32, stage: Shared<f32>) -> Shared<f32> {
        let start = warp / 2 * Self::LEN + warp % 2 * LINES * STRIDE * Self::WIDTH * DEPTH;
        stage.part(start, Self::LEN)
    }

    /// A line of a converter warp's results, as a tile. It lies over inputs that no other warp
    /// shares, and that this one has read by the time it has those results.
    #[inline(always)]
    fn results(warp: u32, line: u32, stage: Shared<f32>) -> Shared<f32> {
        let shared_lines = warp % 2 * (TAPS - STRIDE);
        Self::inputs(warp, stage).part((shared_lines + line) * Self::WIDTH * DEPTH, SIDE * DEPTH)
    }
}

impl<T: Element, const TAPS: u32, const STRIDE: u32> Loader for Patches<'_, T, TAPS, STRIDE> {
    const STAGE_BYTES: u32 = (4 * (2 * Self::LEN + Self::FILTERS_LEN)).next_multiple_of(1024);
    const PREPARES: bool = true;

    #[inline(always)]
    fn prefetch(&self) {
        self.map.prefetch();
    }

    #[inline(always)]
    fn gathers(&self) -> bool {
        Self::FILTERS_LEN != 0
    }

    #[inline(always)]
    fn load(&self, share: Share, tile: u32, step: u32, stage: Shared<f32>, full: Barrier) -> u32 {
        let (Squares { weights, bias, input, .. }, lane) = (self.squares, warp::lane_id());
        let warp = share.first;
        if warp < 2 && lane == 0 {
            let [x, y, image] = input.corner(2 * tile + warp);
            let patch = stage.part(warp * Self::LEN, Self::LEN);
            wait_for_previous_launch();
            self.map.copy_tiled([(step * DEPTH) as i32, x, y, image], patch, full);
        }
        if self.gathers() {
            wait_for_previous_launch();
            let (filters, len) =
                (stage.part(2 * Self::LEN, Self::FILTERS_LEN), TAPS * TAPS * DEPTH);
            let copy = |from: Input<f32>, index: u32, to| {
                copy_async::<1>(from, (index, index < from.len() as u32), filters, to);
            };
            for index in (0..len.div_ceil(128)).map(|turn| 128 * turn + 32 * warp + lane) {
                if index < len {
                    copy(*weights, step * len + index, index);
                }
            }
            if warp == 3 {
                copy(*bias, step * DEPTH + lane, len + lane);
            }
        }
        if warp < 2 { 4 * Self::LEN } else { 0 }
    }

    #[inline(always)]
    fn prepare(&self, warp: u32, step: u32, full: impl FnOnce() -> Shared<f32>) {
        let (Squares { weights, bias, .. }, lane) = (self.squares, opaque(warp::lane_id()));
        // If a step has words for only half of the lanes, the others take the other columns.
        let (channels, left) =
            (4 / size_of::<T>(), weights.len() as u32 - TAPS * TAPS * DEPTH * step);
        let is_shallow = T::IS_HALF && left <= TAPS * TAPS * DEPTH / 2;
        let [first_pass, own] = if is_shallow { [lane / 16, lane % 16] } else { [0, lane] };
        let word = step * DEPTH + own;
        // Unless the stage brings them, the bias and the filter load while it fills.
        let fetch = |from: Input<f32>, index: u32| match self.gathers() {
            true => 0.0,
            false => from.get_or_zeros::<1>((index, index < from.len() as u32))[0],
        };
        let mut bias = fetch(*bias, word);
        let mut filter: [f32; MOST_WEIGHTS] = from_fn(|tap| match tap as u32 {
            tap if tap < TAPS * TAPS => fetch(*weights, TAPS * TAPS * word + tap),
            _ => 0.0,
        });
        let stage = full();
        if self.gathers() {
            let filters = stage.part(2 * Self::LEN, Self::FILTERS_LEN);
            bias = filters.get(TAPS * TAPS * DEPTH + lane);
            for tap in 0..TAPS * TAPS {
                filter[tap as usize] = filters.get(TAPS * TAPS * lane + tap);
            }
        }
        let (bias, filters) = (T::widen_word(bias), filter.map(T::widen_word));
        let weight = |channel: usize, tap: u32| {
            let index = channel * (TAPS * TAPS) as usize + tap as usize;
            filters[index / channels][index % channels]
        };
        // The output, if any, that has `tap` on an input at `at`.
        let output = |at: u32, tap: u32, outputs: u32| {
            at.checked_sub(tap)
                .filter(|start| start.is_multiple_of(STRIDE))
                .map(|start| (start / STRIDE) as usize)
                .filter(|&output| output < outputs as usize)
        };
        for pass in 0..if is_shallow { 1 } else { SIDE / Self::COLUMNS } {
            if T::IS_HALF {
                no_unroll();
            }
            let first = (first_pass + pass) * Self::COLUMNS;
            let inputs = Self::inputs(warp, stage).part(first * STRIDE * DEPTH, Self::LEN);
            let mut sums = [[bias; SIDE as usize]; LINES as usize];
            for line in 0..under(LINES, TAPS, STRIDE) {
                for column in 0..under(Self::COLUMNS, TAPS, STRIDE) {
                    let input =
                        T::widen_word(inputs.get((line * Self::WIDTH + column) * DEPTH + own));
                    for tap in 0..TAPS * TAPS {
                        if let (Some(y), Some(x)) = (
                            output(line, tap / TAPS, LINES),
                            output(column, tap % TAPS, Self::COLUMNS),
                        ) {
                            for i in 0..channels {
                                sums[y][x][i] =
                                    GpuFloat::mul_add(input[i], weight(i, tap), sums[y][x][i]);
                            }
                        }
                    }
                }
                if let Some(y) = output(line, TAPS - 1, LINES) {
                    warp::sync_warp(warp::FULL_MASK);
                    let results = Self::results(warp, y as u32, stage);
                    for x in 0..Self::COLUMNS {
                        results
                            .set(swizzled(first + x, own), T::narrow_to_word(sums[y][x as usize]));
                        if is_shallow {
                            results.set(swizzled(first + x, own + 16), 0.0);
                        }
                    }
                }
            }
        }
    }

    /// The activation is done here, since the converter sets the pace.
    #[inline(always)]
    fn fragments(&self, warp: u32, _: u32, _: u32, stage: Shared<f32>) -> Fragments {
        let lane = warp::lane_id();
        let results = Self::results(warp / 2, warp % 2 * 2 + lane / SIDE % 2, stage);
        let fragments: Fragments = from_fn(|slice| {
            load_matrices(results, swizzled(lane % SIDE, 8 * slice as u32 + lane / 16 * 4))
        });
        let clamp = self.squares.clamp;
        let clamped = || {
            fragments.map(|slice| {
                slice.map(|word| {
                    T::narrow_to_word(T::widen_word(word).map(|value| clamp.apply_bounded(value)))
                })
            })
        };
        if clamp.floor == f32::NEG_INFINITY { fragments } else { clamped() }
    }

    #[inline(always)]
    fn row(&self, warp: u32, tile: u32, row: u32) -> u32 {
        let pixels = &self.squares.pixels;
        let place = pixels.place(0, row % SIDE, warp % 4 * 2 + row / SIDE, 0);
        pixels.locate(pixels.row(2 * tile + warp / 4), place).unwrap_or(NOWHERE)
    }

    #[inline(always)]
    fn corner(&self, warp: u32, tile: u32) -> [i32; 3] {
        let [x, y, image] = self.squares.pixels.corner(2 * tile + warp / 4);
        [x, y + (warp % 4 * 2) as i32, image]
    }
}

variants! {
    for_3x3: Squares => Patches<T, 3, 1>;
    wgmma_separable_64: 64, Plain, (<f32>);
    wgmma_separable_128: 128, Plain, (<f32>, <bf16>, <f16>);
    wgmma_separable_256: 256, Plain, (<f32>);
    wgmma_separable_compensated_64: 64, Compensated, (<f32>);
    wgmma_separable_compensated_128: 128, Compensated, (<f32>);
    dmma_separable_64: 64, F64, (<f32>);
}

variants! {
    for_strided_3x3: Squares => Patches<T, 3, 2>;
    wgmma_separable_strided_128: 128, Plain, (<f32>, <bf16>, <f16>);
    wgmma_separable_strided_256: 256, Plain, (<f32>);
    wgmma_separable_strided_compensated_128: 128, Compensated, (<f32>);
    dmma_separable_strided_64: 64, F64, (<f32>);
}

variants! {
    for_5x5: Squares => Patches<T, 5, 1>;
    wgmma_separable_5x5_128: 128, Plain, (<f32>);
    wgmma_separable_5x5_compensated_64: 64, Compensated, (<f32>);
    wgmma_separable_5x5_compensated_128: 128, Compensated, (<f32>);
    dmma_separable_5x5_64: 64, F64, (<f32>);
}
