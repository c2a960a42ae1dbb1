//! A dense layer, which flattens an image first. It runs as a convolution of one pixel.

use std::fmt;

use super::{Fusion, Layer, Layout, Op, Properties, Relevance, Sign};
use crate::geometry::Conv;
use crate::nn::layer_list::whole;
use crate::{Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dense {
    pub outputs: usize,
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let ["dense", outputs] = fields else { return Ok(None) };
    Ok(Some(Layer::dense(whole(outputs)?)))
}

impl Op for Dense {
    fn name(&self) -> &'static str {
        "dense"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ":{}", self.outputs)
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::ToVector,
            fusion: Fusion::Open,
            sign: Sign::Any,
            keeps_zero: false,
            relevance: Relevance::ByRule,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        self.conv(inputs[0]).map(|_| Shape::flat(self.outputs))
    }

    fn weight_shape(&self, input: Shape) -> Result<Option<Vec<usize>>> {
        Ok(Some(vec![self.outputs, input.elements()]))
    }

    fn conv(&self, input: Shape) -> Result<Option<Conv>> {
        let conv = Conv::dense(1, input.elements(), self.outputs);
        conv.check().map(|()| Some(conv))
    }
}
