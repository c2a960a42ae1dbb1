//! Activation functions. Their formulas are with their kernel.

use std::fmt;

use super::{
    Backward, Compute, Forward, Fusion, Layer, Layout, Op, Operands, Properties, Relevance, Sign,
};
use crate::epilogue::Activation;
use crate::error::require;
use crate::nn::layer_list::number;
use crate::operands::{Function, NormFunction};
use crate::{Real, Result, Shape};

/// PyTorch's default for a leaky ReLU.
const SLOPE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nonlinearity {
    pub function: Function,
    /// A leaky ReLU's, below zero; otherwise 0.
    pub slope: f64,
}

/// Lists every function with its name, where it runs, its sign and whether zero stays zero.
macro_rules! functions {
    ($($function:ident: $name:literal, $fusion:expr, $sign:ident, $keeps_zero:literal;)+) => {
        const ALL: &[Function] = &[$(Function::$function),+];
        pub(super) const NAMES: &str = concat!($(", ", $name),+).split_at(2).1;

        fn facts(function: Function) -> (&'static str, Fusion, Sign, bool) {
            match function {
                $(Function::$function => ($name, $fusion, Sign::$sign, $keeps_zero)),+
            }
        }
    };
}

functions! {
    Relu: "relu", Fusion::Activation(Activation::Relu), NeverNegative, true;
    Sigmoid: "sigmoid", Fusion::Activation(Activation::Sigmoid), NeverNegative, false;
    Relu6: "relu6", Fusion::Activation(Activation::Relu6), NeverNegative, true;
    LeakyRelu: "leakyrelu", Fusion::Open, Kept, true;
    Silu: "silu", Fusion::Open, Kept, true;
    Gelu: "gelu", Fusion::Open, Kept, true;
    GeluTanh: "gelu-tanh", Fusion::Open, Kept, true;
    Tanh: "tanh", Fusion::Open, Kept, true;
    HardSigmoid: "hardsigmoid", Fusion::Open, NeverNegative, false;
    HardSwish: "hardswish", Fusion::Open, Kept, true;
}

pub(super) fn parse(fields: &[&str]) -> Result<Option<Layer>> {
    let named = ALL.iter().find(|&&function| fields.first() == Some(&facts(function).0));
    let (function, slope) = match (named, fields) {
        (Some(Function::LeakyRelu), [_]) => (Function::LeakyRelu, SLOPE),
        (Some(Function::LeakyRelu), [_, slope]) => (Function::LeakyRelu, number(slope)?),
        (Some(&function), [_]) => (function, 0.0),
        _ => return Ok(None),
    };
    Ok(Some(Layer::Activation(Nonlinearity { function, slope })))
}

impl Nonlinearity {
    pub fn in_batch_norm(self) -> NormFunction {
        match facts(self.function).1 {
            Fusion::Activation(own) if own.clamp::<f32>().is_some() => NormFunction::Clamp(own),
            _ => NormFunction::Other(self.function, self.slope),
        }
    }
}

impl Op for Nonlinearity {
    fn name(&self) -> &'static str {
        facts(self.function).0
    }

    fn write_options(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.function == Function::LeakyRelu { write!(f, ":{}", self.slope) } else { Ok(()) }
    }

    fn properties(&self) -> Properties {
        let (_, fusion, sign, keeps_zero) = facts(self.function);
        let (layout, relevance) = (Layout::Kept, Relevance::Unchanged);
        Properties { inputs: 1..=1, layout, fusion, sign, keeps_zero, relevance }
    }

    fn output_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        require!(self.slope.is_finite(), "the slope must be finite");
        Ok(inputs[0])
    }
}

impl<T: Real> Compute<T> for Nonlinearity {
    fn forward(&self, on: &Operands<T>, Forward { epilogue, y, .. }: Forward<T>) -> Result<()> {
        on.device.activation((self.function, self.slope), on.inputs[0], None, epilogue, y)
    }

    fn input_gradient(
        &self,
        on: &Operands<T>,
        Backward { dy, epilogue, dx, .. }: Backward<T>,
    ) -> Result<()> {
        on.device.activation((self.function, self.slope), on.inputs[0], Some(dy), epilogue, dx)
    }
}
