//! One operation at one shape, run forward and backward through the public API.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::tensor::{
    Activation, Conv2d, Dense, Element, Layout, Padding, Pool2d, Separable, Tensor, bf16, f16,
};
use warpsmith::{Device, Precision};

use crate::compare::{assert_exact, assert_norm_ratio};

pub const HALVES: [Precision; 2] = [Precision::Bf16, Precision::F16];

pub trait Number: Element + Into<f64> {
    const NEAREST: fn(f64) -> Self;
}

impl Number for f32 {
    const NEAREST: fn(f64) -> Self = |value| value as f32;
}

impl Number for f64 {
    const NEAREST: fn(f64) -> Self = |value| value;
}

impl Number for bf16 {
    const NEAREST: fn(f64) -> Self = Self::from_f64;
}

impl Number for f16 {
    const NEAREST: fn(f64) -> Self = Self::from_f64;
}

/// [`Case::run`] in the type that tensors have at this precision, and the rounding to that type.
pub fn in_type_of(precision: Precision) -> (Run, fn(f64) -> f64) {
    fn both<T: Number>() -> (Run, fn(f64) -> f64) {
        (Case::run::<T>, |value| T::NEAREST(value).into())
    }
    match precision {
        Precision::F64 => both::<f64>(),
        Precision::Bf16 => both::<bf16>(),
        Precision::F16 => both::<f16>(),
        _ => both::<f32>(),
    }
}

type Run = fn(&Case, &Device, &[Vec<f64>], Option<[&[f64]; 2]>) -> (Vec<f64>, Vec<Vec<f64>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Dense,
    Conv { groups: usize },
    Separable { multiplier: usize, between: Activation },
    MaxPool,
    AveragePool,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    pub batch: usize,
    pub inputs: usize,
    pub outputs: usize,
    pub size: [usize; 2],
    pub filter: [usize; 2],
    pub stride: [usize; 2],
    pub dilation: [usize; 2],
    pub padding: Padding,
    pub layout: Layout,
    pub flipped: bool,
    pub bias: bool,
    pub activation: Activation,
}

/// A case's inputs, and what the CPU makes of them in `f64`.
pub struct Expected {
    /// `x`, then each stage's weight and bias.
    pub inputs: Vec<Vec<f64>>,
    pub y: Vec<f64>,
    pub dy: Vec<f64>,
    /// In the order of `inputs`.
    pub gradients: Vec<Vec<f64>>,
}

impl Case {
    pub const fn dense(batch: usize, inputs: usize, outputs: usize) -> Self {
        Self { kind: Kind::Dense, ..Self::conv(batch, [inputs, outputs], [1, 1], 1) }
    }

    /// A channels-last convolution with "same" padding, a bias and a ReLU.
    pub const fn conv(batch: usize, channels: [usize; 2], size: [usize; 2], filter: usize) -> Self {
        Self {
            kind: Kind::Conv { groups: 1 },
            batch,
            inputs: channels[0],
            outputs: channels[1],
            size,
            filter: [filter; 2],
            stride: [1, 1],
            dilation: [1, 1],
            padding: Padding::Same,
            layout: Layout::Nhwc,
            flipped: false,
            bias: true,
            activation: Activation::Relu,
        }
    }

    pub const fn depthwise(
        batch: usize,
        channels: usize,
        size: [usize; 2],
        filter: [usize; 2],
    ) -> Self {
        Self { filter, ..Self::conv(batch, [channels; 2], size, 1).grouped(channels) }
    }

    pub const fn without_activation(self) -> Self {
        Self { activation: Activation::Identity, ..self }
    }

    pub const fn grouped(self, groups: usize) -> Self {
        Self { kind: Kind::Conv { groups }, ..self }
    }

    pub const fn separable(self, multiplier: usize) -> Self {
        Self { kind: Kind::Separable { multiplier, between: Activation::Relu }, ..self }
    }

    pub const fn strided(self, stride: usize) -> Self {
        Self { stride: [stride; 2], ..self }
    }

    pub const fn unpadded(self) -> Self {
        Self { padding: Padding::Even([0, 0]), ..self }
    }

    pub fn input_shapes(&self) -> Vec<Vec<usize>> {
        let Self { batch, inputs, outputs, .. } = *self;
        let images = |count, channels, [height, width]: [usize; 2]| match self.layout {
            Layout::Nchw => vec![count, channels, height, width],
            _ => vec![count, height, width, channels],
        };
        let (x, weights) = match self.kind {
            Kind::Dense => (vec![batch, inputs], vec![vec![outputs, inputs]]),
            kind => (
                images(batch, inputs, self.size),
                match kind {
                    Kind::Conv { groups } => vec![images(outputs, inputs / groups, self.filter)],
                    Kind::Separable { multiplier, .. } => {
                        let middle = inputs * multiplier;
                        vec![images(middle, 1, self.filter), vec![outputs, middle]]
                    }
                    _ => vec![],
                },
            ),
        };
        let mut shapes = vec![x];
        for weight in weights {
            let bias = self.bias.then(|| vec![weight[0]]);
            shapes.push(weight);
            shapes.extend(bias);
        }
        shapes
    }

    /// Returns `y`; and given a `y` and its gradient, the gradient of each input.
    pub fn run<T: Number>(
        &self,
        device: &Device,
        inputs: &[Vec<f64>],
        output: Option<[&[f64]; 2]>,
    ) -> (Vec<f64>, Vec<Vec<f64>>) {
        let upload = |shape: &[usize], values: &[f64]| {
            let values: Vec<T> = values.iter().map(|&value| T::NEAREST(value)).collect();
            Tensor::from_slice(device, shape, &values).unwrap()
        };
        let download =
            |tensor: Tensor<T>| tensor.to_vec().unwrap().into_iter().map(T::into).collect();
        let shapes = self.input_shapes();
        let tensors: Vec<_> =
            shapes.iter().zip(inputs).map(|(shape, v)| upload(shape, v)).collect();
        let x = &tensors[0];
        let stages: Vec<_> = tensors[1..].chunks(1 + usize::from(self.bias)).collect();
        let dense = |stage: usize| {
            Dense::new(&stages[stage][0]).bias(stages[stage].get(1)).activation(self.activation)
        };
        let conv = |groups, activation| {
            Conv2d::new(&stages[0][0])
                .bias(stages[0].get(1))
                .activation(activation)
                .groups(groups)
                .stride(self.stride)
                .padding(self.padding)
                .dilation(self.dilation)
                .flipped(self.flipped)
                .layout(self.layout)
        };
        let separable = |between| Separable::new(conv(self.inputs, between), dense(1));
        let pool = if self.kind == Kind::MaxPool { Pool2d::max } else { Pool2d::average };
        let pool = pool(self.filter).stride(self.stride).padding(self.padding);
        let pool = pool.dilation(self.dilation).layout(self.layout);

        let result = match self.kind {
            Kind::Dense => dense(0).forward(x),
            Kind::Conv { groups } => conv(groups, self.activation).forward(x),
            Kind::Separable { between, .. } => separable(between).forward(x),
            Kind::MaxPool | Kind::AveragePool => pool.forward(x),
        };
        let result = result.unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let Some([y, dy]) = output.map(|both| both.map(|values| upload(result.shape(), values)))
        else {
            return (download(result), Vec::new());
        };
        let listed =
            |g: warpsmith::tensor::Gradients<T>| vec![Some(g.input), Some(g.weight), g.bias];
        let gradients = match self.kind {
            Kind::Dense => dense(0).backward(x, &y, &dy).map(listed),
            Kind::Conv { groups } => conv(groups, self.activation).backward(x, &y, &dy).map(listed),
            Kind::Separable { between, .. } => separable(between).backward(x, &y, &dy).map(|g| {
                let (first, second) = (Some(g.depthwise_weight), Some(g.pointwise_weight));
                vec![Some(g.input), first, g.depthwise_bias, second, g.pointwise_bias]
            }),
            Kind::MaxPool | Kind::AveragePool => pool.backward(x, &dy).map(|dx| vec![Some(dx)]),
        };
        let gradients = gradients.unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let gradients: Vec<_> = gradients.into_iter().flatten().collect();
        assert!(gradients.iter().map(Tensor::shape).eq(&shapes), "{self:?}: {gradients:?}");
        (download(result), gradients.into_iter().map(download).collect())
    }

    pub fn expected(&self, draw: impl Fn(&mut Pcg64) -> f64) -> Expected {
        let (cpu, mut random) = (Device::cpu(), Pcg64::seed_from_u64(1));
        let mut values = |len: usize| (0..len).map(|_| draw(&mut random)).collect::<Vec<_>>();
        let shapes = self.input_shapes();
        let inputs: Vec<_> = shapes.iter().map(|shape| values(shape.iter().product())).collect();
        let y = self.run::<f64>(&cpu, &inputs, None).0;
        // Every device's backward pass gets the same `y`, so that ReLUs mask the same elements.
        let rounded: Vec<_> = y.iter().map(|&y| f64::from(y as f32)).collect();
        let dy = values(y.len());
        let gradients = self.run::<f64>(&cpu, &inputs, Some([&rounded, &dy])).1;
        Expected { inputs, y, dy, gradients }
    }

    /// On small whole numbers every precision is exact, in any order of summation, until its result is rounded.
    pub fn check_exact(&self, device: &Device) {
        let expected = self.expected(|random| random.random_range(-2..=2).into());
        self.compare(device, &expected, &|what, actual, exact| {
            assert_rounded(device, what, actual, exact)
        });
    }

    /// As [`Case::check_exact`], without the backward pass.
    pub fn check_forward_exact(&self, device: &Device) {
        let Expected { inputs, y, .. } = self.expected(|random| random.random_range(-2..=2).into());
        let found = in_type_of(device.precision()).0(self, device, &inputs, None).0;
        assert_rounded(device, &format!("{self:?}"), &found, &y);
    }

    /// On random numbers the error is within the precision's bound for each product.
    pub fn check_accuracy(&self, device: &Device) {
        let nearest = in_type_of(device.precision()).1;
        let mut expected = self.expected(|random| nearest(signed(random)));
        if expected.gradients.iter().chain([&expected.y]).any(|values| values.len() < 8) {
            // A few sums may all cancel to nearly zero, where a relative error means nothing.
            expected = self.expected(|random| nearest(signed(random).abs() / 4.0));
        }
        let products = if matches!(self.kind, Kind::Separable { .. }) { 2.0 } else { 1.0 };
        let tolerance = products * device.precision().tolerance();
        self.compare(device, &expected, &|what, actual, exact| {
            assert_norm_ratio(what, actual, exact, tolerance);
        });
    }

    fn compare(&self, device: &Device, expected: &Expected, check: Check) {
        let precision = device.precision();
        let run = in_type_of(precision).0;
        let rounded: Vec<_> = expected.y.iter().map(|&y| f64::from(y as f32)).collect();
        let (y, gradients) = run(self, device, &expected.inputs, Some([&rounded, &expected.dy]));
        check(&format!("{precision:?} {self:?}: y"), &y, &expected.y);
        for (input, (actual, exact)) in gradients.iter().zip(&expected.gradients).enumerate() {
            check(&format!("{precision:?} {self:?}: gradient of input {input}"), actual, exact);
        }
    }
}

fn assert_rounded(device: &Device, what: &str, actual: &[f64], exact: &[f64]) {
    assert_exact(
        what,
        actual,
        &Vec::from_iter(exact.iter().copied().map(in_type_of(device.precision()).1)),
    );
}

/// A number between −1 and 1 that `f32` holds exactly.
pub fn signed(random: &mut Pcg64) -> f64 {
    random.random_range(-1.0_f32..1.0).into()
}

/// Compares a named result with the expected one.
type Check<'a> = &'a dyn Fn(&str, &[f64], &[f64]);
