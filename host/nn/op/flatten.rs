//! An image as a vector. Nothing moves: the weights of the layers after it are reordered instead.

use super::{Fusion, Layout, Op, Properties, Relevance, Sign};
use crate::{Result, Shape};

pub struct Flatten;

impl Op for Flatten {
    fn name(&self) -> &'static str {
        "flatten"
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::ToVector,
            fusion: Fusion::Free,
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::AsGradient,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(Shape::flat(inputs[0].elements()))
    }
}
