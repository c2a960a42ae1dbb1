//! Gathers the batch that the clock points to from a data set in device memory.

use core::array::from_fn;

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use super::augment::Augment;
use crate::divisor::Divisor;
use crate::storage::{LoadStore, Wide};

/// A thread waits for the clock and then for its sample's index; several values share that wait.
pub const VALUES_PER_THREAD: usize = 4;

/// Where a batch comes from and goes to. The launch has `threads_per_sample` threads for each of
/// `labels`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Gather<T> {
    pub clock: Input<u32>,
    /// The indices of the samples, in `batches` batches of `batch`.
    pub order: Input<u32>,
    pub all_labels: Input<u32>,
    pub x: Output<T>,
    pub labels: Output<u32>,
    pub batch: u32,
    pub batches: u32,
    pub sample_len: u32,
    /// ⌈`sample_len` / [`VALUES_PER_THREAD`]⌉.
    pub threads_per_sample: Divisor,
    pub augment: Augment,
}

impl<T: Element> Gather<T> {
    /// `value` gets an index into the data set, whether to take zero instead, as beyond a shifted
    /// image's edge, and the index within the sample.
    #[inline(always)]
    fn run(self, value: impl Fn(u32, bool, u32) -> Wide<T>) {
        let (row, first) = self.threads_per_sample.div_rem(thread::index_1d());
        if row >= self.labels.len() as u32 {
            return;
        }
        // These indices come from device memory, where the host cannot check them.
        let step = self.clock.get(0_u32);
        let place = step % self.batches.max(1) * self.batch + row;
        let sample = self.order.get(place.min(self.order.len() as u32 - 1));
        let sample = sample.min(self.all_labels.len() as u32 - 1);

        // Neighbouring threads take neighbouring values, so that their accesses coalesce.
        let within: [u32; VALUES_PER_THREAD] =
            from_fn(|i| first + i as u32 * self.threads_per_sample.get());
        let values = within.map(|at| at.min(self.sample_len - 1));
        // One branch for all: with one each, a load would wait for the one before it.
        let values = if self.augment.is_active() {
            values.map(|at| {
                let source = self.augment.source(step, row, at);
                value(sample * self.sample_len + source.unwrap_or(0), source.is_none(), at)
            })
        } else {
            values.map(|at| value(sample * self.sample_len + at, false, at))
        };
        for i in (0..VALUES_PER_THREAD).filter(|&i| within[i] < self.sample_len) {
            // SAFETY: each value of the batch belongs to one thread.
            unsafe { self.x.store_vector(row * self.sample_len + within[i], [values[i]]) };
        }
        if first == 0 {
            // SAFETY: one thread of each row gets here.
            unsafe { self.labels.write(row, self.all_labels.get(sample)) };
        }
    }
}

#[kernel]
pub fn gather_values<T: Element>(gather: Gather<T>, values: Input<Wide<T>>) {
    gather.run(|index, is_blank, _| if is_blank { Wide::<T>::ZERO } else { values.get(index) });
}

/// `(pixel / 255 − mean) / std`. `normalisation` has a mean and a std for each of `channels`.
#[kernel]
pub fn gather_pixels<T: Element>(
    gather: Gather<T>,
    pixels: Input<u8>,
    normalisation: Input<Wide<T>>,
    channels: Divisor,
) {
    gather.run(|index, is_blank, within| {
        let [mean, std] = normalisation.get_vector(2 * channels.div_rem(within).1);
        let pixel = pixels.get(index) * u8::from(!is_blank);
        (Wide::<T>::from_u32(pixel.into()) / Wide::<T>::from_u32(255) - mean) / std
    });
}
