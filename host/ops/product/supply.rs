//! How an operand reaches the stages of a Hopper pipeline.

use warpsmith_device::hopper::TensorMap;
use warpsmith_kernels::divisor::Divisor;
use warpsmith_kernels::product::hopper::{self as kernels, DEPTH, Method};
use warpsmith_kernels::product::pad_rows;
use warpsmith_kernels::window::{Slide, Window};
use warpsmith_runtime::{Cut, Grid, Layout};

use super::Operand;
use crate::Result;
use crate::ops::Gpu;
use crate::ops::scratch::Scratch;

/// What a small launch costs. An unaligned gather takes a cycle for each element.
const LAUNCH_CYCLES: usize = 4000;

/// The most elements that padding may add to an operand, which bounds the scratch memory.
const MAX_PADDING: usize = 1 << 20;

/// The copy engine takes tap offsets up to this.
const MAX_TAP_OFFSET: u32 = 255;

#[derive(Clone, Copy)]
pub struct Supply<'a> {
    pub operand: Operand<'a, f32>,
    method: Method,
    /// Whether an aligned copy is made first.
    pads: bool,
}

impl<'a> Supply<'a> {
    /// The copy engine takes what it can. Of the rest, an ordinary matrix is padded if gathering its
    /// elements one by one, `reads` times over, would take longer than another launch.
    pub fn new(gpu: &Gpu, operand: Operand<'a, f32>, reads: usize) -> Self {
        let Window { rows, columns, x, y, channels, is_plain, .. } = operand.window;
        let (rows, columns) = (rows as usize, columns as usize);
        let reachable = |slide: Slide| (slide.taps.get() - 1) * slide.dilation <= MAX_TAP_OFFSET;
        let gathered =
            reads.saturating_mul(rows.next_multiple_of(32) * columns.next_multiple_of(32));
        let padding_pays = gathered / gpu.multiprocessors() > LAUNCH_CYCLES
            && rows * (columns.next_multiple_of(4) - columns) <= MAX_PADDING;
        let (method, pads) = match operand.data.suits_tensor_map(&layout(&operand.window, 32)) {
            true if is_plain => (Method::Rectangle, false),
            // A box must not straddle two taps.
            true if channels.get().is_multiple_of(DEPTH) && reachable(x) && reachable(y) => {
                (Method::Windows, false)
            }
            _ if is_plain && padding_pays => (Method::Rectangle, true),
            _ => (Method::Gather, false),
        };
        Self { operand, method, pads }
    }

    /// Whether its elements must be gathered one by one.
    pub fn is_unaligned(&self) -> bool {
        self.method == Method::Gather && !self.operand.matrix().in_quads
    }

    /// The loader's cycles for one step of `rows` rows.
    pub fn load_cycles(&self, rows: usize) -> usize {
        match self.method {
            Method::Rectangle | Method::Windows => rows,
            Method::Gather if self.is_unaligned() => 32 * rows,
            Method::Gather => 5 * rows,
        }
    }

    /// Gives `work` the operand as a kernel with tiles of `tile_rows` rows takes it.
    pub fn lend(
        self,
        gpu: &Gpu,
        scratch: &Scratch,
        (tile_rows, round_to_tf32): (u32, bool),
        work: impl FnOnce(TensorMap, kernels::Operand) -> Result<()>,
    ) -> Result<()> {
        let Self { operand, method, pads } = self;
        let describe = |operand: Operand<f32>| {
            let described = kernels::Operand { matrix: operand.matrix(), method };
            if method == Method::Gather {
                return work(TensorMap::UNUSED, described);
            }
            let layout = layout(&operand.window, described.box_rows(tile_rows));
            work(operand.data.tensor_map(&Layout { round_to_tf32, ..layout })?, described)
        };
        if pads { with_padded_rows(gpu, scratch, operand, describe) } else { describe(operand) }
    }
}

/// Gives `work` a copy of an ordinary matrix whose rows are whole quads, filled up with zeros.
pub fn with_padded_rows(
    gpu: &Gpu,
    scratch: &Scratch,
    operand: Operand<f32>,
    work: impl FnOnce(Operand<f32>) -> Result<()>,
) -> Result<()> {
    let (rows, columns) = (operand.window.rows as usize, operand.window.columns as usize);
    let pitch = columns.next_multiple_of(4);
    scratch.lend(&gpu.stream, rows * pitch, |mut padded| {
        let arguments = (operand.matrix(), Divisor::new(pitch / 4), padded.reborrow());
        // SAFETY: the window lies within its array, and `padded` has as many rows.
        unsafe {
            gpu.stream.launch(pad_rows::KERNEL, Grid::covering(rows * pitch / 4), arguments)
        }?;
        let window = Window::plain(rows, columns, pitch);
        work(Operand { data: padded.as_slice(), window, ..operand })
    })
}

fn layout(window: &Window, box_rows: u32) -> Layout {
    let Window { rows, x, y, channels, pitch, .. } = *window;
    let (sizes, cut) = if window.is_plain {
        ([channels.get(), rows, 1, 1], Cut::Rectangle { width: box_rows, height: 1 })
    } else {
        let last = |slide: Slide| slide.start(slide.positions.get() - 1) - (slide.size as i32 - 1);
        let cut = Cut::Windows {
            pixels: box_rows,
            lower: [x.origin, y.origin],
            upper: [x, y].map(last),
            stride: [x.stride, y.stride],
        };
        ([channels.get(), x.size, y.size, rows / x.positions.get() / y.positions.get()], cut)
    };
    Layout { sizes, pitch, cut, swizzled: true, round_to_tf32: false }
}
