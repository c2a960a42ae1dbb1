//! Random flips and shifts of a batch's images, drawn as dropout masks are.

use super::dropout::split_mix;
use crate::divisor::Divisor;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Augment {
    pub seed: u64,
    pub channels: Divisor,
    pub width: Divisor,
    pub height: u32,
    /// The furthest shift, down and across, in either direction.
    pub reach: [u32; 2],
    pub flips: bool,
}

impl Augment {
    pub fn new(
        [channels, height, width]: [usize; 3],
        reach: [u32; 2],
        flips: bool,
        seed: u64,
    ) -> Self {
        let (channels, width) = (Divisor::new(channels), Divisor::new(width));
        Self { seed, channels, width, height: height as u32, reach, flips }
    }

    /// Whether it can move anything.
    #[inline(always)]
    pub fn is_active(&self) -> bool {
        self.flips || self.reach[0] != 0 || self.reach[1] != 0
    }

    /// Where element `within` of the batch's image number `row` comes from, in the same image;
    /// `None` if from beyond its edge.
    #[inline(always)]
    pub fn source(&self, step: u32, row: u32, within: u32) -> Option<u32> {
        // Dropout's streams are those of the layers, from 1 on.
        let bits = split_mix(split_mix(self.seed, step.into()), row.into());
        let shifted = |position: u32, reach: u32, bits: u64| {
            let draw = ((bits & 0x7fff_ffff) * u64::from(2 * reach + 1)) >> 31;
            (position + draw as u32).wrapping_sub(reach)
        };
        let (pixel, channel) = self.channels.div_rem(within);
        let ((y, x), width) = (self.width.div_rem(pixel), self.width.get());
        let x = if self.flips && bits >> 63 == 1 { width - 1 - x } else { x };
        let (y, x) = (shifted(y, self.reach[0], bits), shifted(x, self.reach[1], bits >> 31));
        (y < self.height && x < width).then(|| (y * width + x) * self.channels.get() + channel)
    }
}
