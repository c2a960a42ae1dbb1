//! Descriptions of tensors for TMA.

use std::mem::MaybeUninit;

use warpsmith_device::Output;
use warpsmith_device::hopper::TensorMap;
use warpsmith_emulator::tma;

use crate::{Cut, Error, Result, Slice, Stream, TensorMapLayout};

impl Slice<'_, f32> {
    /// Whether TMA can cut these boxes from this slice.
    pub fn suits_tensor_map(self, layout: &TensorMapLayout) -> bool {
        suits(self.address(), self.len(), layout)
    }

    /// The slice as TMA sees it. As with [`Slice::input`], the result borrows nothing.
    pub fn tensor_map(self, layout: &TensorMapLayout) -> Result<TensorMap> {
        self.stream().map_of(self.address(), self.len(), layout)
    }
}

fn suits(address: usize, len: usize, layout: &TensorMapLayout) -> bool {
    let [channels, width, height, images] = layout.sizes.map(u128::from);
    let pitch = u128::from(layout.pitch);
    let cut_fits = match layout.cut {
        Cut::Rectangle { width, height } => {
            [width, height].iter().all(|side| (1..=256).contains(side))
        }
        Cut::Windows { pixels, lower, upper, stride } => {
            let has_positions = |axis: usize| {
                i64::from(lower[axis]) < i64::from(layout.sizes[axis + 1]) + i64::from(upper[axis])
            };
            (1..=1024).contains(&pixels)
                && (0..2).all(has_positions)
                && lower.iter().chain(&upper).all(|&corner| i8::try_from(corner).is_ok())
                && stride.iter().all(|stride| (1..=8).contains(stride))
        }
    };
    cut_fits
        && address.is_multiple_of(16)
        && pitch.is_multiple_of(4)
        && !layout.sizes.contains(&0)
        && channels <= pitch
        && (width * height * images - 1) * pitch + channels <= len as u128
}

impl Stream {
    /// A kernel's output as TMA sees it.
    ///
    /// # Safety
    /// It belongs to a live buffer of this stream.
    #[doc(hidden)]
    pub unsafe fn output_map(
        &self,
        output: Output<f32>,
        layout: &TensorMapLayout,
    ) -> Result<TensorMap> {
        self.map_of(output.address(0_u32), output.len(), layout)
    }

    fn map_of(&self, address: usize, len: usize, layout: &TensorMapLayout) -> Result<TensorMap> {
        if !suits(address, len, layout) {
            return Err(Error::Invalid(format!("TMA cannot take {layout:?}")));
        }
        let words = match &self.context().gpu {
            Some(gpu) => MaybeUninit::new(gpu.encode_tensor_map(address, layout)?),
            None => {
                let map = tma::Map { base: address as *const f32, layout: *layout };
                let mut words = MaybeUninit::<[u64; 16]>::uninit();
                const { assert!(size_of::<tma::Map>() <= 128) };
                // SAFETY: it fits, and needs no more alignment than a `u64`.
                unsafe { words.as_mut_ptr().cast::<tma::Map>().write(map) };
                words
            }
        };
        // SAFETY: the words were made for the stream's own device.
        Ok(unsafe { TensorMap::from_words(words) })
    }
}
