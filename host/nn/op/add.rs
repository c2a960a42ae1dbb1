//! The sum of two inputs.

use super::{Fusion, Layout, Op, Properties, Relevance, Sign};
use crate::error::require;
use crate::{Result, Shape};

pub struct Add;

impl Op for Add {
    fn name(&self) -> &'static str {
        "add"
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 2..=2,
            layout: Layout::Kept,
            fusion: Fusion::Addend,
            sign: Sign::Kept,
            keeps_zero: false,
            relevance: Relevance::Proportional,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        require!(
            inputs[0] == inputs[1],
            "it cannot add the shapes {} and {}",
            inputs[0],
            inputs[1]
        );
        Ok(inputs[0])
    }
}
