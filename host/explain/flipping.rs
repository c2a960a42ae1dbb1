//! Is a map any good? Remove the pixels that it ranks highest, and see how fast the score falls.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64;

use super::heatmap::{picture_shape, summed};
use crate::nn::{Network, Shape, probabilities};
use crate::real::widened;
use crate::{Real, Result};

/// The shares of the pixels that are removed, one after the other.
pub const REMOVED: [f64; 8] = [0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5];

/// The target's score at each of [`REMOVED`], over all samples so far.
#[derive(Clone, Debug)]
pub struct Curve {
    /// What ranked the pixels.
    pub order: String,
    probability_sums: [f64; REMOVED.len()],
    logit_sums: [f64; REMOVED.len()],
    samples: usize,
}

/// Pixels by falling relevance.
pub fn ranking(relevance: &[f64], input: Shape) -> Vec<usize> {
    let heat = summed(relevance, picture_shape(input));
    // Ties, such as a whole background, fall at random and not row by row.
    let mut pixels = random_ranking(input, 0);
    pixels.sort_by(|&a, &b| (heat[b] + 0.0).total_cmp(&(heat[a] + 0.0)));
    pixels
}

pub fn random_ranking(input: Shape, seed: u64) -> Vec<usize> {
    let mut pixels: Vec<usize> = (0..picture_shape(input).pixels()).collect();
    pixels.shuffle(&mut Pcg64::seed_from_u64(seed));
    pixels
}

impl Curve {
    pub fn new(order: &str) -> Self {
        let zeros = [0.0; REMOVED.len()];
        Self { order: order.into(), probability_sums: zeros, logit_sums: zeros, samples: 0 }
    }

    /// Adds one sample. A removed pixel is zero in every channel after normalising, so it has the
    /// model's mean colour, or is black.
    pub fn add<T: Real>(
        &mut self,
        network: &mut Network<T>,
        x: &[T],
        target: usize,
        ranking: &[usize],
    ) -> Result<()> {
        let mut damaged = x.repeat(REMOVED.len());
        for (sample, share) in damaged.chunks_exact_mut(x.len()).zip(REMOVED) {
            for &pixel in &ranking[..(share * ranking.len() as f64).round() as usize] {
                sample[pixel..]
                    .iter_mut()
                    .step_by(ranking.len())
                    .for_each(|value| *value = T::zero());
            }
        }
        let logits = widened(&network.logits(&damaged)?);
        for (step, logits) in logits.chunks_exact(logits.len() / REMOVED.len()).enumerate() {
            self.probability_sums[step] += probabilities(logits)[target];
            self.logit_sums[step] += logits[target];
        }
        self.samples += 1;
        Ok(())
    }

    pub fn probabilities(&self) -> [f64; REMOVED.len()] {
        self.probability_sums.map(|sum| sum / self.samples as f64)
    }

    pub fn logits(&self) -> [f64; REMOVED.len()] {
        self.logit_sums.map(|sum| sum / self.samples as f64)
    }

    /// The mean height of the probability's curve. The lower, the better the ranking.
    pub fn area(&self) -> f64 {
        let heights = self.probabilities();
        let slice = |i: usize| (REMOVED[i] - REMOVED[i - 1]) * (heights[i] + heights[i - 1]) / 2.0;
        (1..REMOVED.len()).map(slice).sum::<f64>() / REMOVED[REMOVED.len() - 1]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Device, Explainer, Model};

    #[test]
    fn the_most_relevant_pixels_go_first_in_every_channel() {
        // The logit is the sum of all values; pixel `i` has the value `i` in both channels.
        let mut model = Model::sequential(Shape::new(2, 10, 10), "dense:1").unwrap();
        model.nodes[0].weight = vec![1.0; 200];
        let x: Vec<f64> = (0..200).map(|index| f64::from(index % 100)).collect();
        let composite = "lrp0".parse().unwrap();
        let mut explainer = Explainer::<f64>::new(&Device::cpu(), &model, &composite, 3).unwrap();
        let map = explainer.explain(&x, None).unwrap().relevance;
        let mut curve = Curve::new("lrp0");
        curve.add(&mut explainer.network, &x, 0, &ranking(&map, model.input)).unwrap();
        let left = [100.0, 99.0, 98.0, 95.0, 90.0, 80.0, 70.0, 50.0];
        assert_eq!(curve.logits(), left.map(|pixels| pixels * (pixels - 1.0)));
        assert_eq!(curve.area(), 1.0);
    }
}
