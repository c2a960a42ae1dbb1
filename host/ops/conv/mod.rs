//! Convolutions and dense layers. Each group is one GEMM, unless groups are narrow.

pub(super) mod depthwise;
pub(super) mod direct;
pub(super) mod im2col;

mod pad_channels;
mod reverse;
mod short_filter;
mod single_channel;
mod widen;

use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::{Slice, SliceMut};

use super::epilogue::{parameter, store, store_transposed};
use super::gemm::{MainLoop, Operand, multiply};
use super::{Epilogue, Gpu};
use crate::geometry::Conv;
use crate::{Precision, Real, Result};
use reverse::Reversed;
use widen::Widened;

/// Whether a launch for each group would be mostly padding and overhead.
fn has_narrow_groups(conv: &Conv) -> bool {
    conv.groups > 1 && conv.inputs / conv.groups < conv.groups.clamp(8, 32)
}

/// The operands and results of one group.
struct Group<'a> {
    conv: &'a Conv,
    index: usize,
}

impl<'a> Group<'a> {
    fn each(conv: &'a Conv) -> impl Iterator<Item = Self> {
        (0..conv.groups).map(move |index| Self { conv, index })
    }

    /// Where the group starts among `count` channels or weights.
    fn first_of(&self, count: usize) -> usize {
        self.index * (count / self.conv.groups)
    }

    fn operand<'s, T: Real>(
        &self,
        data: Slice<'s, T>,
        count: usize,
        view: Im2col,
    ) -> Operand<'s, T> {
        Operand::new(data.part(self.first_of(count)..data.len()), view)
    }

    fn x<'s, T: Real>(&self, x: Slice<'s, T>) -> Operand<'s, T> {
        self.operand(x, self.conv.inputs, im2col::input(self.conv))
    }

    fn w<'s, T: Real>(&self, w: Slice<'s, T>) -> Operand<'s, T> {
        self.operand(w, w.len(), im2col::weights(self.conv))
    }

    fn dy<'s, T: Real>(&self, dy: Slice<'s, T>) -> Operand<'s, T> {
        self.operand(dy, self.conv.outputs, im2col::output(self.conv))
    }
}

pub fn forward<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    mut y: SliceMut<T>,
) -> Result<()> {
    if has_narrow_groups(conv) {
        let epilogue = parameter(epilogue, y, 0);
        return depthwise::forward(gpu, conv, x, w, epilogue)
            .unwrap_or_else(|| direct::forward(gpu, conv, x, w, epilogue));
    }
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.weight_len() / conv.outputs);
    if let Some(outcome) =
        short_filter::forward(gpu, main_loop, conv, [x, w], parameter(epilogue, y.reborrow(), 0))
    {
        return outcome;
    }
    if pad_channels::is_worthwhile(gpu, main_loop, conv, x.len(), conv.inputs) {
        let padded = Conv { inputs: conv.inputs.next_multiple_of(4), ..*conv };
        let [for_x, for_w] = &gpu.padded_channels;
        return pad_channels::with_padded(gpu, for_x, (x, conv.inputs), |x| {
            pad_channels::with_padded(gpu, for_w, (w, conv.inputs), |w| {
                forward_as_gemms(gpu, main_loop, &padded, [x, w], epilogue, y)
            })
        });
    }
    forward_as_gemms(gpu, main_loop, conv, [x, w], epilogue, y)
}

fn forward_as_gemms<T: Real>(
    gpu: &Gpu,
    main_loop: MainLoop,
    conv: &Conv,
    [x, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    mut y: SliceMut<T>,
) -> Result<()> {
    if let Some(widened) = Widened::new(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.forward(gpu, main_loop, [x, w], epilogue, y);
    }
    Group::each(conv).try_for_each(|group| {
        let epilogue = parameter(epilogue, y.reborrow(), group.first_of(conv.outputs));
        multiply(gpu, main_loop, group.x(x), group.w(w), store(epilogue, im2col::output(conv)))
    })
}

pub fn input_gradient<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [dy, w]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    mut dx: SliceMut<T>,
) -> Result<()> {
    let is_wide = !has_narrow_groups(conv);
    let taps = conv.height.most_readers() * conv.width.most_readers();
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, taps * (conv.outputs / conv.groups));
    if is_wide && conv.is_pointwise() {
        return Group::each(conv).try_for_each(|group| {
            let epilogue = parameter(epilogue, dx.reborrow(), group.first_of(conv.inputs));
            let result = store(epilogue, im2col::input(conv));
            multiply(gpu, main_loop, group.dy(dy), group.w(w).transposed(), result)
        });
    }
    if let Some(outcome) =
        single_channel::input_gradient(gpu, conv, [dy, w], parameter(epilogue, dx.reborrow(), 0))
    {
        return outcome;
    }
    let padded = Conv { outputs: conv.outputs.next_multiple_of(4), ..*conv };
    if pad_channels::is_worthwhile(gpu, main_loop, conv, dy.len(), conv.outputs)
        && let Some(reversed) = Reversed::new::<T>(&padded, main_loop)
    {
        return pad_channels::with_padded(gpu, &gpu.padded_channels[0], (dy, conv.outputs), |dy| {
            reversed.multiply(gpu, main_loop, [dy, w], parameter(epilogue, dx, 0))
        });
    }
    let Some(reversed) = is_wide.then(|| Reversed::new::<T>(conv, main_loop)).flatten() else {
        let epilogue = parameter(epilogue, dx, 0);
        return depthwise::input_gradient(gpu, conv, dy, w, epilogue)
            .unwrap_or_else(|| direct::input_gradient(gpu, conv, dy, w, epilogue));
    };
    Group::each(conv).try_for_each(|group| {
        let epilogue = parameter(epilogue, dx.reborrow(), group.first_of(conv.inputs));
        let dy = dy.part(group.first_of(conv.outputs)..dy.len());
        let w = w.part(group.first_of(w.len())..w.len());
        reversed.multiply(gpu, main_loop, [dy, w], epilogue)
    })
}

pub fn weight_gradient<T: Real>(
    gpu: &Gpu,
    precision: Precision,
    conv: &Conv,
    [x, dy]: [Slice<T>; 2],
    epilogue: Epilogue<T>,
    mut dw: SliceMut<T>,
) -> Result<()> {
    if has_narrow_groups(conv) {
        return direct::weight_gradient(gpu, conv, x, dy, parameter(epilogue, dw, 0));
    }
    let main_loop = MainLoop::choose(gpu, T::DTYPE, precision, conv.output_pixels());
    if let Some(widened) = Widened::new(gpu, main_loop, conv).filter(|_| x.is_aligned()) {
        return widened.weight_gradient(gpu, main_loop, [x, dy], epilogue, dw);
    }
    let weights = im2col::weights(conv);
    Group::each(conv).try_for_each(|group| {
        let epilogue = parameter(epilogue, dw.reborrow(), group.first_of(conv.weight_len()));
        let (x, dy) = (group.x(x).transposed(), group.dy(dy).transposed());
        // A tile is always 128 rows tall but may be narrow, so few output channels go across. And
        // only A has a quick way with an unaligned im2col view.
        let is_unaligned = !conv.is_pointwise() && !im2col::input(conv).is_vec4_aligned();
        if is_unaligned || (weights.rows <= 64 && weights.rows < weights.columns) {
            multiply(gpu, main_loop, x, dy, store_transposed(epilogue, weights))
        } else {
            multiply(gpu, main_loop, dy, x, store(epilogue, weights))
        }
    })
}
