//! Whole networks: logits, loss, gradients and dropout.

use std::collections::BTreeMap;
use std::path::Path;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::{
    Dataset, Device, DeviceKind, Method, Model, Network, Optimizer, Overrides, Real, Samples, Shape,
};

use crate::compare::{assert_exact, assert_max_relative};
use crate::saved::Saved;
use crate::small::model as started;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.with_shared("reference/models", reference_models_match_pytorch);
    suite.everywhere(gradients_match_finite_differences);
    suite.everywhere(a_batch_in_parts_gives_the_same_gradients);
    suite.on(|target| target.tier.is_some(), the_last_layer_and_the_loss_are_one_launch);
    suite.on(|target| target.tier.is_some(), any_other_ending_is_launched_in_parts);
    suite.everywhere(one_seed_gives_one_mask_on_every_device);
    suite.everywhere(the_loss_is_stable_for_any_number_of_classes);
    suite.everywhere(pixels_are_normalised_and_the_short_batch_counts);
    suite.everywhere(misfit_samples_and_labels_are_refused);
}

fn random_values(len: usize, seed: u64) -> Vec<f64> {
    let mut random = Pcg64::seed_from_u64(seed);
    (0..len).map(|_| random.random_range(-1.0..1.0)).collect()
}

fn joined(tensors: BTreeMap<String, Vec<f64>>) -> Vec<f64> {
    tensors.into_values().flatten().collect()
}

fn reference_models_match_pytorch(device: &Device, folder: &Path) {
    for name in ["mlp", "cnn", "separable"] {
        let model = Saved::read(&folder.join(format!("{name}.safetensors"))).model();
        let expected = Saved::read(&folder.join(format!("{name}.expected.safetensors")));
        let check = |key: &str, actual: &[f32]| {
            assert_max_relative(&format!("{name}: {key}"), actual, &expected.values(key), 2e-5);
        };
        let x: Vec<f32> = expected.values("x").into_iter().map(|value| value as f32).collect();
        let mut network = Network::new(device, &model, 8).unwrap();
        check("logits", &network.logits(&x).unwrap());
        let score = network.accumulate(&x, &expected.labels()).unwrap();
        check("loss", &[score.loss as f32]);
        assert_eq!((score.right, score.samples), (7, 8));
        for (key, gradient) in network.gradients().unwrap() {
            check(&format!("grad.{key}"), &gradient);
        }
        let mut sgd = Optimizer::new(&network, Method::Sgd).unwrap();
        sgd.step(&mut network, 0.05).unwrap();
        for _ in 1..5 {
            network.accumulate(&x, &expected.labels()).unwrap();
            sgd.step(&mut network, 0.05).unwrap();
        }
        for (key, weight) in network.weights().unwrap() {
            check(&format!("sgd5.{key}"), &weight);
        }
    }
}

/// Along a random direction in each tensor, for every way in which layers fuse or stand alone.
fn gradients_match_finite_differences(device: &Device) {
    let (input, labels) = (Shape::new(2, 5, 4), [1, 0]);
    let x = random_values(2 * input.elements(), 1);
    for layers in [
        "conv:4:k2x3:s2x1:psame:g2,sigmoid,avgpool:2:s1:p1,relu,flatten,dense:3,sigmoid",
        "depthwise:k2:d2,conv:3:k1,maxpool:2:s1,dropout:0.3,globalavgpool,dense:2",
        "dropout:0.2,dense:6,relu,dropout:0.4,dense:5,sigmoid,dropout:0.3,dense:3,dropout:0.1",
        "conv:2:k4,flatten",
    ] {
        let model = started(input, layers);
        let run = |model: &Model| {
            let mut network = Network::new(device, model, 2).unwrap().with_dropout_seed(5);
            (network.accumulate(&x, &labels).unwrap().loss, network)
        };
        let network = run(&model).1;
        let weights = network.weights().unwrap();
        let (mut exact, mut estimated) = (vec![], vec![]);
        for (key, gradient) in network.gradients().unwrap() {
            let direction = random_values(gradient.len(), 2);
            let loss_at = |distance: f64| {
                let moved = weights[&key].iter().zip(&direction).map(|(w, d)| w + distance * d);
                let mut model = model.clone();
                model.set_tensor(&key, &moved.collect::<Vec<_>>()).unwrap();
                run(&model).0
            };
            exact.push(gradient.iter().zip(&direction).map(|(g, d)| g * d).sum::<f64>());
            estimated.push((loss_at(1e-6) - loss_at(-1e-6)) / 2e-6);
        }
        assert!(exact.iter().all(|slope| slope.abs() > 1e-6), "{layers}: {exact:?}");
        assert_max_relative(layers, &exact, &estimated, 1e-7);
    }
}

fn a_batch_in_parts_gives_the_same_gradients(device: &Device) {
    let model = started(Shape::flat(7), "dense:9,relu,dropout:0.5,dense:3");
    let (x, labels) = (random_values(5 * 7, 1), [0, 1, 2, 1, 0]);
    let mut whole = Network::new(device, &model, 5).unwrap();
    whole.accumulate(&x, &labels).unwrap();

    let mut parts = Network::new(device, &model, 3).unwrap();
    parts.accumulate(&x[..7], &[2]).unwrap();
    parts.clear_gradients();
    parts.accumulate(&x[..7], &labels[..1]).unwrap();
    parts.accumulate(&x[7..], &labels[1..]).unwrap();
    let [whole, parts] = [whole, parts].map(|network| joined(network.gradients().unwrap()));
    assert_max_relative("gradients", &parts, &whole, 1e-13);
}

fn one_seed_gives_one_mask_on_every_device(device: &Device) {
    const UNITS: usize = 301;
    let model = started(Shape::flat(1), &format!("dense:{UNITS},dropout:0.5,dense:2"));
    // A dropped unit's bias gets no gradient. A rate of zero moves on to the next step's mask.
    let masks = |device: &Device, seed| {
        let mut network = Network::<f32>::new(device, &model, 1).unwrap().with_dropout_seed(seed);
        let mut sgd = Optimizer::new(&network, Method::Sgd).unwrap();
        [(); 2].map(|()| {
            network.accumulate(&[0.0], &[0]).unwrap();
            let biases = network.gradients().unwrap().remove("0.bias").unwrap();
            sgd.step(&mut network, 0.0).unwrap();
            biases.into_iter().map(|gradient| gradient == 0.0).collect::<Vec<_>>()
        })
    };
    let [first, second] = masks(device, u64::MAX);
    assert!((120..180).contains(&first.iter().filter(|&&dropped| dropped).count()));
    assert_ne!(first, second);
    assert_ne!(first, masks(device, 1)[0]);
    assert_eq!([first, second], masks(&Device::cpu(), u64::MAX));

    let plain = started(Shape::flat(1), &format!("dense:{UNITS},dense:2"));
    let logits = |model| Network::new(device, model, 1).unwrap().logits(&[1.0_f32]).unwrap();
    assert_exact("a prediction drops nothing", &logits(&model), &logits(&plain));
}

fn the_loss_is_stable_for_any_number_of_classes(device: &Device) {
    // So many rows that a block takes several turns.
    let many = if device.kind() == DeviceKind::Emulator { 301 } else { 20_001 };
    for (rows, classes) in [(1, 1), (70, 2), (many, 10), (5, 33), (3, 1031), (2, 5000)] {
        // Whole numbers far from zero: the exponentials would overflow, and winners tie.
        let x = random_values(rows * classes, 4);
        let x: Vec<f32> = x.into_iter().map(|value| (1e4 + 3.0 * value).round() as f32).collect();
        let (mut labels, mut loss, mut right) = (vec![], 0.0, 0);
        for (index, row) in x.chunks(classes).enumerate() {
            let largest = row.iter().copied().fold(0.0, f32::max);
            let first = row.iter().position(|&logit| logit == largest).unwrap();
            let last = row.iter().rposition(|&logit| logit == largest).unwrap();
            let label = [first, last, index % classes][index % 3];
            let sum: f64 = row.iter().map(|&logit| f64::from(logit - row[label]).exp()).sum();
            labels.push(label as u32);
            loss += sum.ln() / rows as f64;
            right += usize::from(label == first);
        }
        let model = Model::sequential(Shape::flat(classes), "flatten").unwrap();
        let score = Network::new(device, &model, rows).unwrap().accumulate(&x, &labels).unwrap();
        assert_eq!((score.right, score.samples), (right, rows), "{classes} classes");
        assert_max_relative("loss", &[score.loss], &[loss], 1e-6);
    }
}

fn pixels_are_normalised_and_the_short_batch_counts(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let (path, labels) = (folder.path().join("model"), vec![2, 0, 1, 1, 0]);
    for (mean, std) in [(vec![0.0], vec![1.0]), (vec![0.5, 0.4, -0.1], vec![0.2, 0.3, 2.0])] {
        let (channels, input) = (mean.len(), Shape::new(mean.len(), 3, 3));
        let pixel =
            |sample: usize, at: usize, channel: usize| (sample * 91 + at * 37 + channel * 59) as u8;
        let stored =
            (0..45 * channels).map(|i| pixel(i / channels / 9, i / channels % 9, i % channels));
        let data = Dataset::new(input, Samples::Pixels(stored.collect()), Some(labels.clone()));
        let x: Vec<f64> = (0..45 * channels)
            .map(|i| (pixel(i / 9 / channels, i % 9, i / 9 % channels), i / 9 % channels))
            .map(|(pixel, channel)| (f64::from(pixel) / 255.0 - mean[channel]) / std[channel])
            .collect();

        started(input, "dense:3").save(&path).unwrap();
        let mut overrides = Overrides::default();
        (overrides.mean, overrides.std) = (Some(mean), Some(std));
        let mut network =
            Network::new(device, &Model::load(&path, &overrides).unwrap(), 2).unwrap();
        let expected = network.accumulate(&x, &labels).unwrap();
        let score = network.evaluate(data.unwrap()).unwrap();
        assert_eq!((score.right, score.samples), (expected.right, 5));
        assert_max_relative("loss", &[score.loss], &[expected.loss], 1e-14);
    }
}

fn misfit_samples_and_labels_are_refused(device: &Device) {
    let model = started(Shape::flat(2), "dense:3");
    let mut network = Network::<f32>::new(device, &model, 4).unwrap();
    let mut sgd = Optimizer::new(&network, Method::Sgd).unwrap();
    let unweighted = Model::sequential(Shape::flat(2), "dense:3").unwrap();
    for (error, cause) in [
        (network.logits(&[0.0; 3]).err(), "3 values do not make whole samples"),
        (network.accumulate(&[0.0; 4], &[0]).err(), "1 labels for 2 samples"),
        (network.accumulate(&[0.0; 4], &[0, 3]).err(), "sample 2 has the label 3"),
        (network.gradients().err(), "no gradients"),
        (sgd.step(&mut network, 0.1).err(), "no gradients"),
        (Network::<f32>::new(device, &model, 0).err(), "batch size is zero"),
        (Network::<f32>::new(device, &model, usize::MAX).err(), "past the limit"),
        (Network::<f32>::new(device, &unweighted, 1).err(), "layer 0 has no weights yet"),
    ] {
        let message = error.expect(cause).to_string();
        assert!(message.contains(cause), "{message}");
    }
}

/// Takes two batches through `model`, of which the second is short, and compares all that they give
/// with the CPU's in `f64`. Returns the number of fused launches.
fn heads_launched<T: Real + Into<f64>>(
    device: &Device,
    model: &Model,
    batch: usize,
    tolerance: f64,
) -> usize {
    let classes = model.output_shape().elements() as u32;
    let labels = Vec::from_iter((0..2 * batch as u32 - 2).map(|sample| sample * 7 % classes));
    let x = random_values(model.input_shape().elements() * labels.len(), 4);
    let x = Vec::from_iter(x.into_iter().map(|value| T::from(value).unwrap()));
    let exact_x = Vec::from_iter(x.iter().map(|&value| value.into()));

    let mut network = Network::<T>::new(device, model, batch).unwrap();
    let mut exact = Network::<f64>::new(&Device::cpu(), model, batch).unwrap();
    let (kernels, score) = device.trace(|| network.accumulate(&x, &labels).unwrap());
    let expected = exact.accumulate(&exact_x, &labels).unwrap();
    let layers = model.layer_list().unwrap();
    assert_eq!((score.right, score.samples), (expected.right, labels.len()), "{layers}");
    let assert_close = |what: &str, actual: &[f64], expected: &[f64]| {
        assert_max_relative(&format!("{layers}: {what}"), actual, expected, tolerance);
        approx::assert_abs_diff_eq!(actual, expected, epsilon = tolerance);
    };
    assert_close("the loss", &[score.loss], &[expected.loss]);
    let gradients = network.gradients().unwrap();
    for (key, expected) in exact.gradients().unwrap() {
        let actual = Vec::from_iter(gradients[&key].iter().map(|&value| value.into()));
        assert_close(&key, &actual, &expected);
    }
    let count = |start| kernels.iter().filter(|name| name.starts_with(start)).count();
    assert_eq!(count("head") + count("cross_entropy"), 2, "{layers}: {kernels:?}");
    count("head")
}

/// A model whose biases are not zero, and absent from the layer with the key `unbiased`.
fn with_biases(input: Shape, layers: &str, unbiased: Option<&str>) -> Model {
    let weights =
        Network::<f64>::new(&Device::cpu(), &started(input, layers), 1).unwrap().weights();
    let mut model = Model::sequential(input, layers).unwrap();
    for (key, values) in weights.unwrap() {
        match key.strip_suffix(".bias") {
            None => model.set_tensor(&key, &values).unwrap(),
            layer if layer == unbiased => {}
            Some(_) => model.set_tensor(&key, &random_values(values.len(), 5)).unwrap(),
        }
    }
    model
}

fn the_last_layer_and_the_loss_are_one_launch(device: &Device) {
    for (layers, batch) in [
        ("dense:516,relu,dropout:0.3,dense:16", 5),
        ("dense:2048,relu,dense:13", 3),
        ("dense:12,sigmoid,dense:3", 149),
        ("dense:4,dense:1", 9),
        ("dense:8,dense:2", 33),
        ("dropout:0.2,dense:5,sigmoid,dense:8,relu,flatten,dropout:0.5,dense:5", 3),
        ("conv:3:k1,dropout:0.2,conv:8:k2,relu,conv:4:k1", 4),
    ] {
        let model = with_biases(Shape::new(1, 2, 2), layers, None);
        assert_eq!(heads_launched::<f64>(device, &model, batch, 1e-13), 2, "{layers}");
        assert_eq!(heads_launched::<f32>(device, &model, batch, 2e-5), 2, "{layers}");
    }
}

fn any_other_ending_is_launched_in_parts(device: &Device) {
    for (layers, unbiased) in [
        ("dense:3", None),
        ("dense:8,relu,dense:3", Some("0")),
        ("dense:8,relu,dense:3", Some("2")),
        ("dense:6,relu,dense:3", None),
        ("dense:2052,relu,dense:3", None),
        ("dense:8,relu,dense:17", None),
        ("dense:8,dropout:0.3,dense:3", None),
        ("dense:8,sigmoid,dropout:0.3,dense:3", None),
        ("dense:8,relu,dense:3,dropout:0.3", None),
        ("dense:8,relu,dense:3,sigmoid", None),
        ("conv:4:k1,relu,dense:3", None),
        ("conv:8:k2,relu,conv:4:k1:g2", None),
        ("conv:8:k2,relu,conv:3:k3:p1", None),
    ] {
        let model = with_biases(Shape::new(1, 2, 2), layers, unbiased);
        assert_eq!(heads_launched::<f64>(device, &model, 5, 1e-13), 0, "{layers}");
    }
}
