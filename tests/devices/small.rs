//! A training run that is small enough to repeat many times, even on the emulator.

use warpsmith::{
    Dataset, Device, Init, Model, Network, Real, Recipe, Result, Samples, Score, Shape, Trainer,
};

/// The second convolution's gradient and the overlapping pool's need scratch memory.
pub const LAYERS: &str = "conv:2:k2,relu,conv:2:k2,maxpool:2:s1,dropout:0.2,dense:3";
pub const INPUT: Shape = Shape::new(1, 5, 5);

/// All that a run leaves behind.
#[derive(Debug, PartialEq)]
pub struct Outcome {
    /// For each epoch, the training samples' and then the held-back ones'.
    pub scores: Vec<Score>,
    pub weights: Vec<f32>,
}

pub fn model(input: Shape, layers: &str) -> Model {
    let mut model = Model::sequential(input, layers).unwrap();
    model.initialize(Init::He, 3).unwrap();
    model
}

pub fn samples(input: Shape, count: usize) -> Vec<f32> {
    (0..count * input.elements()).map(|index| (index as f32).sin()).collect()
}

pub fn dataset(input: Shape, count: usize) -> Dataset {
    let labels = (0..count as u32).map(|sample| sample % 3).collect();
    Dataset::new(input, Samples::F32(samples(input, count)), Some(labels)).unwrap()
}

/// An epoch has two full batches and a short one.
pub fn trainer(device: &Device) -> Result<Trainer<f32>> {
    let mut recipe = Recipe::for_samples(7);
    (recipe.epochs, recipe.batch, recipe.validation) = (2, 2, 0.3);
    Trainer::new(device, &model(INPUT, LAYERS), dataset(INPUT, 7), &recipe)
}

/// Runs both epochs of a [`trainer`]. Each call to it goes through `attempt`.
pub fn finish(
    mut trainer: Trainer<f32>,
    mut attempt: impl FnMut(&mut dyn FnMut() -> Result<Score>) -> Score,
) -> Outcome {
    let mut scores = Vec::new();
    for _ in 0..2 {
        scores.push(attempt(&mut || trainer.run_epoch()));
        scores.push(attempt(&mut || trainer.validate().map(Option::unwrap)));
    }
    Outcome { scores, weights: flat_weights(trainer.network()) }
}

/// A whole run in which nothing goes wrong.
pub fn train(device: &Device) -> Outcome {
    finish(trainer(device).unwrap(), |call| call().unwrap())
}

pub fn flat_weights<T: Real>(network: &Network<T>) -> Vec<T> {
    network.weights().unwrap().into_values().flatten().collect()
}

/// Another device like this one, with a queue and scratch memory of its own.
pub fn twin(device: &Device) -> Device {
    Device::open(device.kind(), device.tier()).unwrap()
}
