//! Layer norm over the channels of each pixel. A warp takes a pixel, and reads it several times
//! over from the cache.

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::epilogue::Epilogue;
use crate::storage::{Load, LoadStore, Wide};
use crate::sums::KahanSum;

/// The rows of a matrix, each with as many channels as `weight`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows<T> {
    pub x: Input<T>,
    pub weight: Input<T>,
    pub rows: u32,
    pub epsilon: f64,
}

/// A lane's view of its warp's row.
struct Row<T: Element> {
    x: Input<T>,
    start: u32,
    channels: u32,
    mean: Wide<T>,
    inverse_std: Wide<T>,
}

impl<T: Element> Row<T> {
    #[inline(always)]
    fn of(rows: &Rows<T>) -> Option<Self> {
        let row =
            thread::block_idx_x() * (thread::block_dim_x() / 32) + thread::thread_idx_x() / 32;
        if row >= rows.rows {
            return None;
        }
        let (x, channels) = (rows.x, rows.weight.len() as u32);
        let (start, one) = (row * channels, Wide::<T>::ONE);
        // Summing the differences from one value keeps the mean of equal ones exact.
        let mut row = Self { x, start, channels, mean: x.load(start), inverse_std: one };
        row.mean += row.mean_of(|channel| row.normalized(channel));
        let variance = row.mean_of(|channel| row.normalized(channel) * row.normalized(channel));
        row.inverse_std = one / GpuFloat::sqrt(variance + Wide::<T>::from_f64(rows.epsilon));
        Some(row)
    }

    #[inline(always)]
    fn own_channels(&self) -> impl Iterator<Item = u32> + use<T> {
        (warp::lane_id()..self.channels).step_by(32)
    }

    #[inline(always)]
    fn mean_of(&self, term: impl Fn(u32) -> Wide<T>) -> Wide<T> {
        let sum = self.own_channels().map(term).fold(KahanSum::ZERO, KahanSum::plus);
        warp::warp_reduce(sum.total, |a, b| a + b) / Wide::<T>::from_u32(self.channels)
    }

    #[inline(always)]
    fn normalized(&self, channel: u32) -> Wide<T> {
        (self.x.load(self.start + channel) - self.mean) * self.inverse_std
    }
}

/// `epilogue(normalized · weight)`. It saves `normalized` too, for the weight's gradient.
#[kernel]
pub fn layer_norm<T: Element>(rows: Rows<T>, normalized: Output<T>, epilogue: Epilogue<T>) {
    let Some(row) = Row::of(&rows) else { return };
    for channel in row.own_channels() {
        let (index, value) = (row.start + channel, row.normalized(channel));
        // SAFETY: each lane has its own channels of its warp's row.
        unsafe {
            normalized.store_vector(index, [value]);
            epilogue.store([Some(index)], channel, [[value * rows.weight.load(channel)]]);
        }
    }
}

/// `epilogue(∂loss/∂x)`. If it `holds_std`, that counts as a constant, which makes the layer linear.
#[kernel]
pub fn layer_norm_gradient<T: Element>(
    rows: Rows<T>,
    dy: Input<T>,
    holds_std: bool,
    epilogue: Epilogue<T>,
) {
    let Some(row) = Row::of(&rows) else { return };
    let scaled = |channel| dy.load(row.start + channel) * rows.weight.load(channel);
    let shift = row.mean_of(scaled);
    let slope = if holds_std {
        Wide::<T>::ZERO
    } else {
        row.mean_of(|channel| scaled(channel) * row.normalized(channel))
    };
    for channel in row.own_channels() {
        let value = (scaled(channel) - shift - slope * row.normalized(channel)) * row.inverse_std;
        // SAFETY: each lane has its own channels of its warp's row.
        unsafe { epilogue.store([Some(row.start + channel)], channel, [[value]]) };
    }
}
