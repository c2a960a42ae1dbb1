//! The identity. As a step it carries a sum, an activation or a dropout that no earlier one could
//! take.

use super::{
    Backward, Compute, Forward, Fusion, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::{Real, Result, Shape};

pub struct Identity;

impl Op for Identity {
    fn name(&self) -> &'static str {
        "identity"
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Kept,
            fusion: Fusion::Free,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::AsGradient,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs[0])
    }
}

impl<T: Real> Compute<T> for Identity {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        on.device.apply(on.inputs[0], 1, epilogue, y)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        on.device.apply(dy, 1, epilogue, dx)
    }
}
