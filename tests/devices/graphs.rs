//! Models with branches and every kind of layer, against PyTorch and zennit.

use std::collections::BTreeSet;

use warpsmith::{
    BatchNormMode, Dataset, Device, Explainer, Freeze, Init, Method, Model, ModelBuilder, Network,
    Overrides, Real, Recipe, Samples, Schedule, Shape, Trainer,
};

use crate::compare::{assert_exact, assert_max_relative};
use crate::saved::Saved;
use crate::small::{flat_weights, model as started, samples};
use crate::suite::Suite;

/// From tests/fixtures/make_graphs.py, as are the constants.
macro_rules! fixture {
    ($name:literal) => {
        include_bytes!(concat!("../fixtures/graphs/", $name, ".safetensors"))
    };
}
const STEPS: usize = 3;
const RATE: f64 = 0.02;
const WEIGHT_DECAY: f64 = 0.1;
const SMOOTHING: f64 = 0.2;

pub fn register(suite: &mut Suite) {
    suite.everywhere(every_layer_has_pytorch_s_logits_and_gradients);
    suite.everywhere(training_matches_pytorch_with_its_running_statistics);
    suite.everywhere(maps_through_branches_match_zennit);
    suite.everywhere(lrp0_through_batch_norms_is_gradient_times_input);
    suite.everywhere(gates_norms_and_smooth_activations_conserve_relevance);
    suite.on(|target| target.tier.is_some(), sums_over_many_blocks_follow_the_cpu);
    suite.on(|target| target.tier.is_some(), a_batch_norm_takes_the_sum_and_the_relu_after_it);
    suite.everywhere(a_lone_value_takes_the_running_statistics);
    suite.everywhere(augmented_images_are_flips_and_shifts_and_alike_on_every_device);
}

pub fn loaded(bytes: &[u8], keep_batch_norms: bool) -> Model {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let mut overrides = Overrides::default();
    overrides.keep_batch_norms = keep_batch_norms;
    Model::load(&file, &overrides).unwrap()
}

fn every_layer_has_pytorch_s_logits_and_gradients(device: &Device) {
    fn check<T: Real + Into<f64>>(device: &Device, tolerance: f64) {
        let expected = Saved::new(fixture!("layers.expected"));
        let x = Vec::from_iter(expected.values("x").into_iter().map(|x| T::from(x).unwrap()));
        let [_, network] = [false, true].map(|keep| {
            let mut network = Network::new(device, &loaded(fixture!("layers"), keep), 5).unwrap();
            assert_max_relative(
                "logits",
                &network.logits(&x).unwrap(),
                &expected.values("logits"),
                tolerance,
            );
            network
        });
        let mut network = network.with_label_smoothing(SMOOTHING).unwrap();
        // The second pass adds to the first's gradients, and leaves their mean as it is.
        for _ in 0..2 {
            let loss = network.accumulate(&x, &expected.labels()).unwrap().loss;
            assert_max_relative("loss", &[loss], &expected.values("loss"), tolerance);
        }
        let gradients = network.gradients().unwrap();
        assert_eq!(
            gradients.len(),
            expected.keys().iter().filter(|key| key.starts_with("grad.")).count()
        );
        for (key, gradient) in gradients {
            assert_max_relative(
                &key,
                &gradient,
                &expected.values(&format!("grad.{key}")),
                10.0 * tolerance,
            );
        }
    }
    check::<f64>(device, 1e-12);
    check::<f32>(device, 2e-5);
}

fn training_matches_pytorch_with_its_running_statistics(device: &Device) {
    let (model, expected) =
        (loaded(fixture!("layers"), true), Saved::new(fixture!("layers.expected")));
    // As vectors, the samples are in PyTorch's order.
    let shape = Shape::flat(model.input_shape().elements());
    let data =
        Dataset::new(shape, Samples::F64(expected.values("x")), Some(expected.labels())).unwrap();
    for case in ["adamw", "frozen", "freeze"] {
        let mut recipe = Recipe::for_samples(data.sample_count());
        (recipe.epochs, recipe.rate, recipe.weight_decay) = (STEPS, RATE, WEIGHT_DECAY);
        (recipe.method, recipe.schedule) = (Method::Momentum, Schedule::Constant);
        match case {
            "adamw" => (recipe.method, recipe.label_smoothing) = (Method::AdamW, SMOOTHING),
            "frozen" => recipe.batch_norm = BatchNormMode::Frozen,
            _ => recipe.freeze = Freeze::Through("bn2".into()),
        }
        let mut trainer = Trainer::<f64>::new(device, &model, data.clone(), &recipe).unwrap();
        for _ in 0..STEPS {
            trainer.run_epoch().unwrap();
        }
        assert_max_relative(case, &flat_weights(trainer.network()), &expected.values(case), 1e-10);
    }
}

fn maps_through_branches_match_zennit(device: &Device) {
    let (model, expected) =
        (loaded(fixture!("branches"), true), Saved::new(fixture!("branches.expected")));
    for rule in ["gradient", "epsilon-plus-flat", "epsilon-alpha2-beta1", "epsilon-gamma-box"] {
        let mut explainer =
            Explainer::<f64>::new(device, &model, &rule.parse().unwrap(), 1).unwrap();
        let found = explainer.explain(&expected.values("x"), None).unwrap();
        assert_max_relative(
            rule,
            &found.relevance,
            &expected.values(&format!("relevance.{rule}")),
            1e-6,
        );
    }
}

fn lrp0_through_batch_norms_is_gradient_times_input(device: &Device) {
    let input = Shape::new(2, 3, 3);
    let mut net = ModelBuilder::new(input).unwrap();
    let y = net.layer("grow", "conv:2:k3:p1", &[net.input()]).unwrap();
    let logits = net.layer("end", "concat,batchnorm,relu,dense:2", &[net.input(), y]).unwrap();
    let mut model = net.finish(logits).unwrap();
    model.initialize(Init::He, 1).unwrap();
    model.set_tensor("end.1.running_mean", &[0.3, -0.4, 0.5, -0.6]).unwrap();
    let x = Vec::from_iter(samples(input, 1).into_iter().map(f64::from));
    let [lrp0, gradient] = ["lrp0", "gradient"].map(|rule| {
        let explainer = Explainer::<f64>::new(device, &model, &rule.parse().unwrap(), 1);
        explainer.unwrap().explain(&x, None).unwrap()
    });
    let logit = gradient.logits[gradient.targets[0]];
    let expected = Vec::from_iter(gradient.relevance.iter().zip(&x).map(|(g, x)| g * x / logit));
    assert_max_relative("lrp0", &lrp0.relevance, &expected, 1e-10);
}

/// New biases are zero, so only the stabilisers can absorb anything.
fn gates_norms_and_smooth_activations_conserve_relevance(device: &Device) {
    let input = Shape::new(3, 5, 4);
    let mut net = ModelBuilder::new(input).unwrap();
    let x = net.layer("stem", "conv:8:k3:p1,hardswish", &[net.input()]).unwrap();
    let gate = net.layer("gate", "globalavgpool,dense:3,silu,dense:8,sigmoid", &[x]).unwrap();
    let y = net
        .layer("block", "multiply,depthwise:k3:p1,layernorm,conv:8:k1,gelu,scale", &[x, gate])
        .unwrap();
    let sum = net.layer("sum", "add,tanh", &[y, x]).unwrap();
    let logits =
        net.layer("head", "concat,batchnorm,adaptiveavgpool:3,dense:3", &[sum, x]).unwrap();
    let mut model = net.finish(logits).unwrap();
    model.initialize(Init::He, 1).unwrap();
    let x = Vec::from_iter(samples(input, 1).into_iter().map(f64::from));
    for rule in ["lrp0", "gamma,first=flat", "gamma,norms=lrp0"] {
        let mut explainer =
            Explainer::<f64>::new(device, &model, &rule.parse().unwrap(), 1).unwrap();
        let found = explainer.explain(&x, None).unwrap();
        let total: f64 = found.relevance.iter().sum();
        assert_max_relative(rule, &[total], &[found.logits[found.targets[0]]], 1e-3);
    }
}

/// More rows than one block of the sums takes, and channels that fill neither a tile nor a warp.
fn sums_over_many_blocks_follow_the_cpu(device: &Device) {
    for channels in [36, 33] {
        let input = Shape::new(channels, 9, 9);
        let mut net = ModelBuilder::new(input).unwrap();
        let x = net.layer("body", "batchnorm,silu,layernorm,scale", &[net.input()]).unwrap();
        let gate = net.layer("gate", "globalavgpool,tanh", &[x]).unwrap();
        let logits = net.layer("head", "multiply,maxpool:9,dense:2", &[x, gate]).unwrap();
        let mut model = net.finish(logits).unwrap();
        model.initialize(Init::He, 1).unwrap();
        // Far from zero, where a variance made of plain squares would cancel.
        let x = Vec::from_iter(samples(input, 2).into_iter().map(|x| 1e6 + f64::from(x)));
        let [found, expected] = [device, &Device::cpu()].map(|device| {
            let mut network = Network::new(device, &model, 2).unwrap();
            network.accumulate(&x, &[0, 1]).unwrap();
            let variances = network.weights().unwrap().remove("body.0.running_var").unwrap();
            assert_max_relative("variances", &variances, &vec![0.95; channels], 0.02);
            Vec::from_iter(network.gradients().unwrap().into_values().flatten())
        });
        assert_max_relative("gradients", &found, &expected, 1e-8);
    }
}

fn a_batch_norm_takes_the_sum_and_the_relu_after_it(device: &Device) {
    let mut net = ModelBuilder::new(Shape::new(4, 2, 2)).unwrap();
    let y = net.layer("norm", "batchnorm", &[net.input()]).unwrap();
    let logits = net.layer("end", "add,relu,globalavgpool", &[y, net.input()]).unwrap();
    let mut model = net.finish(logits).unwrap();
    model.initialize(Init::He, 1).unwrap();
    let mut network = Network::<f32>::new(device, &model, 1).unwrap();
    let (kernels, _) = device.trace(|| network.logits(&[0.5; 16]).unwrap());
    assert_eq!(kernels, ["batch_norm_statistics_f32", "batch_norm_f32", "average_pool_f32"]);
}

fn a_lone_value_takes_the_running_statistics(device: &Device) {
    let model = started(Shape::flat(3), "dense:4,batchnorm,dense:2");
    let [lone, frozen] = [BatchNormMode::Train, BatchNormMode::Frozen].map(|mode| {
        let mut network = Network::<f32>::new(device, &model, 4).unwrap().with_batch_norm(mode);
        network.accumulate(&[0.5, -1.0, 2.0], &[1]).unwrap();
        let gradients = network.gradients().unwrap().into_values().flatten();
        Vec::from_iter(gradients.chain(flat_weights(&network)))
    });
    assert_exact("a batch of one", &lone, &frozen);
}

/// A step of SGD on one sample moves a dense layer's weights by its input times what it moves the
/// bias by, which shows the image that the layer saw.
fn augmented_images_are_flips_and_shifts_and_alike_on_every_device(device: &Device) {
    let (shape, pixel) =
        (Shape::new(2, 4, 12), |channel, y, x| (1 + (y * 12 + x) * 2 + channel) as u8);
    let seen = |device: &Device| {
        let pixels = Samples::Pixels((1..=96).collect());
        let data = Dataset::new(shape, pixels, Some(vec![0])).unwrap();
        let mut recipe = Recipe::for_samples(1);
        (recipe.epochs, recipe.method, recipe.flip, recipe.crop) = (40, Method::Sgd, true, true);
        (recipe.rate, recipe.schedule) = (1e-3, Schedule::Constant);
        let mut trainer =
            Trainer::<f64>::new(device, &started(shape, "dense:2"), data, &recipe).unwrap();
        Vec::from_iter((0..recipe.epochs).map(|_| {
            let before = flat_weights(trainer.network());
            trainer.run_epoch().unwrap();
            let moved = Vec::from_iter(
                flat_weights(trainer.network()).iter().zip(before).map(|(new, old)| new - old),
            );
            Vec::from_iter(
                moved[2..98].iter().map(|weight| (255.0 * weight / moved[0]).round() as u8),
            )
        }))
    };
    let image = |(flips, down, across): (bool, i32, i32)| {
        Vec::from_iter((0..96).map(|at| {
            let (y, x) = (at / 12 % 4 + down, if flips { 11 - at % 12 } else { at % 12 } + across);
            if (0..4).contains(&y) && (0..12).contains(&x) { pixel(at / 48, y, x) } else { 0 }
        }))
    };
    let choices = Vec::from_iter((0..30).map(|n| (n < 15, n % 3 - 1, n % 5 - 2)));
    let images = seen(device);
    let chosen =
        images.iter().map(|seen| *choices.iter().find(|&&one| image(one) == *seen).unwrap());
    assert!(BTreeSet::from_iter(chosen).len() > 15);
    assert_eq!(images, seen(&Device::cpu()));
}
