//! Concatenation: each pixel gets the channels of one input after another's.

use super::{
    Backward, Compute, Forward, Fusion, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::error::require;
use crate::nn::model::MAX_LAYERS;
use crate::operands::ChannelCopy;
use crate::{Real, Result, Shape};

pub struct Concat;

impl Op for Concat {
    fn name(&self) -> &'static str {
        "concat"
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=MAX_LAYERS,
            layout: Layout::Ordered,
            fusion: Fusion::Closed,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::AsGradient,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let first = inputs[0];
        for &other in inputs {
            require!(
                (other.height, other.width) == (first.height, first.width),
                "it cannot concatenate the shapes {first} and {other}"
            );
        }
        Ok(Shape { channels: channels_of(inputs), ..first })
    }
}

fn channels_of(inputs: &[Shape]) -> usize {
    inputs.iter().map(|shape| shape.channels).sum()
}

impl<T: Real> Compute<T> for Concat {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, mut y, .. }: Forward<T>) -> Result<()> {
        let (target_channels, mut first) = (channels_of(on.shapes), 0);
        for (&x, &Shape { channels, .. }) in on.inputs.iter().zip(on.shapes) {
            let target = first..first + channels;
            let copy =
                ChannelCopy { source_channels: channels, source_first: 0, target_channels, target };
            on.device.copy_channels(&copy, x, epilogue, y.reborrow())?;
            first += channels;
        }
        Ok(())
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { input, dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        let first = channels_of(&on.shapes[..input]) as isize;
        let copy = ChannelCopy::filling(on.shapes[input].channels, channels_of(on.shapes), first);
        on.device.copy_channels(&copy, dy, epilogue, dx)
    }
}
