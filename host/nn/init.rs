//! The weights that training starts from.

use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::Pcg64;

use super::Model;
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
}

impl Model {
    /// Draws new weights for every layer. The same seed gives the same weights. A layer that had
    /// no bias gets one.
    pub fn initialize(&mut self, init: Init, seed: u64) -> Result<()> {
        let mut random = Pcg64::seed_from_u64(seed);
        // Nothing is replaced until all has found room.
        let mut drawn = vec![];
        for shape in self.nodes.iter().filter_map(|node| node.weight_shape.as_ref()) {
            let taps: usize = shape[2..].iter().product();
            let (inputs, outputs) = ((shape[1] * taps) as f64, (shape[0] * taps) as f64);
            let draw = |_| match init {
                Init::He => random.sample::<f64, _>(StandardNormal) * (2.0 / inputs).sqrt(),
                Init::Xavier => random.random_range(-1.0..1.0) * (6.0 / (inputs + outputs)).sqrt(),
                Init::Lecun => random.sample::<f64, _>(StandardNormal) / inputs.sqrt(),
            };
            let weight = memory::collect((0..shape.iter().product()).map(draw))?;
            drawn.push((weight, Some(memory::zeros(shape[0])?)));
        }
        let weighted = self.nodes.iter_mut().filter(|node| node.weight_shape.is_some());
        weighted.zip(drawn).for_each(|(node, tensors)| (node.weight, node.bias) = tensors);
        Ok(())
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
        ] {
            let mut model = Model::sequential(Shape::new(16, 3, 3), "conv:128:k3").unwrap();
            model.initialize(init, 7).unwrap();
            let weights = &model.nodes[0].weight;
            let measured = weights.iter().map(|w| w * w).sum::<f64>() / weights.len() as f64;
            assert_relative_eq!(measured, variance, max_relative = 0.04);
        }
    }
}
