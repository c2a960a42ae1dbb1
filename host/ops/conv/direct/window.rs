//! Cuts a convolution into the tiles and steps of one variant of the direct kernels.

use warpsmith_kernels::conv::direct::Variant;
use warpsmith_kernels::conv::direct::window::{self, Window};
use warpsmith_kernels::divisor::Divisor;

use crate::geometry::{Axis, Conv};

/// A convolution, or its input gradient seen as one: from `dy` to `dx`, with the filter turned
/// around.
#[derive(Clone, Copy)]
pub struct Layer<'a> {
    pub conv: &'a Conv,
    pub is_input_gradient: bool,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Layer<'_> {
    /// `[read, written]`, from the forward pass's pair.
    fn ordered(&self, [input, output]: [usize; 2]) -> [usize; 2] {
        if self.is_input_gradient { [output, input] } else { [input, output] }
    }

    /// The channels of a group that are read, and those that are written.
    pub fn group_channels(&self) -> [usize; 2] {
        let Conv { inputs, outputs, groups, .. } = *self.conv;
        self.ordered([inputs / groups, outputs / groups])
    }

    /// The products in a sum, counting those of the gaps that a stride leaves.
    pub fn terms(&self) -> usize {
        self.conv.weight_len() / self.conv.groups / self.group_channels()[1]
    }

    /// Whether the variant can run it, given arrays that allow 16-byte accesses or not.
    pub fn suits<K>(&self, variant: &Variant<K>, is_aligned: bool) -> bool {
        let Conv { groups, height, width, .. } = *self.conv;
        let has_channels = match (variant.channels, variant.terms) {
            (1, _) => true,
            (run, 1) => is_aligned && self.group_channels() == [1, 1] && groups.is_multiple_of(run),
            // Tensor cores take two such groups in a step.
            (_, 16) if self.group_channels() == [8, 8] => is_aligned,
            (_, run) => is_aligned && self.group_channels().iter().all(|n| n.is_multiple_of(run)),
        };
        let has_filter = |stride: usize| {
            let fits =
                |axis: Axis| (axis.taps, axis.stride, axis.dilation) == (variant.taps, stride, 1);
            fits(height) && fits(width) && (stride == 1 || !self.is_input_gradient)
        };
        has_channels && variant.stride.is_none_or(has_filter)
    }

    /// An axis with a tile for each output of a phase. Its pitches are the forward pass's: of the
    /// input, the output and the weights.
    fn axis(&self, axis: Axis, [input, output, weight]: [usize; 3]) -> window::Axis {
        let [inputs, outputs] = self.ordered([axis.size, axis.outputs()]);
        let [input_pitch, output_pitch] = self.ordered([input, output]);
        let [stride, input_dilation] = self.ordered([axis.stride, 1]);
        let (origin, weight_pitch) = match self.is_input_gradient {
            true => (axis.before as isize - (axis.span() - 1) as isize, -(weight as isize)),
            false => (-(axis.before as isize), weight as isize),
        };
        let (common, phases) = (gcd(input_dilation, axis.dilation), input_dilation.min(outputs));
        let divisor = input_dilation as isize;
        window::Axis {
            inputs: inputs as u32,
            outputs: outputs as u32,
            taps: axis.taps as u32,
            stride: stride as u32,
            dilation: axis.dilation as u32,
            input_dilation: Divisor::new(input_dilation),
            origin: [origin.div_euclid(divisor), origin.rem_euclid(divisor)]
                .map(|part| part as u32),
            phases: Divisor::new(phases),
            tap_gap: (input_dilation / common).min(axis.taps) as u32,
            input_gap: (axis.dilation / common) as u32,
            tiles: Divisor::new(outputs.div_ceil(phases)),
            input_pitch: input_pitch as u32,
            output_pitch: output_pitch as u32,
            weight_pitch: weight_pitch as u32,
        }
    }

    /// Each way to cut it: with tiles along either axis, and with steps that slide or take one tap.
    pub fn windows<K>(self, variant: Variant<K>) -> impl Iterator<Item = Window> {
        let ways = [(false, true), (true, true), (false, false), (true, false)];
        let count = if variant.stride.is_some() { 1 } else { ways.len() };
        ways.into_iter()
            .take(count)
            .filter_map(move |(is_vertical, slides)| self.window(&variant, is_vertical, slides))
    }

    fn window<K>(&self, variant: &Variant<K>, is_vertical: bool, slides: bool) -> Option<Window> {
        let conv @ &Conv { batch, inputs, outputs, groups, height, width } = self.conv;
        let (tap_len, filter_len) = (inputs / groups, conv.weight_len() / outputs);
        let lines = [width.size * inputs, width.outputs() * outputs, width.taps * tap_len];
        let (across, down) =
            (self.axis(width, [inputs, outputs, tap_len]), self.axis(height, lines));
        let (x, y) = if is_vertical { (down, across) } else { (across, down) };

        let taps_of = |axis: window::Axis| axis.taps.div_ceil(axis.tap_gap) as usize;
        let (pixels, taps) = (x.tiles.get() as usize, taps_of(x));
        // To slide, the next pixel and the next tap must move the input equally far.
        let common = gcd(x.stride as usize, x.input_gap as usize);
        let (pixel_spacing, tap_spacing) = match slides {
            true => (x.input_gap as usize / common, x.stride as usize / common),
            false => (1, taps),
        };
        (variant.stride.is_some() || pixel_spacing <= pixels && tap_spacing <= taps)
            .then_some(())?;
        let cover = |count: usize, spacing: usize, most: usize| {
            let span = spacing * most;
            count / span * spacing + (count % span).min(spacing)
        };
        let row_steps = cover(taps, tap_spacing, variant.taps);

        let [group_inputs, group_outputs] = self.group_channels();
        let [input_channel_pitch, output_channel_pitch] = self.ordered([1, filter_len]);
        let (group_pitch, channel_steps) =
            (conv.weight_len() / groups, group_inputs.div_ceil(variant.terms));
        Some(Window {
            x: window::Axis {
                tiles: Divisor::new(cover(pixels, pixel_spacing, variant.pixels)),
                ..x
            },
            y,
            images: batch as u32,
            image_lens: self
                .ordered([conv.input_len(), conv.output_len()])
                .map(|len| (len / batch) as u32),
            pixel_spacing: Divisor::new(pixel_spacing),
            tap_spacing: Divisor::new(tap_spacing),
            tap_stride: Divisor::new(tap_spacing * x.tap_gap as usize),
            channel_steps: Divisor::new(channel_steps),
            row_steps: Divisor::new(row_steps),
            steps: (taps_of(y) * row_steps * channel_steps) as u32,
            channels: (groups * group_outputs) as u32,
            group_inputs: group_inputs as u32,
            group_outputs: Divisor::new(group_outputs),
            first_weight: if self.is_input_gradient { (filter_len - tap_len) as u32 } else { 0 },
            group_pitch: group_pitch as u32,
            // A thread's next channel may be the next group's.
            output_channel_pitch: if group_outputs == 1 {
                group_pitch
            } else {
                output_channel_pitch
            } as u32,
            input_channel_pitch: input_channel_pitch as u32,
        })
    }
}
