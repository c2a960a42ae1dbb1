//! The geometry of a direct convolution: which outputs a thread makes, and which taps it takes at a
//! time.
//!
//! A thread's *tile* is a few pixels of one row. A *step* takes up to a few taps of one row of the
//! filter. Both are spaced so that pixel `p` meets tap `t` at the step's input number `p + t`,
//! whatever the stride and the dilation. So one load serves several pixels.
//!
//! Coordinates wrap, so that one unsigned comparison finds the padding on both sides.

use crate::divisor::Divisor;

/// Output `o` meets tap `t` at input `(o·stride + t·dilation + origin) / input_dilation`, if that is
/// whole. In an input gradient, `input_dilation` is the layer's stride and `stride` is 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Axis {
    pub inputs: u32,
    pub outputs: u32,
    pub taps: u32,
    pub stride: u32,
    pub dilation: u32,
    pub input_dilation: Divisor,
    /// The origin, as its quotient and remainder by `input_dilation`.
    pub origin: [u32; 2],
    /// Outputs that are this far apart meet the same taps. They form a *phase*.
    pub phases: Divisor,
    /// The taps, and the inputs, from one tap of a phase to its next.
    pub tap_gap: u32,
    pub input_gap: u32,
    pub tiles: Divisor,
    /// The elements from one input, one output and one tap to the next.
    pub input_pitch: u32,
    pub output_pitch: u32,
    pub weight_pitch: u32,
}

/// The first output of a phase, the first tap that it meets, and the input at which it does.
#[derive(Clone, Copy)]
struct Phase {
    output: u32,
    tap: u32,
    input: u32,
}

impl Axis {
    #[inline(always)]
    fn phase(&self, output: u32) -> Phase {
        let [quotient, remainder] = self.origin;
        if self.input_dilation.get() == 1 {
            return Phase { output: 0, tap: 0, input: quotient };
        }
        for tap in 0..self.tap_gap {
            warpsmith_device::no_unroll();
            let (input, between) =
                self.input_dilation.div_rem(output + tap * self.dilation + remainder);
            if between == 0 {
                return Phase { output, tap, input: input.wrapping_add(quotient) };
            }
        }
        Phase { output, tap: self.taps, input: 0 }
    }

    /// For code that knows the filter's size and stride when it is compiled.
    #[inline(always)]
    fn fixed(self, taps: u32, stride: u32) -> Self {
        let (input_dilation, phases) = const { (Divisor::new(1), Divisor::new(1)) };
        Self { taps, stride, input_dilation, phases, tap_gap: 1, input_gap: 1, ..self }
    }
}

/// A convolution or an input gradient, cut for one variant of the kernels. Tiles lie along `x`,
/// which may be either axis of the image.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Window {
    pub x: Axis,
    pub y: Axis,
    pub images: u32,
    /// The elements of one input image and of one output image.
    pub image_lens: [u32; 2],
    /// A tile takes every so-manyth output of its phase,
    pub pixel_spacing: Divisor,
    /// and a step every so-manyth tap.
    pub tap_spacing: Divisor,
    /// The same, counted in all taps of the filter.
    pub tap_stride: Divisor,
    /// The steps that cover a group's input channels, and those that cover a row of the filter.
    pub channel_steps: Divisor,
    pub row_steps: Divisor,
    pub steps: u32,
    /// The output channels.
    pub channels: u32,
    pub group_inputs: u32,
    pub group_outputs: Divisor,
    /// Where the first tap's weight lies, and the elements from a weight to that of the next group,
    /// output channel and input channel.
    pub first_weight: u32,
    pub group_pitch: u32,
    pub output_channel_pitch: u32,
    pub input_channel_pitch: u32,
}

impl Window {
    /// Where an output channel's weights start.
    #[inline(always)]
    pub fn filter(&self, channel: u32) -> u32 {
        let (group, within) = self.group_outputs.div_rem(channel);
        group * self.group_pitch + within * self.output_channel_pitch
    }

    /// The image, row and column of a tile, counted so that neighbours share the most inputs.
    #[inline(always)]
    pub fn down_columns(&self, index: u32) -> [u32; 3] {
        let (rest, down) = self.y.tiles.div_rem(index);
        let (image, across) = self.x.tiles.div_rem(rest);
        [image, down, across]
    }

    /// The same, counted so that a walk through them reads each input while it is in the cache.
    #[inline(always)]
    pub fn along_rows(&self, index: u32) -> [u32; 3] {
        let (rest, across) = self.x.tiles.div_rem(index);
        let (image, down) = self.y.tiles.div_rem(rest);
        [image, down, across]
    }

    #[inline(always)]
    fn place(&self, [x, y]: [u32; 2], first: u32) -> Place {
        let pixel =
            x.wrapping_mul(self.x.input_pitch).wrapping_add(y.wrapping_mul(self.y.input_pitch));
        Place { x, y, index: first.wrapping_add(pixel) }
    }
}

/// A place in the input. That of a tile and that of a step add up to the step's first input.
#[derive(Clone, Copy)]
struct Place {
    x: u32,
    y: u32,
    index: u32,
}

/// Some channels of a few pixels.
#[derive(Clone, Copy)]
pub struct Tile {
    pub exists: bool,
    input: Place,
    /// The first pixel's index and coordinate.
    output: u32,
    output_x: u32,
}

#[derive(Clone, Copy)]
pub struct Step {
    /// May be zero, since phases differ.
    pub taps: u32,
    input: Place,
}

impl Step {
    /// As a vector, to keep in shared memory.
    #[inline(always)]
    pub fn to_words(self) -> [u32; 4] {
        [self.taps, self.input.x, self.input.y, self.input.index]
    }

    #[inline(always)]
    pub fn from_words([taps, x, y, index]: [u32; 4]) -> Self {
        Self { taps, input: Place { x, y, index } }
    }
}

/// One phase of a window, in steps of up to `TAPS` taps and `TERMS` input channels.
pub struct Slider<const TAPS: usize, const TERMS: usize> {
    pub window: Window,
    phase: [Phase; 2],
    is_fixed: bool,
}

impl<const TAPS: usize, const TERMS: usize> Slider<TAPS, TERMS> {
    /// Unless `STRIDE` is 0, the layer is depthwise and undilated, with that stride and a filter of
    /// `TAPS`×`TAPS`. Knowing so, the compiler unrolls the steps and overlaps their loads.
    #[inline(always)]
    pub fn new<const STRIDE: u32>(window: &Window, [x, y]: [u32; 2]) -> Self {
        let mut window = *window;
        if STRIDE != 0 {
            [window.x, window.y] = [window.x, window.y].map(|axis| axis.fixed(TAPS as u32, STRIDE));
            let one = const { Divisor::new(1) };
            let stride = const { Divisor::new(if STRIDE == 0 { 1 } else { STRIDE as usize }) };
            [window.pixel_spacing, window.channel_steps] = [one; 2];
            [window.tap_spacing, window.tap_stride, window.row_steps] = [stride; 3];
            window.steps = TAPS as u32 * STRIDE;
        }
        Self { window, phase: [window.x.phase(x), window.y.phase(y)], is_fixed: STRIDE != 0 }
    }

    /// The compiler can see through `/` by a constant, but not through a [`Divisor`].
    #[inline(always)]
    fn div_rem(&self, n: u32, divisor: Divisor) -> (u32, u32) {
        if self.is_fixed { (n / divisor.get(), n % divisor.get()) } else { divisor.div_rem(n) }
    }

    /// The tile of `pixels` pixels at a [position](Window::down_columns), from an output channel on.
    #[inline(always)]
    pub fn tile(&self, [image, down, across]: [u32; 3], pixels: u32, channel: u32) -> Tile {
        let window @ &Window { x, y, images, image_lens, pixel_spacing, .. } = &self.window;
        let (span, within) = self.div_rem(across, pixel_spacing);
        let across = span * pixels * pixel_spacing.get() + within;

        let [phase_x, phase_y] = self.phase;
        let input = [
            phase_x.input.wrapping_add(across.wrapping_mul(x.stride)),
            phase_y.input.wrapping_add(down.wrapping_mul(y.stride)),
        ];
        let input_channel =
            window.group_outputs.div_rem(channel).0.wrapping_mul(window.group_inputs);
        let (output_x, output_y) =
            (phase_x.output + across * x.phases.get(), phase_y.output + down * y.phases.get());
        let output =
            [(image, image_lens[1]), (output_y, y.output_pitch), (output_x, x.output_pitch)];
        Tile {
            exists: image < images && output_y < y.outputs && channel < window.channels,
            input: window
                .place(input, image.wrapping_mul(image_lens[0]).wrapping_add(input_channel)),
            output: (0..3)
                .fold(channel, |sum, i| sum.wrapping_add(output[i].0.wrapping_mul(output[i].1))),
            output_x,
        }
    }

    /// A step, and where its weights start in a [filter](Window::filter).
    #[inline(always)]
    pub fn step(&self, index: u32) -> (Step, u32) {
        let (window @ Window { x, y, .. }, [phase_x, phase_y]) = (&self.window, self.phase);
        let (rest, channel_step) = self.div_rem(index, window.channel_steps);
        let (down, rest) = self.div_rem(rest, window.row_steps);
        let (span, within) = self.div_rem(rest, window.tap_spacing);
        let across = span * TAPS as u32 * window.tap_spacing.get() + within;
        let (tap_x, tap_y) = (phase_x.tap + across * x.tap_gap, phase_y.tap + down * y.tap_gap);
        let left = x.taps.saturating_sub(tap_x) + window.tap_stride.get() - 1;
        let taps = self.div_rem(left, window.tap_stride).0.min(TAPS as u32);
        let channel = channel_step * TERMS as u32;
        let weight = (window.first_weight + channel * window.input_channel_pitch)
            .wrapping_add(tap_x.wrapping_mul(x.weight_pitch))
            .wrapping_add(tap_y.wrapping_mul(y.weight_pitch));
        let input = [across.wrapping_mul(x.input_gap), down.wrapping_mul(y.input_gap)];
        let taps = if tap_y < y.taps { taps } else { 0 };
        (Step { taps, input: window.place(input, channel) }, weight)
    }

    /// Gives the index of each input of a tile's step, by its number, and whether it is no padding.
    #[inline(always)]
    pub fn inputs(
        &self,
        tile: &Tile,
        step: &Step,
    ) -> impl Fn(u32) -> (u32, bool) + use<TAPS, TERMS> {
        let (Window { x, y, pixel_spacing, .. }, exists) = (self.window, tile.exists);
        let [tile, step] = [tile.input, step.input];
        let (left, is_in_image) =
            (tile.x.wrapping_add(step.x), exists & (tile.y.wrapping_add(step.y) < y.inputs));
        let (first, gap) =
            (tile.index.wrapping_add(step.index), pixel_spacing.get().wrapping_mul(x.stride));
        let pitch = gap.wrapping_mul(x.input_pitch);
        move |n| {
            let is_in_row = left.wrapping_add(n.wrapping_mul(gap)) < x.inputs;
            (first.wrapping_add(n.wrapping_mul(pitch)), is_in_row & is_in_image)
        }
    }

    /// The index of a tile's pixel, and whether the row is long enough to have it.
    #[inline(always)]
    pub fn output(&self, tile: &Tile, pixel: u32) -> (u32, bool) {
        let Window { x, pixel_spacing, .. } = self.window;
        let gap = pixel_spacing.get() * x.phases.get();
        let index = tile.output.wrapping_add(pixel.wrapping_mul(gap.wrapping_mul(x.output_pitch)));
        (index, tile.output_x + pixel * gap < x.outputs)
    }

    /// The indices of those of a tile's pixels that exist.
    #[inline(always)]
    pub fn outputs<const PIXELS: usize>(&self, tile: &Tile) -> [Option<u32>; PIXELS] {
        core::array::from_fn(|pixel| self.output(tile, pixel as u32))
            .map(|(index, exists)| exists.then_some(index))
    }

    /// Where the weight of a tap and an input channel lies, given where their step's start.
    #[inline(always)]
    pub fn weight(&self, first: u32, tap: u32, term: u32) -> u32 {
        let Window { x, tap_stride, input_channel_pitch, .. } = self.window;
        first
            .wrapping_add(term * input_channel_pitch)
            .wrapping_add(tap.wrapping_mul(tap_stride.get().wrapping_mul(x.weight_pitch)))
    }
}
