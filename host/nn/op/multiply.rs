//! A signal times a gate, which has its shape or, as in squeeze-and-excitation, one value for each
//! channel. The signal takes all relevance.

use super::{
    Backward, Compute, Forward, Fusion, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::error::require;
use crate::{Real, Result, Shape};

pub struct Multiply;

impl Op for Multiply {
    fn name(&self) -> &'static str {
        "multiply"
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 2..=2,
            layout: Layout::Kept,
            fusion: Fusion::Open,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::Unchanged,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let (signal, gate) = (inputs[0], inputs[1]);
        require!(
            gate == signal || gate == Shape::flat(signal.channels),
            "a signal of shape {signal} cannot take a gate of shape {gate}"
        );
        Ok(signal)
    }
}

impl<T: Real> Compute<T> for Multiply {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        on.device.scale_channels([on.inputs[0], on.inputs[1]], on.shapes[0].channels, epilogue, y)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { input, dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        let (other, channels) = (on.inputs[1 - input], on.shapes[0].channels);
        if dx.len() < dy.len() {
            return on.device.channel_sums([dy, other], channels, epilogue, dx, None);
        }
        on.device.scale_channels([dy, other], channels, epilogue, dx)
    }
}
