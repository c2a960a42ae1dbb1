//! Every operation against the CPU in `f64`, at chosen and at random shapes.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::tensor::{Activation, Layout, Padding};
use warpsmith::{Device, DeviceKind, Precision};

use crate::case::{Case, Kind, signed};
use crate::compare::{assert_exact, assert_max_relative};
use crate::suite::Suite;

const PRECISIONS: [Precision; 6] = [
    Precision::F32,
    Precision::Tf32,
    Precision::F64,
    Precision::Ieee,
    Precision::Bf16,
    Precision::F16,
];

/// Channels that fill vectors and tiles.
const ALIGNED: [Case; 8] = [
    Case::dense(128, 64, 128),
    Case::conv(2, [32, 64], [8, 4], 3),
    Case::conv(1, [32, 32], [8, 8], 3).strided(2),
    Case::conv(2, [64, 32], [4, 8], 1),
    Case::conv(1, [64, 64], [4, 4], 3).grouped(2),
    Case::conv(2, [32, 32], [8, 8], 3).grouped(32),
    Case::conv(1, [32, 64], [8, 8], 3).separable(1),
    Case::conv(1, [32, 32], [12, 8], 3).separable(1).strided(2),
];

/// Sizes that end inside a vector or a tile.
const ODD: [Case; 10] = [
    Case::dense(131, 37, 67),
    Case::dense(3, 259, 33),
    Case::conv(2, [1, 33], [11, 9], 5),
    Case::conv(1, [3, 35], [15, 13], 7).strided(2),
    Case::conv(1, [9, 33], [7, 6], 4).strided(3),
    Case::conv(3, [5, 33], [2, 3], 7),
    Case::conv(2, [35, 33], [5, 3], 1).strided(2),
    Case::conv(2, [9, 33], [5, 7], 3).grouped(3),
    Case::conv(2, [11, 33], [7, 5], 3).grouped(11),
    Case::conv(2, [17, 35], [5, 7], 3).separable(2),
];

pub fn register(suite: &mut Suite) {
    suite.everywhere(aligned_shapes_are_exact_on_whole_numbers);
    suite.everywhere(odd_shapes_are_exact_on_whole_numbers);
    suite.everywhere(each_precision_keeps_its_bound);
    suite.everywhere(random_layers_are_exact_on_whole_numbers);
    suite.everywhere(random_layers_are_accurate);
    suite.everywhere(random_pools_agree);
    suite.everywhere(common_pools_and_wide_layouts_are_exact);
    suite.everywhere(gradients_match_finite_differences);
    suite.everywhere(a_second_run_gives_the_same_bits);
    suite.on(|target| target.kind == DeviceKind::Cpu, no_bit_depends_on_the_thread_count);
}

fn in_each_precision(device: &Device, cases: &[Case], check: fn(&Case, &Device)) {
    for precision in PRECISIONS {
        cases.iter().for_each(|case| check(case, &device.with_precision(precision)));
    }
}

fn aligned_shapes_are_exact_on_whole_numbers(device: &Device) {
    in_each_precision(device, &ALIGNED, Case::check_exact);
}

fn odd_shapes_are_exact_on_whole_numbers(device: &Device) {
    in_each_precision(device, &ODD, Case::check_exact);
}

fn each_precision_keeps_its_bound(device: &Device) {
    let cases = [ALIGNED[0], ALIGNED[2], ALIGNED[6], ODD[0], ODD[4], ODD[8]];
    in_each_precision(device, &cases, Case::check_accuracy);
}

fn random_layers_are_exact_on_whole_numbers(device: &Device) {
    for seed in seeds(device, 0) {
        let case = random_layer(seed, &[Activation::Identity, Activation::Relu]);
        case.check_exact(&device.with_precision(PRECISIONS[seed as usize % PRECISIONS.len()]));
    }
}

fn random_layers_are_accurate(device: &Device) {
    for seed in seeds(device, 1000) {
        let case =
            random_layer(seed, &[Activation::Identity, Activation::Relu, Activation::Sigmoid]);
        let precision = if seed % 4 == 0 { Precision::F64 } else { Precision::F32 };
        case.check_accuracy(&device.with_precision(precision));
    }
}

fn random_pools_agree(device: &Device) {
    for seed in seeds(device, 2000) {
        let precision = PRECISIONS[seed as usize % PRECISIONS.len()];
        let (case, device) = (random_pool(seed), device.with_precision(precision));
        // Five values make many ties.
        Case { kind: Kind::MaxPool, ..case }.check_exact(&device);
        Case { kind: Kind::AveragePool, ..case }.check_accuracy(&device);
    }
}

/// The shapes that have kernels of their own, which the random ones seldom meet.
fn common_pools_and_wide_layouts_are_exact(device: &Device) {
    let pool = |channels, size| Case {
        kind: Kind::MaxPool,
        ..Case::conv(2, [channels; 2], size, 2).strided(2).unpadded()
    };
    let pools = [pool(8, [6, 4]), pool(4, [5, 7]), pool(3, [3, 4]), pool(37, [9, 8])];
    let flipped = Case { flipped: true, ..Case::conv(1, [20, 3], [5, 7], 6) };
    let cases = [&pools[..], &[flipped]].concat();
    let cases = [Layout::Nhwc, Layout::Nchw]
        .map(|layout| cases.iter().map(move |&case| Case { layout, ..case }));
    in_each_precision(device, &Vec::from_iter(cases.into_iter().flatten()), Case::check_exact);
}

/// Along a random direction, the change in `Σ y·dy` is the gradient's dot product with it.
fn gradients_match_finite_differences(device: &Device) {
    const STEP: f64 = 1e-6;
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let layers =
        (3000..3010).map(|seed| random_layer(seed, &[Activation::Relu, Activation::Sigmoid]));
    let pools = [Kind::MaxPool, Kind::AveragePool].map(|kind| Case { kind, ..random_pool(3001) });
    let (device, mut random) = (&device.with_precision(Precision::F64), Pcg64::seed_from_u64(2));
    for case in layers.chain(pools) {
        let given = case.expected(signed);
        let gradients = case.run::<f64>(device, &given.inputs, Some([&given.y, &given.dy])).1;
        let (mut measured, mut predicted) = (Vec::new(), Vec::new());
        for (input, gradient) in gradients.iter().enumerate() {
            let direction: Vec<_> = gradient.iter().map(|_| signed(&mut random)).collect();
            let loss = |step: f64| {
                let mut inputs = given.inputs.clone();
                inputs[input].iter_mut().zip(&direction).for_each(|(x, along)| *x += step * along);
                dot(&case.run::<f64>(device, &inputs, None).0, &given.dy)
            };
            measured.push((loss(STEP) - loss(-STEP)) / (2.0 * STEP));
            predicted.push(dot(gradient, &direction));
        }
        assert_max_relative(&format!("{case:?}"), &predicted, &measured, 1e-7);
    }
}

fn all_results(case: &Case, device: &Device) -> Vec<f64> {
    let given = case.expected(signed);
    let (y, gradients) = case.run::<f32>(device, &given.inputs, Some([&given.y, &given.dy]));
    [y, gradients.concat()].concat()
}

fn a_second_run_gives_the_same_bits(device: &Device) {
    for case in [Case::dense(1500, 8, 8), ODD[2], ODD[8]] {
        assert_exact("results", &all_results(&case, device), &all_results(&case, device));
    }
}

fn no_bit_depends_on_the_thread_count(device: &Device) {
    let images = Case::conv(5, [24, 48], [19, 21], 3);
    for case in [Case::dense(70, 700, 300), images, images.grouped(24), images.separable(2)] {
        let [one, three, eight] = [1, 3, 8].map(|threads| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| all_results(&case, &Device::cpu().with_precision(Precision::F32)))
        });
        assert_exact("three threads", &three, &one);
        assert_exact("eight threads", &eight, &one);
        assert_exact("the default", &all_results(&case, device), &one);
    }
}

/// The emulator is slow, so it tries fewer.
fn seeds(device: &Device, first: u64) -> std::ops::Range<u64> {
    first..first + if device.kind() == DeviceKind::Emulator { 60 } else { 450 }
}

/// Draws the whole geometry. `widest_padding` gets the filter's span.
fn random_window(random: &mut Pcg64, widest_padding: fn(usize) -> usize) -> Case {
    let mut pair = |sizes: &[usize]| [0; 2].map(|_| *sizes.choose(random).unwrap());
    let (filter, dilation) = (pair(&[1, 1, 2, 3, 3, 4, 5]), pair(&[1, 1, 1, 2, 3]));
    let (stride, size) = (pair(&[1, 1, 1, 2, 2, 3, 4]), pair(&[1, 2, 3, 5, 6, 8, 11]));
    let span = [0, 1].map(|axis| (filter[axis] - 1) * dilation[axis] + 1);
    let mut border = || span.map(|span| random.random_range(0..=widest_padding(span)));
    let (before, after) = (border(), border());
    let (padding, border) = match random.random_range(0..3) {
        0 => (Padding::Same, span),
        1 => (Padding::Even(before), before.map(|side| 2 * side)),
        _ => (Padding::Uneven { before, after }, [0, 1].map(|axis| before[axis] + after[axis])),
    };
    Case {
        size: [0, 1].map(|axis| size[axis].max(span[axis].saturating_sub(border[axis]))),
        filter,
        stride,
        dilation,
        padding,
        layout: if random.random() { Layout::Nchw } else { Layout::Nhwc },
        flipped: random.random(),
        bias: random.random_bool(0.8),
        ..Case::conv(random.random_range(1..=3), [1, 1], size, 1)
    }
}

fn random_layer(seed: u64, activations: &[Activation]) -> Case {
    let random = &mut Pcg64::seed_from_u64(seed);
    let case = random_window(random, |span| span.min(4));
    let case = Case { activation: *activations.choose(random).unwrap(), ..case };
    let [inputs, outputs] = [0; 2].map(|_| *[1, 2, 3, 4, 5, 8, 13, 16, 32].choose(random).unwrap());
    let few = random.random_range(1..=3);
    let between = *[Activation::Identity, Activation::Relu].choose(random).unwrap();
    let [batch, features] = [0; 2].map(|_| random.random_range(1..=70));
    let (kind, inputs, outputs) = match random.random_range(0..6) {
        0 => return Case { kind: Kind::Dense, batch, inputs: features, outputs, ..case },
        1 | 2 => (Kind::Conv { groups: 1 }, inputs, outputs),
        3 => {
            (Kind::Conv { groups: few + 1 }, inputs.min(8) * (few + 1), outputs.min(8) * (few + 1))
        }
        4 => (Kind::Conv { groups: inputs }, inputs, inputs * few),
        _ => (Kind::Separable { multiplier: few, between }, inputs, outputs),
    };
    Case { kind, inputs, outputs, ..case }
}

fn random_pool(seed: u64) -> Case {
    let random = &mut Pcg64::seed_from_u64(seed);
    let case = random_window(random, |span| span / 2);
    // With the image as large as the dilation, every window holds some of it.
    let size = [0, 1].map(|axis| case.size[axis].max(case.dilation[axis]));
    Case { inputs: *[1, 2, 3, 4, 8, 33, 36].choose(random).unwrap(), size, ..case }
}
