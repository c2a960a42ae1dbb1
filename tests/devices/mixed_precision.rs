//! Networks that compute in 16 bits, with master weights in `f32`.

use warpsmith::tensor::{bf16, f16};
use warpsmith::{
    BatchNormMode, Device, DeviceKind, Explainer, Init, Method, Model, ModelBuilder, Network,
    Optimizer, Precision, Shape, Trainer,
};

use crate::case::{HALVES, Number};
use crate::choice::filling;
use crate::compare::{assert_exact, assert_max_relative, assert_norm_ratio};
use crate::graphs::loaded;
use crate::small::{self, flat_weights, model as started, samples};
use crate::suite::{Suite, Target};
use crate::training::stripes;

pub fn register(suite: &mut Suite) {
    suite.everywhere(every_layer_stays_near_f32);
    suite.everywhere(a_layer_rounds_its_input_its_weights_and_its_result_but_not_its_gradients);
    suite.everywhere(master_weights_keep_updates_that_16_bits_would_lose);
    suite.everywhere(training_repeats_its_bits_and_follows_f32);
    suite.everywhere(the_loss_scale_saves_small_gradients);
    suite.everywhere(a_step_that_overflows_is_skipped_until_the_scale_fits);
    suite.on(|target| target.kind != DeviceKind::Emulator, the_loss_scale_grows_again);
    suite.everywhere(relevance_and_f64_keep_their_precision);
    suite.on(Target::has_tensor_cores, a_convolution_makes_the_statistics_in_f32);
}

fn gradients(network: &Network<f32>) -> Vec<f32> {
    network.gradients().unwrap().into_values().flatten().collect()
}

/// A ResNet in small, with a last layer that has a kernel of its own.
fn residual() -> Model {
    let mut net = ModelBuilder::new(Shape::new(3, 8, 8)).unwrap();
    let x =
        net.layer("stem", "conv:8:k3:p1,batchnorm,relu,maxpool:3:s2:p1", &[net.input()]).unwrap();
    let y = net
        .layer("branch", "conv:8:k3:s2:p1,batchnorm,silu,depthwise:k3:p1,conv:8:k1", &[x])
        .unwrap();
    let x = net.layer("shortcut", "conv:8:k1:s2", &[x]).unwrap();
    let logits = net.layer("head", "add,sigmoid,dense:16,sigmoid,dense:3", &[y, x]).unwrap();
    let mut model = net.finish(logits).unwrap();
    model.initialize(Init::He, 1).unwrap();
    model
}

fn every_layer_stays_near_f32(device: &Device) {
    let layers = loaded(include_bytes!("../fixtures/graphs/layers.safetensors"), true);
    // The first has a batch norm of vectors, whose statistics from so few samples would magnify any rounding.
    for (model, mode) in [(layers, BatchNormMode::Frozen), (residual(), BatchNormMode::Train)] {
        let x = samples(model.input_shape(), 6);
        let run = |device: &Device| {
            // The second batch adds to the first's gradients.
            let mut network = Network::new(device, &model, 3).unwrap().with_batch_norm(mode);
            let logits = network.logits(&x).unwrap();
            network.accumulate(&x, &[0, 1, 2, 2, 1, 0]).unwrap();
            [logits, gradients(&network)]
        };
        let exact = run(&Device::cpu());
        for precision in HALVES {
            let [logits, gradients] = run(&device.with_precision(precision));
            assert_ne!(logits, exact[0]);
            assert_norm_ratio("logits", &logits, &exact[0], 2.0 * precision.tolerance());
            // A share of the values as large as the tolerance may round to the other side of a ReLU, and
            // each sends its whole gradient another way.
            assert_norm_ratio(
                "gradients",
                &gradients,
                &exact[1],
                2.0 * precision.tolerance().sqrt(),
            );
        }
    }
}

fn a_layer_rounds_its_input_its_weights_and_its_result_but_not_its_gradients(device: &Device) {
    fn check<H: Number>(device: &Device) {
        let round = |value: f64| H::NEAREST(value).into();
        let mut model = Model::sequential(Shape::flat(1), "dense:2").unwrap();
        model.set_tensor("0.weight", &[0.3; 2]).unwrap();
        model.set_tensor("0.bias", &[0.0; 2]).unwrap();
        let mut network = Network::<f32>::new(device, &model, 2).unwrap();
        assert_exact(
            "logits",
            &network.logits(&[0.7]).unwrap(),
            &[round(round(0.7) * round(0.3)); 2],
        );
        assert_exact("weights", &network.weights().unwrap()["0.weight"], &[0.3_f32; 2]);
        // Equal logits have gradients of ±½.
        network.accumulate(&[700.0, 0.7], &[0, 0]).unwrap();
        let mean = (round(700.0) + round(0.7)) / 4.0;
        assert_ne!(round(mean), mean);
        assert_exact("gradients", &network.gradients().unwrap()["0.weight"], &[-mean, mean]);
    }
    check::<bf16>(&device.with_precision(Precision::Bf16));
    check::<f16>(&device.with_precision(Precision::F16));
}

fn master_weights_keep_updates_that_16_bits_would_lose(device: &Device) {
    let mut model = Model::sequential(Shape::flat(1), "dense:2").unwrap();
    model.set_tensor("0.weight", &[1.0; 2]).unwrap();
    model.set_tensor("0.bias", &[0.0; 2]).unwrap();
    let mut network =
        Network::<f32>::new(&device.with_precision(Precision::Bf16), &model, 1).unwrap();
    let mut optimizer = Optimizer::new(&network, Method::Adam).unwrap();
    // Adam moves each weight by the rate, which is a fifth of the way to the next `bf16`.
    for _ in 0..5 {
        network.accumulate(&[256.0], &[0]).unwrap();
        optimizer.step(&mut network, 0.0008).unwrap();
    }
    let weights = &network.weights().unwrap()["0.weight"];
    assert!(weights[0] > 1.003 && weights[1] < 0.997, "{weights:?}");
    assert_eq!(network.logits(&[256.0]).unwrap()[1], 255.0);
}

fn training_repeats_its_bits_and_follows_f32(device: &Device) {
    let (model, data, mut recipe) = stripes();
    for (precision, method) in [(Precision::Bf16, Method::Momentum), (Precision::F16, Method::Sgd)]
    {
        recipe.method = method;
        let train = |device: &Device| {
            let mut trainer = Trainer::<f32>::new(device, &model, data.clone(), &recipe).unwrap();
            (0..recipe.epochs).for_each(|_| _ = trainer.run_epoch().unwrap());
            (flat_weights(trainer.network()), trainer.validate().unwrap().unwrap().loss)
        };
        let device = &device.with_precision(precision);
        let [(weights, loss), again, exact] = [device, device, &Device::cpu()].map(train);
        assert_exact("a second run", &again.0, &weights);
        assert_norm_ratio("weights", &weights, &exact.0, precision.tolerance());
        assert_max_relative("loss", &[loss], &[exact.1], 4.0 * precision.tolerance());
    }
}

/// Two classes with equal logits, behind which each of two layers multiplies the gradient by `gain`.
fn chain(device: &Device, gain: f64) -> Network<f32> {
    let mut model = Model::sequential(Shape::flat(1), "dense:1,dense:1,dense:2").unwrap();
    for (layer, weight) in [&[0.0][..], &[gain], &[gain, -gain]].into_iter().enumerate() {
        model.set_tensor(&format!("{layer}.weight"), weight).unwrap();
        model.set_tensor(&format!("{layer}.bias"), &vec![0.0; weight.len()]).unwrap();
    }
    Network::new(&device.with_precision(Precision::F16), &model, 1).unwrap()
}

/// The steps of SGD that are skipped before one changes the weights.
fn skipped_steps(network: &mut Network<f32>, rate: f64) -> usize {
    let (first, mut optimizer) =
        (flat_weights(network), Optimizer::new(network, Method::Sgd).unwrap());
    let is_skipped = |_: &usize| {
        network.accumulate(&[1.0], &[0]).unwrap();
        optimizer.step(network, rate).unwrap();
        flat_weights(network) == first
    };
    (0..20).take_while(is_skipped).count()
}

fn the_loss_scale_saves_small_gradients(device: &Device) {
    let gain = 2_f64.powi(-14);
    assert_eq!(f16::from_f64(gain * gain), f16::ZERO);
    let mut network = chain(device, gain);
    network.accumulate(&[1.0], &[0]).unwrap();
    assert_exact("gradient", &network.gradients().unwrap()["0.weight"], &[-gain * gain]);
}

fn a_step_that_overflows_is_skipped_until_the_scale_fits(device: &Device) {
    // The first layer's gradient is 2¹⁰, so the scale must fall from 2¹⁰ to 2⁵.
    let mut network = chain(device, 32.0);
    assert_eq!(skipped_steps(&mut network, 0.5), 5);
    assert_exact("the weight", &network.weights().unwrap()["0.weight"], &[512.0]);
}

fn the_loss_scale_grows_again(device: &Device) {
    for (good_steps, skipped) in [(1999, 0), (2000, 1)] {
        let mut network = chain(device, 32.0);
        let mut optimizer = Optimizer::new(&network, Method::Sgd).unwrap();
        for _ in 0..5 + good_steps {
            network.accumulate(&[1.0], &[0]).unwrap();
            optimizer.step(&mut network, 0.0).unwrap();
        }
        assert_eq!(skipped_steps(&mut network, 0.5), skipped);
    }
}

fn relevance_and_f64_keep_their_precision(device: &Device) {
    let (model, x) = (started(small::INPUT, small::LAYERS), samples(small::INPUT, 2));
    let run = |precision| {
        let device = &device.with_precision(precision);
        let mut explainer = Explainer::new(device, &model, &"epsilon".parse().unwrap(), 2).unwrap();
        let doubles = Vec::from_iter(x.iter().copied().map(f64::from));
        (
            explainer.explain(&x, None).unwrap().relevance,
            Network::new(device, &model, 2).unwrap().logits(&doubles).unwrap(),
        )
    };
    assert_eq!(HALVES.map(run), [Precision::F32; 2].map(run));
}

fn a_convolution_makes_the_statistics_in_f32(device: &Device) {
    let (input, batch) = (Shape::new(8, 32, 32), filling(device, 2));
    let mut model = started(input, "conv:72:k1,batchnorm:m1,maxpool:2,globalavgpool");
    // So far from zero, the stored results are too coarse to tell the variance.
    model.set_tensor("0.bias", &[1024.0; 72]).unwrap();
    let [found, exact] = [&device.with_precision(Precision::Bf16), &Device::cpu()].map(|device| {
        let mut network = Network::new(device, &model, batch).unwrap();
        network.accumulate(&samples(input, batch), &vec![0; batch]).unwrap();
        network.weights().unwrap()["1.running_var"].clone()
    });
    assert_norm_ratio("variances", &found, &exact, Precision::Bf16.tolerance());
}
