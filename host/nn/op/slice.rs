//! Some neighbouring channels of each pixel.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::error::require;
use crate::nn::layer_list::whole;
use crate::operands::ChannelCopy;
use crate::{Real, Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChannelSlice {
    pub start: usize,
    /// One past the last.
    pub end: usize,
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let ["slice", start, end] = fields else { return Ok(None) };
    Ok(Some(Layer::Slice(ChannelSlice { start: whole(start)?, end: whole(end)? })))
}

impl Op for ChannelSlice {
    fn name(&self) -> &'static str {
        "slice"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ":{}:{}", self.start, self.end)
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Ordered,
            fusion: Fusion::Closed,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::AsGradient,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let (Self { start, end }, channels) = (*self, inputs[0].channels);
        require!(
            start < end && end <= channels,
            "{start}..{end} is no range of its {channels} channels"
        );
        Ok(Shape { channels: end - start, ..inputs[0] })
    }
}

impl<T: Real> Compute<T> for ChannelSlice {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        let copy =
            ChannelCopy::filling(self.end - self.start, on.shapes[0].channels, self.start as isize);
        on.device.copy_channels(&copy, on.inputs[0], epilogue, y)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        let copy = ChannelCopy::filling(
            on.shapes[0].channels,
            self.end - self.start,
            -(self.start as isize),
        );
        on.device.copy_channels(&copy, dy, epilogue, dx)
    }
}
