//! Optimisers and the training loop.

use warpsmith::{
    Dataset, Device, DeviceKind, Error, Init, Method, Model, Network, Optimizer, Recipe, Samples,
    Schedule, Shape, Trainer,
};

use crate::compare::{assert_exact, assert_max_relative};
use crate::saved::Saved;
use crate::small::flat_weights;
use crate::suite::Suite;

/// From tests/fixtures/make_training.py, as are the constants.
const FIXTURE: &[u8] = include_bytes!("../fixtures/training.safetensors");
const STEPS: usize = 4;
const RATE: f64 = 0.05;
const WEIGHT_DECAY: f64 = 0.1;
const CLIP: f64 = 0.02;

const METHODS: [(&str, Method); 3] =
    [("sgd", Method::Sgd), ("momentum", Method::Momentum), ("adam", Method::Adam)];

pub fn register(suite: &mut Suite) {
    suite.everywhere(optimisers_match_pytorch_step_for_step);
    suite.everywhere(the_trainer_matches_pytorch_with_decay_clipping_and_a_schedule);
    suite.everywhere(shuffled_training_repeats_its_bits_and_follows_the_cpu);
    suite.on(
        |target| target.tier.is_some(),
        a_wide_network_follows_the_cpu_with_one_launch_per_update,
    );
    suite.everywhere(a_loss_that_is_not_finite_stops_the_trainer);
    suite.on(|target| target.kind == DeviceKind::Cpu, a_trained_model_knows_its_classes_by_name);
}

fn optimisers_match_pytorch_step_for_step(device: &Device) {
    let saved = Saved::new(FIXTURE);
    let (model, x, labels) = (saved.model(), saved.values("x"), saved.labels());
    let x: Vec<f32> = x.into_iter().map(|value| value as f32).collect();
    for (name, method) in METHODS {
        let mut network = Network::new(device, &model, labels.len()).unwrap();
        assert_max_relative("logits", &network.logits(&x).unwrap(), &saved.values("logits"), 2e-6);
        let mut optimizer = Optimizer::new(&network, method).unwrap();
        for expected in saved.values(&format!("{name}.plain")).chunks(model.parameter_count()) {
            network.accumulate(&x, &labels).unwrap();
            optimizer.step(&mut network, RATE).unwrap();
            assert_max_relative(name, &flat_weights(&network), expected, 2e-5);
        }
    }
}

fn the_trainer_matches_pytorch_with_decay_clipping_and_a_schedule(device: &Device) {
    let saved = Saved::new(FIXTURE);
    let model = saved.model();
    // As vectors, the samples are in PyTorch's order.
    let shape = Shape::flat(model.input_shape().elements());
    let data = Dataset::new(shape, Samples::F64(saved.values("x")), Some(saved.labels())).unwrap();
    for (name, method) in METHODS {
        let mut recipe = Recipe::for_samples(data.sample_count());
        (recipe.epochs, recipe.method, recipe.rate) = (STEPS, method, RATE);
        (recipe.weight_decay, recipe.clip) = (WEIGHT_DECAY, Some(CLIP));
        recipe.schedule = Schedule::Cosine;
        let mut trainer = Trainer::<f64>::new(device, &model, data.clone(), &recipe).unwrap();
        for expected in saved.values(&format!("{name}.tamed")).chunks(model.parameter_count()) {
            trainer.run_epoch().unwrap();
            assert_max_relative(name, &flat_weights(trainer.network()), expected, 1e-12);
        }
        assert!(trainer.run_epoch().unwrap_err().to_string().contains("all 4 epochs are done"));
    }
}

/// Noisy pictures, in which the class is the bright row.
pub fn stripes() -> (Model, Dataset, Recipe) {
    let (shape, samples) = (Shape::new(1, 3, 4), 30);
    let pixel = |i: usize| (i * 89 % 97 + if i / 4 % 3 == i / 12 % 3 { 150 } else { 0 }) as u8;
    let pixels = (0..samples * shape.elements()).map(pixel).collect();
    let labels = (0..samples as u32).map(|sample| sample % 3).collect();
    let mut model = Model::sequential(shape, "dense:16,relu,dropout:0.1,dense:3").unwrap();
    model.initialize(Init::He, 1).unwrap();
    let mut recipe = Recipe::for_samples(samples);
    (recipe.epochs, recipe.batch, recipe.rate, recipe.validation) = (3, 7, 0.05, 0.2);
    (model, Dataset::new(shape, Samples::Pixels(pixels), Some(labels)).unwrap(), recipe)
}

fn shuffled_training_repeats_its_bits_and_follows_the_cpu(device: &Device) {
    let (model, data, recipe) = stripes();
    let train = |device: &Device| {
        let mut trainer = Trainer::<f32>::new(device, &model, data.clone(), &recipe).unwrap();
        for _ in 0..recipe.epochs {
            assert_eq!(trainer.run_epoch().unwrap().samples, 24);
        }
        let held_back = trainer.validate().unwrap().unwrap();
        assert_eq!((held_back.right, held_back.samples), (6, 6));
        flat_weights(trainer.network())
    };
    let weights = train(device);
    assert_exact("a second run", &train(device), &weights);
    assert_max_relative("the CPU's run", &weights, &train(&Device::cpu()), 1e-4);
}

/// So many parameters that each thread of the update takes several turns, and so many classes that
/// a block shares each row of the loss.
fn a_wide_network_follows_the_cpu_with_one_launch_per_update(device: &Device) {
    let inputs = if device.kind() == DeviceKind::Emulator { 121 } else { 4001 };
    let mut model = Model::sequential(Shape::flat(inputs), "dense:301").unwrap();
    model.initialize(Init::Lecun, 1).unwrap();
    let x: Vec<f32> = (0..2 * inputs).map(|index| (index as f32).sin()).collect();
    let train = |device: &Device| {
        let mut network = Network::new(device, &model, 2).unwrap();
        let mut optimizer = Optimizer::new(&network, Method::Momentum).unwrap();
        for _ in 0..2 {
            network.accumulate(&x, &[300, 7]).unwrap();
            let (kernels, ()) = device.trace(|| optimizer.step(&mut network, 1e-3).unwrap());
            assert!(
                device.tier().is_none() || matches!(kernels[..], [one] if one.contains("momentum"))
            );
        }
        flat_weights(&network)
    };
    assert_max_relative("weights", &train(device), &train(&Device::cpu()), 2e-6);
}

fn a_loss_that_is_not_finite_stops_the_trainer(device: &Device) {
    let (model, data, mut recipe) = stripes();
    (recipe.method, recipe.rate) = (Method::Sgd, 1e30);
    let error = Trainer::<f32>::new(device, &model, data, &recipe).unwrap().run_epoch();
    assert!(
        matches!(&error, Err(Error::Numerical(cause)) if cause.contains("epoch 1")),
        "{error:?}"
    );
}

fn a_trained_model_knows_its_classes_by_name(device: &Device) {
    let (model, data, recipe) = stripes();
    let named =
        |names: [&str; 3]| data.clone().with_classes(names.map(String::from).into()).unwrap();
    let (own, swapped) = (named(["top", "middle", "low"]), named(["top", "low", "middle"]));
    let trainer = Trainer::<f32>::new(device, &model, own.clone(), &recipe).unwrap();
    let trained = trainer.network().to_model().unwrap();
    assert_eq!(trained.class_name(2), "low");

    let mut network = Network::<f32>::new(device, &trained, 8).unwrap();
    assert_eq!(network.evaluate(own).unwrap(), network.evaluate(data).unwrap());
    for error in [
        network.evaluate(swapped.clone()).unwrap_err(),
        Trainer::<f32>::new(device, &trained, swapped, &recipe).unwrap_err(),
    ] {
        let cause = "class 1 is `low` in the data set, but `middle` in the model";
        assert!(error.to_string().starts_with(cause), "{error}");
    }
}
