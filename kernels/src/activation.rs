//! Activation functions in a launch of their own. A GEMM's epilogue has only ReLU, ReLU6 and the sigmoid.

use core::array::from_fn;
use core::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use warpsmith_device::Element;
use warpsmith_device::prelude::*;

use crate::epilogue::{Epilogue, relu};
use crate::storage::{Load, Wide};

/// The functions of `torch.nn`, with its derivatives at their kinks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Function {
    Relu,
    Sigmoid,
    Relu6,
    LeakyRelu,
    Silu,
    Gelu,
    /// GELU as approximated with tanh.
    GeluTanh,
    Tanh,
    HardSigmoid,
    HardSwish,
}

impl Function {
    /// The value at `x` and the derivative. `slope` is a leaky ReLU's, below zero.
    #[inline(always)]
    pub fn at<T: GpuFloat>(self, x: T, slope: T) -> (T, T) {
        let (zero, one, of) = (T::ZERO, T::ONE, T::from_f64);
        let sigmoid = |x: T| one / (one + (-x).exp());
        let relu6 = |x: T| if x > of(6.0) { of(6.0) } else { relu(x) };
        let times_x = |gate: T, derivative: T| (x * gate, gate + x * derivative);
        let hard_sigmoid = || {
            let derivative = if x.abs() < of(3.0) { of(1.0 / 6.0) } else { zero };
            (relu6(x + of(3.0)) * of(1.0 / 6.0), derivative)
        };
        match self {
            Self::Relu => (relu(x), if x <= zero { zero } else { one }),
            Self::Relu6 => (relu6(x), if x <= zero || x >= of(6.0) { zero } else { one }),
            Self::LeakyRelu if x > zero => (x, one),
            Self::LeakyRelu => (slope * x, slope),
            Self::Sigmoid | Self::Silu => {
                let y = sigmoid(x);
                if self == Self::Silu { times_x(y, y * (one - y)) } else { (y, y * (one - y)) }
            }
            Self::Gelu => {
                let density = (of(-0.5) * x * x).exp() * of(0.5 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI);
                times_x(of(0.5) * (one + GpuFloat::erf(x * of(FRAC_1_SQRT_2))), density)
            }
            // (1 + tanh u) / 2 is the sigmoid of 2u.
            Self::GeluTanh => {
                let (scale, square) = (of(2.0 * FRAC_1_SQRT_2 * FRAC_2_SQRT_PI), x * x);
                let y = sigmoid(scale * x * (one + of(0.044715) * square));
                times_x(y, y * (one - y) * scale * (one + of(3.0 * 0.044715) * square))
            }
            Self::Tanh => {
                let y = x.tanh();
                (y, one - y * y)
            }
            Self::HardSigmoid => hard_sigmoid(),
            Self::HardSwish => {
                let (gate, derivative) = hard_sigmoid();
                times_x(gate, derivative)
            }
        }
    }
}

/// `epilogue(function(x))` or, given a `dy`, `epilogue(dy · function′(x))`. The epilogue has no bias.
/// A thread for each element, or with `is_vec4` for each four.
#[kernel]
pub fn activation<T: Element>(
    x: Input<T>,
    dy: Input<T>,
    function: Function,
    slope: Wide<T>,
    is_vec4: bool,
    epilogue: Epilogue<T>,
) {
    let index = thread::index_1d() * if is_vec4 { 4 } else { 1 };
    if index >= x.len() as u32 {
        return;
    }
    let spread = |tensor: Input<T>| -> [Wide<T>; 4] {
        if is_vec4 { tensor.load_vector(index) } else { [tensor.load(index); 4] }
    };
    let results = spread(x).map(|x| function.at(x, slope));
    let values = if dy.is_empty() {
        results.map(|(value, _)| value)
    } else {
        let dy = spread(dy);
        from_fn(|i| dy[i] * results[i].1)
    };
    // SAFETY: each thread has its own elements.
    unsafe {
        if is_vec4 {
            epilogue.store([Some(index)], 0, [values]);
        } else {
            epilogue.store([Some(index)], 0, [[values[0]]]);
        }
    }
}
