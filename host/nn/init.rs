//! The weights that training starts from.

use std::iter::repeat_n;

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use super::{Convolution, Layer, Model, Role};
use crate::{Result, memory};

/// How first weights are drawn. Biases start at zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Init {
    /// N(0, 1) · √(2 / inputs), which suits ReLU.
    #[default]
    He,
    /// Uniform within ±√(6 / (inputs + outputs)).
    Xavier,
    /// N(0, 1) / √inputs.
    Lecun,
    /// Uniform within ±1 / √inputs, as in `torch.nn`. A batch norm undoes the scale, and these
    /// smaller weights then learn faster.
    Torch,
}

impl Model {
    /// Draws new weights for every layer. The same seed gives the same weights. A layer that had
    /// no bias gets one, unless it is a `scale` or says `nobias`. Norms start as PyTorch's do.
    pub fn initialize(&mut self, init: Init, seed: u64) -> Result<()> {
        self.initialize_from(0, init, seed)
    }

    /// As [`Model::initialize`], for the nodes from `first` on.
    pub(super) fn initialize_from(&mut self, first: usize, init: Init, seed: u64) -> Result<()> {
        let mut random = Pcg64::seed_from_u64(seed);
        // Nothing is replaced until all has found room.
        let mut drawn = vec![];
        for (index, node) in self.nodes.iter().enumerate().skip(first) {
            let has_bias = node.bias.is_some()
                || !matches!(
                    node.layer,
                    Layer::Scale(_) | Layer::Conv(Convolution { has_bias: false, .. })
                );
            for role in Role::ALL.into_iter().filter(|&role| has_bias || role != Role::Bias) {
                let Some(shape) = node.tensor_shape(role) else { continue };
                let len = shape.iter().product();
                let values = match role {
                    Role::Weight if node.layer.is_linear() => {
                        memory::collect((0..len).map(|_| init.draw(shape, &mut random)))?
                    }
                    Role::Weight | Role::RunningVariance => memory::collect(repeat_n(1.0, len))?,
                    Role::Bias | Role::RunningMean => memory::zeros(len)?,
                };
                drawn.push((index, role, values));
            }
        }
        drawn.into_iter().for_each(|(index, role, values)| self.nodes[index].set(role, values));
        Ok(())
    }
}

impl Init {
    fn draw(self, shape: &[usize], random: &mut Pcg64) -> f64 {
        let taps: usize = shape[2..].iter().product();
        let (inputs, outputs) = ((shape[1] * taps) as f64, (shape[0] * taps) as f64);
        match self {
            Self::He => random.sample::<f64, _>(StandardNormal) * (2.0 / inputs).sqrt(),
            Self::Xavier => random.random_range(-1.0..1.0) * (6.0 / (inputs + outputs)).sqrt(),
            Self::Lecun => random.sample::<f64, _>(StandardNormal) / inputs.sqrt(),
            Self::Torch => random.random_range(-1.0..1.0) / inputs.sqrt(),
        }
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::Shape;

    #[test]
    fn each_start_has_its_variance() {
        let (inputs, outputs) = (16.0 * 9.0, 128.0 * 9.0);
        for (init, variance) in [
            (Init::He, 2.0 / inputs),
            (Init::Xavier, 2.0 / (inputs + outputs)),
            (Init::Lecun, 1.0 / inputs),
            (Init::Torch, 1.0 / (3.0 * inputs)),
        ] {
            let mut model = Model::sequential(Shape::new(16, 3, 3), "conv:128:k3").unwrap();
            model.initialize(init, 7).unwrap();
            let weights = &model.nodes[0].weight;
            let measured = weights.iter().map(|w| w * w).sum::<f64>() / weights.len() as f64;
            assert_relative_eq!(measured, variance, max_relative = 0.04);
        }
    }
}
