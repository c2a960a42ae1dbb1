//! The Tensor Memory Accelerator: boxes of an NHWC `f32` tensor, copied into shared memory or out of it.

use std::ops::Range;
use std::panic::Location;

use crate::FaultKind::{Misaligned, OutOfBounds, Unawaited};
use crate::block::Block;
use crate::fault::{Fault, Problem};
use crate::history::Event;
use crate::mbarrier;
use crate::memory::{Access, shared_bytes, swizzled};
use crate::order::Agent;
use crate::scheduler::attempt;
use crate::tensor_core::round_off;

/// The channels in one row of a box: 128 bytes, the width of the swizzle.
pub const BOX_CHANNELS: u32 = 32;

/// A tensor and the boxes to be cut from it. Axes are listed innermost first: channel, x, y, image.
#[derive(Clone, Copy, Debug)]
pub struct TensorMapLayout {
    /// The length of each axis.
    pub sizes: [u32; 4],
    /// Elements from one pixel to the next.
    pub pitch: u32,
    /// The shape of a box.
    pub cut: Cut,
    /// Whether a box becomes a tile with the 128-byte swizzle, and not plain rows.
    pub swizzled: bool,
    /// Whether values are rounded to TF32 on their way.
    pub round_to_tf32: bool,
}

/// Which pixels become the rows of a box.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum Cut {
    /// TMA's tiled mode: a rectangle of one image.
    Rectangle {
        /// The pixels along x, at most 256.
        width: u32,
        /// The pixels along y, at most 256.
        height: u32,
    },
    /// TMA's im2col mode: the pixels under one filter tap for `pixels` filter positions in a row.
    /// Along x and y the positions run from `lower` to `size − 1 + upper`, and then on into the
    /// next image.
    Windows {
        /// The rows of a box, at most 1024.
        pixels: u32,
        /// The first position along x and y, from −128 to 127.
        lower: [i32; 2],
        /// How far the last position lies past the last pixel, from −128 to 127.
        upper: [i32; 2],
        /// The step from one position to the next, at most 8.
        stride: [u32; 2],
    },
}

/// What the emulator keeps in the 128 bytes of a tensor map. All zeros are a valid one.
#[derive(Clone, Copy)]
pub struct Map {
    pub base: *const f32,
    pub layout: TensorMapLayout,
}

impl Map {
    /// Checks that a box of `bytes` can start at `channel`, and at an address with `room` bytes after it.
    fn check_box(
        &self,
        (address, room): (u32, usize),
        channel: i32,
        bytes: usize,
    ) -> Result<(), Problem> {
        if bytes > room {
            return Err(OutOfBounds
                .because(format!("out of bounds: a box of {bytes} bytes copied into {room}")));
        }
        let alignment = if self.layout.swizzled { 1024 } else { 128 };
        if !address.is_multiple_of(alignment) || channel % 4 != 0 {
            let what =
                format!("misaligned: a box needs {alignment} bytes in shared memory, 16 in global");
            return Err(Misaligned.because(what));
        }
        Ok(())
    }

    /// Where shared memory keeps what would lie at this address in plain rows.
    fn in_tile(&self, address: u32) -> u32 {
        if self.layout.swizzled { swizzled(address) } else { address }
    }

    /// Of the row of a box that starts at `channel` of a pixel: the elements that lie inside the
    /// tensor, and the address of the first. The others are zeros.
    fn inside(&self, channel: i32, pixel: [i32; 3]) -> Option<(Range<usize>, usize)> {
        let TensorMapLayout { sizes: [channels, sizes @ ..], pitch, .. } = self.layout;
        let channel = i64::from(channel);
        let (first, end) =
            (channel.max(0), (channel + i64::from(BOX_CHANNELS)).min(channels.into()));
        if first >= end || pixel.iter().zip(sizes).any(|(&at, size)| at as u32 >= size) {
            return None;
        }
        let [x, y, image] = pixel.map(|at| at as usize);
        let pixel = (image * sizes[1] as usize + y) * sizes[0] as usize + x;
        let address = self.base as usize + 4 * (pixel * pitch as usize + first as usize);
        Some(((first - channel) as usize..(end - channel) as usize, address))
    }

    /// The pixel of each row of the box that starts at `[x, y, image]`.
    fn pixels(&self, start: [i32; 3], tap: Option<[u16; 2]>) -> Result<Vec<[i32; 3]>, String> {
        let [mut x, mut y, mut image] = start;
        match (self.layout.cut, tap) {
            (Cut::Rectangle { width, height }, None) => Ok((0..width * height)
                .map(|row| [x + (row % width) as i32, y + (row / width) as i32, image])
                .collect()),
            (Cut::Windows { pixels, lower, upper, stride }, Some(tap)) => {
                let last = [0, 1].map(|axis| self.layout.sizes[axis + 1] as i32 - 1 + upper[axis]);
                if !(lower[0]..=last[0]).contains(&x) || !(lower[1]..=last[1]).contains(&y) {
                    return Err(format!("an im2col copy starts at ({x}, {y}), outside its bounds"));
                }
                let mut next = || {
                    let pixel = [x + i32::from(tap[0]), y + i32::from(tap[1]), image];
                    x += stride[0] as i32;
                    if x > last[0] {
                        (x, y) = (lower[0], y + stride[1] as i32);
                    }
                    if y > last[1] {
                        (y, image) = (lower[1], image + 1);
                    }
                    pixel
                };
                Ok((0..pixels).map(|_| next()).collect())
            }
            _ => Err("the tensor map was made for the other kind of copy".into()),
        }
    }
}

/// `cp.async.bulk.tensor`, in im2col mode when there is a `tap`. `room` is the bytes that the
/// destination holds.
///
/// # Safety
/// The map's tensor is alive.
#[track_caller]
pub unsafe fn copy(
    to: u32,
    room: usize,
    map: &Map,
    start: [i32; 4],
    tap: Option<[u16; 2]>,
    barrier: u32,
) {
    let [channel, pixel @ ..] = start;
    let line = Location::caller();
    attempt(|block| {
        let pixels = map.pixels(pixel, tap)?;
        let bytes = pixels.len() * BOX_CHANNELS as usize * 4;
        map.check_box((to, room), channel, bytes)?;
        let barrier = mbarrier::find(block, barrier, line)?;
        let copier = Agent::CopiesAt(barrier);
        let write = Event { is_async_proxy: true, ..block.event(copier, Access::Copy, line) };
        block.access_shared(to, bytes, write)?;
        for (row, pixel) in (0..).zip(pixels) {
            let mut values = [0.0; BOX_CHANNELS as usize];
            if let Some((part, from)) = map.inside(channel, pixel) {
                let read = block.own(Access::ReadOnly, line);
                block.access_global(from..from + 4 * part.len(), read)?;
                // SAFETY: these elements were just found in a live buffer.
                let source = unsafe { std::slice::from_raw_parts(from as *const f32, part.len()) };
                values[part].copy_from_slice(source);
            }
            if map.layout.round_to_tf32 {
                values = values.map(|value| round_off(value, 13));
            }
            for (chunk, quad) in (0..).zip(values.as_chunks::<4>().0) {
                shared_bytes(block, map.in_tile(to + 128 * row + 16 * chunk), 16)?
                    .copy_from_slice(quad.map(f32::to_ne_bytes).as_flattened());
            }
        }
        mbarrier::signal(block, barrier, copier, 0, -(bytes as i64))
    });
}

/// `cp.async.bulk.tensor` from shared memory, which has `room` bytes at `from`.
///
/// # Safety
/// The map's tensor is alive, and may be written.
#[track_caller]
pub unsafe fn store(from: u32, room: usize, map: &Map, start: [i32; 4]) {
    let ([channel, pixel @ ..], line) = (start, Location::caller());
    attempt(|block| {
        if start.iter().any(|&at| at < 0) {
            return Err(OutOfBounds.because("out of bounds: a TMA store starts before its tensor"));
        }
        let pixels = map.pixels(pixel, None)?;
        let bytes = pixels.len() * BOX_CHANNELS as usize * 4;
        map.check_box((from, room), channel, bytes)?;
        let copier = Agent::CopiesOf(block.thread);
        let read = Event { is_async_proxy: true, ..block.event(copier, Access::CopyOut, line) };
        block.last_stores.insert(block.thread, read);
        for (row, pixel) in (0..).zip(pixels) {
            let Some((part, to)) = map.inside(channel, pixel) else { continue };
            let len = 4 * part.len();
            block.access_global(to..to + len, block.own(Access::Write, line))?;
            for done in (0..len).step_by(16) {
                let (address, len) =
                    (map.in_tile(from + 128 * row + done as u32), 16.min(len - done));
                block.access_shared(address, len, read)?;
                // SAFETY: these bytes were just found in a live buffer.
                let target = unsafe { std::slice::from_raw_parts_mut((to + done) as *mut u8, len) };
                target.copy_from_slice(shared_bytes(block, address, len)?);
            }
        }
        Ok(())
    });
}

/// At the end of a block, whose shared memory then goes to another.
pub(crate) fn require_stores_awaited(block: &mut Block) -> Result<(), Fault> {
    let stores = std::mem::take(&mut block.last_stores);
    let unawaited = stores.into_iter().find(|(thread, store)| !block.order.sees(*thread, store));
    unawaited.map_or(Ok(()), |(thread, store)| {
        block.thread = thread;
        let problem = Unawaited.because("the block ends before its TMA store was awaited");
        Err(block.fault(problem, Some(store.location)))
    })
}
