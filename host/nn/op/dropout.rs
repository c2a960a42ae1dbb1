//! Zeroes each value with some probability in training, and scales the others up to match.

use std::fmt;

use super::{Fusion, Layer, Layout, Op, Properties, Relevance, Sign};
use crate::error::require;
use crate::{Result, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout(f64);

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let ["dropout", share] = fields else { return Ok(None) };
    let probability = share.parse().unwrap_or(f64::NAN);
    require!((0.0..1.0).contains(&probability), "the share to drop must be at least 0 and below 1");
    Ok(Some(Layer::Dropout(Dropout(probability))))
}

impl Op for Dropout {
    fn name(&self) -> &'static str {
        "dropout"
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, ":{}", self.0)
    }

    fn properties(&self) -> Properties {
        Properties {
            inputs: 1..=1,
            layout: Layout::Kept,
            fusion: Fusion::Dropout(self.0),
            sign: Sign::Kept,
            keeps_zero: true,
            relevance: Relevance::Unchanged,
        }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        Ok(inputs[0])
    }
}
