//! What is fused around batch norms and sums gives what the separate layers would.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::{Device, Init, Model, ModelBuilder, Network, Precision, Real, Shape};

use crate::choice::filling;
use crate::compare::{assert_max_relative, assert_norm_ratio};
use crate::small::{flat_weights, model as started, samples};
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    suite.everywhere(a_batch_norm_s_activation_and_pool_act_as_separate_layers);
    suite.everywhere(random_residual_graphs_have_the_gradients_of_their_loss);
    suite.on(|target| target.tier.is_some(), a_residual_block_copies_nothing);
    suite.on(|target| target.tier.is_some(), shortcuts_of_every_kind_follow_the_cpu);
    suite.on(Target::has_tensor_cores, a_convolution_makes_the_statistics);
}

/// A step's loss, its gradients, and the weights and statistics that it leaves.
fn step<T: Real + Into<f64>>(device: &Device, model: &Model, x: &[f32]) -> [Vec<f64>; 3] {
    let batch = x.len() / model.input_shape().elements();
    let x = Vec::from_iter(x.iter().map(|&x| T::from(x).unwrap()));
    let mut network = Network::new(device, model, batch).unwrap();
    let labels = Vec::from_iter((0..batch as u32).map(|sample| sample % 2));
    let loss = network.accumulate(&x, &labels).unwrap().loss;
    let gradients = network.gradients().unwrap().into_values().flatten().map(Into::into);
    [vec![loss], gradients.collect(), flat_weights(&network).into_iter().map(Into::into).collect()]
}

/// A slice of all channels changes nothing, but keeps the layers on either side of it apart.
fn a_batch_norm_s_activation_and_pool_act_as_separate_layers(device: &Device) {
    let tails = [
        "relu,maxpool:3:s2:p1",
        "relu6,maxpool:2",
        "maxpool:4x5:s1,relu",
        "maxpool:2:ceil,tanh",
        "relu6",
        "silu,maxpool:2",
        "leakyrelu:0.2,relu",
        "sigmoid",
    ];
    for (tail, channels) in tails.into_iter().flat_map(|tail| [(tail, 4), (tail, 5)]) {
        let input = Shape::new(2, 5, 7);
        let [fused, apart] = ["identity".into(), format!("slice:0:{channels}")].map(|gap| {
            let layers = format!("conv:{channels}:k1,batchnorm,{gap},{tail},dense:2");
            let mut model = started(input, &layers);
            let scales = [4.0, -3.0, 0.0, 0.5, -0.1];
            model.set_tensor("1.weight", &scales[..channels]).unwrap();
            model.set_tensor("1.bias", &[3.0, 0.3, 0.2, -0.4, 0.0][..channels]).unwrap();
            model
        });
        // Equal pixels make ties, which the first must win.
        let x = Vec::from_iter(samples(input, 3).into_iter().map(|x| (2.0 * x).round()));
        let expected = step::<f64>(&Device::cpu(), &apart, &x).concat();
        assert_max_relative(tail, &step::<f64>(device, &fused, &x).concat(), &expected, 1e-12);
        assert_max_relative(tail, &step::<f32>(device, &fused, &x).concat(), &expected, 1e-5);
    }
}

/// Sums of any earlier values, so that tensors are addends several times over, and inputs too.
fn random_residual_graphs_have_the_gradients_of_their_loss(device: &Device) {
    let (input, mut random) = (Shape::new(2, 2, 2), Pcg64::seed_from_u64(19));
    let (convs, sums) = (
        ["conv:2:k1", "conv:2:k1,batchnorm", "conv:2:k1,batchnorm,silu", "conv:2:k1,relu6"],
        ["add", "add,sigmoid", "add,relu", "add,dropout:0.3"],
    );
    for _ in 0..12 {
        let mut net = ModelBuilder::new(input).unwrap();
        let mut values = vec![net.layer("0", "conv:2:k1", &[net.input()]).unwrap()];
        for key in 1..9 {
            let (last, other) = (values[key - 1], *values.choose(&mut random).unwrap());
            let (layers, sum) =
                (convs.choose(&mut random).unwrap(), sums.choose(&mut random).unwrap());
            let branch = match random.random_bool(0.7) {
                true => *values.choose(&mut random).unwrap(),
                false => last,
            };
            let branch = net.layer(&format!("{key}.branch"), layers, &[branch]).unwrap();
            let joined = net.layer(&format!("{key}.join"), sum, &[branch, last]).unwrap();
            values.push(match random.random_bool(0.3) {
                true => net.layer(&format!("{key}.again"), "add", &[joined, other]).unwrap(),
                false => joined,
            });
        }
        let logits = net.layer("head", "dense:2", &[values[8]]).unwrap();
        let mut model = net.finish(logits).unwrap();
        model.initialize(Init::Lecun, 1).unwrap();

        let x = Vec::from_iter(samples(input, 2).into_iter().map(f64::from));
        let run = |device: &Device, model: &Model| {
            let mut network = Network::new(device, model, 2).unwrap();
            (network.accumulate(&x, &[0, 1]).unwrap().loss, network)
        };
        let network = run(device, &model).1;
        let (weights, gradients) = (network.weights().unwrap(), network.gradients().unwrap());
        let slopes = gradients.keys().map(|key| {
            let [above, below] = [1e-6, -1e-6].map(|distance| {
                let mut moved = model.clone();
                let values = Vec::from_iter(weights[key].iter().map(|value| value + distance));
                moved.set_tensor(key, &values).unwrap();
                run(&Device::cpu(), &moved).0
            });
            (above - below) / 2e-6
        });
        let found = Vec::from_iter(gradients.values().map(|each| each.iter().sum::<f64>()));
        assert_max_relative("gradients", &found, &Vec::from_iter(slopes), 1e-6);
    }
}

fn a_residual_block_copies_nothing(device: &Device) {
    let input = Shape::new(4, 4, 4);
    let mut net = ModelBuilder::new(input).unwrap();
    let mut x = net.layer("stem", "conv:4:k1,batchnorm,relu,maxpool:2", &[net.input()]).unwrap();
    for (key, shortcut) in [("a", "identity"), ("b", "conv:4:k1,batchnorm")] {
        let y = net.layer(key, "conv:4:k1,batchnorm,silu,conv:4:k1,batchnorm", &[x]).unwrap();
        x = net.layer(&format!("{key}.shortcut"), shortcut, &[x]).unwrap();
        x = net.layer(&format!("{key}.sum"), "add,relu", &[y, x]).unwrap();
    }
    let logits = net.layer("head", "dense:2", &[x]).unwrap();
    let mut model = net.finish(logits).unwrap();
    model.initialize(Init::He, 1).unwrap();
    let (kernels, _) = device.trace(|| step::<f32>(device, &model, &samples(input, 2)));
    assert!(kernels.contains(&"batch_norm_pool_gradient_f32"), "{kernels:?}");
    for unwanted in ["apply_f32", "activation_f32", "max_pool_f32"] {
        assert!(!kernels.contains(&unwanted), "{kernels:?}");
    }
}

/// The results are large enough for that, on either device. Their biases put them far from zero, where
/// a variance made of plain squares would cancel.
fn a_convolution_makes_the_statistics(device: &Device) {
    let batch = filling(device, 2);
    for (channels, layer, precision) in
        [(4, "conv:70:k1", Precision::F32), (3, "conv:68:k3:p1", Precision::Tf32)]
    {
        let input = Shape::new(channels, 32, 32);
        let mut model = started(input, &format!("{layer},batchnorm:m1,maxpool:2,globalavgpool"));
        let outputs = model.output_shape().elements();
        model.set_tensor("0.bias", &vec![300.0; outputs]).unwrap();
        let x = samples(input, batch);
        let statistics = |device: &Device| {
            let mut network = Network::new(device, &model, batch).unwrap();
            network.accumulate(&x, &vec![0; batch]).unwrap();
            let weights = network.weights().unwrap();
            let means = Vec::from_iter(weights["1.running_mean"].iter().map(|mean| mean - 300.0));
            [means, weights["1.running_var"].clone()]
        };
        let [found, expected] = [&device.with_precision(precision), &Device::cpu()].map(statistics);
        let farthest = found[0].iter().zip(&expected[0]).map(|(a, b)| (a - b).abs());
        assert!(farthest.fold(0.0, f32::max) < 1e-4, "{layer}");
        assert_norm_ratio(layer, &found[1], &expected[1], precision.tolerance().max(1e-5));
    }
}

/// A strided 1×1 layer's gradient is the first to reach a tensor, adds to another, and carries a sum's.
fn shortcuts_of_every_kind_follow_the_cpu(device: &Device) {
    for (channels, activation) in [(36, "relu"), (8, "relu6"), (4, "sigmoid"), (5, "identity")] {
        let (input, plain) = (Shape::new(2, 5, 4), format!("conv:{channels}:k1"));
        let mut net = ModelBuilder::new(input).unwrap();
        let first = net.input();
        let mut layer =
            |key: &str, layers: &str, inputs: &[_]| net.layer(key, layers, inputs).unwrap();
        let strided = format!("{plain}:s2x3");
        let x = layer("stem", &format!("{plain},{activation}"), &[first]);
        let [before, y] =
            [("before", &strided), ("branch", &plain)].map(|(key, conv)| layer(key, conv, &[x]));
        let carrying = layer("carrying", &strided, &[x]);
        let sum = layer("sum", &format!("add,{activation},{plain},{activation}"), &[y, x]);
        let again = layer("again", &format!("{plain},{plain}"), &[sum]);
        let last = layer("last", &format!("add,{activation},{strided}"), &[again, sum]);
        let logits = layer("head", "concat,dense:2", &[before, carrying, last]);
        let mut model = net.finish(logits).unwrap();
        model.initialize(Init::He, 1).unwrap();
        let x = Vec::from_iter(samples(input, 3).into_iter().map(|x| 3.0 * x));
        let [_, expected, _] = step::<f64>(&Device::cpu(), &model, &x);
        assert_max_relative(activation, &step::<f32>(device, &model, &x)[1], &expected, 2e-5);
    }
}
