//! NaN and infinite inputs: each gives PyTorch's value or a clear error.

use warpsmith::tensor::{Activation, Layout, Padding, Tensor, cross_entropy};
use warpsmith::{
    Composite, Dataset, Device, Error, Explainer, Method, Model, Network, Optimizer, Precision,
    Recipe, Samples, Shape, Tier, Trainer,
};

use crate::case::{Case, Kind, in_type_of};
use crate::choice::filling;
use crate::saved::Saved;
use crate::small::{self, INPUT, LAYERS};
use crate::suite::{Suite, Target};

/// From tests/fixtures/make_not_finite.py, which has the same cases.
const FIXTURE: &[u8] = include_bytes!("../fixtures/not_finite.safetensors");
const POISONS: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const LABELS: [u32; 3] = [0, 2, 1];

pub fn register(suite: &mut Suite) {
    suite.everywhere(layers_follow_pytorch);
    suite.on(Target::has_tensor_cores, an_infinite_pixel_keeps_to_its_windows);
    suite.on(Target::is_hopper, an_infinite_weight_spares_what_it_does_not_reach);
    suite.everywhere(the_loss_follows_pytorch);
    suite.everywhere(a_relu_follows_pytorch);
    suite.everywhere(a_network_follows_pytorch);
    suite.everywhere(a_sample_spoils_its_own_explanation_alone);
    suite.everywhere(a_sample_stops_the_trainer_and_spares_the_device);
}

/// The inputs of a case with one poison in one of them, and all that PyTorch made of them.
struct Poisoned {
    key: String,
    inputs: Vec<Vec<f64>>,
    expected: Vec<f64>,
}

impl Poisoned {
    /// For inputs of these lengths, each poison in the middle of each of `places`.
    fn all(name: &str, lens: &[usize], places: &[usize]) -> Vec<Self> {
        let saved = Saved::new(FIXTURE);
        let mut values = saved.values(&format!("{name}.in")).into_iter();
        let clean =
            Vec::from_iter(lens.iter().map(|&len| Vec::from_iter(values.by_ref().take(len))));
        let poisoned = |place: usize, poison| {
            let (key, mut inputs) = (format!("{name}.{place}.{poison}"), clean.clone());
            inputs[place][lens[place] / 2] = poison;
            Self { expected: saved.values(&key), key, inputs }
        };
        places.iter().flat_map(|&place| POISONS.map(|poison| poisoned(place, poison))).collect()
    }

    #[track_caller]
    fn assert_matched_by(&self, results: &[f64]) {
        assert_eq!(results.len(), self.expected.len(), "{}", self.key);
        for (index, (&actual, &expected)) in results.iter().zip(&self.expected).enumerate() {
            let agrees = approx::abs_diff_eq!(actual, expected, epsilon = 1e-5)
                || !actual.is_finite() && !expected.is_finite();
            assert!(agrees, "{}[{index}] is {actual}, but PyTorch's is {expected}", self.key);
        }
    }
}

/// Poisons the input, the weight and the output's gradient in turn.
fn assert_layer_follows(device: &Device, name: &str, case: Case, outputs: usize) {
    let mut lens = Vec::from_iter(case.input_shapes().iter().map(|shape| shape.iter().product()));
    let last = lens.len();
    lens.push(outputs);
    let places = if last == 1 { &[0, 1][..] } else { &[0, 1, last] };
    for trial in Poisoned::all(name, &lens, places) {
        for precision in [Precision::F32, Precision::F64] {
            let run = if precision == Precision::F64 { Case::run::<f64> } else { Case::run::<f32> };
            let (device, inputs) = (&device.with_precision(precision), &trial.inputs[..last]);
            let output = [&trial.expected[..outputs], &trial.inputs[last]];
            let (y, gradients) = run(&case, device, inputs, Some(output));
            let results = [y, gradients.concat()].concat();
            trial.assert_matched_by(&results);
        }
    }
}

fn layers_follow_pytorch(device: &Device) {
    let dense = Case::dense(3, 5, 3).without_activation();
    let conv = Case::conv(1, [3, 3], [5, 5], 3).unpadded();
    let conv = Case { activation: Activation::Identity, layout: Layout::Nchw, ..conv };
    let separable = Kind::Separable { multiplier: 1, between: Activation::Identity };
    let pool = Case { padding: Padding::Even([1, 1]), ..conv.strided(2) };
    for (name, case, outputs) in [
        ("dense", dense, 9),
        ("sigmoid", Case { activation: Activation::Sigmoid, ..dense }, 9),
        ("conv", conv, 27),
        ("strided", conv.strided(2), 12),
        ("depthwise", conv.grouped(3), 27),
        ("separable", Case { kind: separable, ..conv }, 27),
        ("max", Case { kind: Kind::MaxPool, ..pool }, 27),
        ("max2", Case { kind: Kind::MaxPool, filter: [2, 2], ..conv.strided(2) }, 12),
        ("average", Case { kind: Kind::AveragePool, ..pool }, 27),
    ] {
        assert_layer_follows(device, name, case, outputs);
    }
}

/// Makes the last input infinite, and then the first and the last weight, in a layer that must run on `kernels`.
#[track_caller]
pub fn assert_infinities_stay_in_their_sums(device: &Device, case: Case, kernels: &[&str]) {
    let (run, nearest) = in_type_of(device.precision());
    let ones =
        Vec::from_iter(case.input_shapes().iter().map(|shape| vec![1.0; shape.iter().product()]));
    let dy = vec![1.0; case.run::<f64>(&Device::cpu(), &ones, None).0.len()];
    for (input, index) in [(0, ones[0].len() - 1), (1, 0), (1, ones[1].len() - 1)] {
        let mut inputs = ones.clone();
        inputs[input][index] = f64::INFINITY;
        let (ran, found) = device.trace(|| run(&case, device, &inputs, Some([&dy, &dy])));
        let exact = case.run::<f64>(&Device::cpu(), &inputs, Some([&dy, &dy]));
        let [found, exact] = [found, exact].map(|(y, gradients)| {
            let finite = gradients
                .concat()
                .into_iter()
                .map(|value| value.is_finite().then(|| nearest(value)));
            (Vec::from_iter(y.into_iter().map(nearest)), Vec::from_iter(finite))
        });
        assert!(found == exact, "{case:?}, with input {input} infinite at {index}");
        let has_run = |start: &&str| ran.iter().any(|name| name.starts_with(start));
        assert!(kernels.iter().all(has_run), "{case:?} ran {ran:?}");
    }
}

/// A widened layer makes neighbouring pixels at once, and a short filter's tiles have padding.
fn an_infinite_pixel_keeps_to_its_windows(device: &Device) {
    let batch = filling(device, 5);
    let widening =
        if device.tier() == Some(Tier::Ampere) { Precision::Tf32 } else { Precision::F32 };
    for (outputs, kernel, precision) in
        [(5, "widen_weights_f32", widening), (4, "short_filter_forward", Precision::F32)]
    {
        let device = &device.with_precision(precision);
        let case = Case {
            activation: Activation::Identity,
            ..Case::conv(batch, [1, outputs], [13, 20], 3)
        };
        let shapes = case.input_shapes();
        let mut inputs =
            Vec::from_iter(shapes.iter().map(|shape| vec![1.0; shape.iter().product()]));
        inputs[0][45] = f64::INFINITY;
        let (kernels, (y, _)) = device.trace(|| case.run::<f32>(device, &inputs, None));
        assert!(kernels.contains(&kernel), "{kernels:?}");
        assert!(y == case.run::<f32>(&Device::cpu(), &inputs, None).0);
        assert_eq!(y.iter().filter(|value| value.is_infinite()).count(), 9 * outputs);
    }
}

/// Without padding, a filter's first tap never lies on the last two lines or columns.
fn an_infinite_weight_spares_what_it_does_not_reach(device: &Device) {
    let case = Case::conv(1, [1, 4], [5, 6], 3).unpadded().without_activation();
    let shapes = case.input_shapes();
    let mut inputs = Vec::from_iter(shapes.iter().map(|shape| vec![1.0; shape.iter().product()]));
    inputs[1][0] = f64::INFINITY;
    let ones = [1.0; 4 * 3 * 4];
    let dx = |device| case.run::<f32>(device, &inputs, Some([&ones, &ones])).1.swap_remove(0);
    let (kernels, found) = device.trace(|| dx(device));
    assert!(kernels.contains(&"single_channel_gradient_3x3"), "{kernels:?}");
    assert_eq!(found, dx(&Device::cpu()));
    assert_eq!(found.iter().filter(|value| value.is_finite()).count(), 5 * 6 - 3 * 4);
}

fn a_relu_follows_pytorch(device: &Device) {
    assert_layer_follows(device, "relu", Case::dense(3, 5, 3), 9);
}

fn the_loss_follows_pytorch(device: &Device) {
    for trial in Poisoned::all("loss", &[15], &[0]) {
        let logits = Vec::from_iter(trial.inputs[0].iter().map(|&logit| logit as f32));
        let logits = Tensor::from_slice(device, &[3, 5], &logits).unwrap();
        let found = cross_entropy(&logits, &LABELS).unwrap();
        let gradient = found.gradient.to_vec().unwrap().into_iter().map(f64::from);
        trial.assert_matched_by(&Vec::from_iter([found.loss].into_iter().chain(gradient)));
    }
}

/// The logits, the plain gradient's explanation, the loss, and the weights after a clipped step.
fn a_network_follows_pytorch(device: &Device) {
    const KEYS: [&str; 4] = ["0.weight", "0.bias", "3.weight", "3.bias"];
    for trial in Poisoned::all("network", &[75, 8, 2, 24, 3], &[0]) {
        let (x, weights) = trial.inputs.split_first().unwrap();
        let mut model = Model::sequential(INPUT, "conv:2:k2,relu,maxpool:2,dense:3").unwrap();
        KEYS.iter().zip(weights).for_each(|(key, values)| model.set_tensor(key, values).unwrap());
        let mut explainer = Explainer::new(device, &model, &Composite::gradient(), 3).unwrap();
        let mut network = Network::new(device, &model, 3).unwrap();
        let mut sgd = Optimizer::new(&network, Method::Sgd).unwrap().with_clip(0.25).unwrap();

        let mut results = network.logits(x).unwrap();
        results.extend(explainer.explain(x, Some(&[0; 3])).unwrap().relevance);
        results.push(network.accumulate(x, &LABELS).unwrap().loss);
        sgd.step(&mut network, 0.5).unwrap();
        let weights = network.weights().unwrap();
        results.extend(KEYS.iter().flat_map(|&key| &weights[key]));

        trial.assert_matched_by(&results);
    }
}

fn a_sample_spoils_its_own_explanation_alone(device: &Device) {
    let (model, clean, len) = (small::model(INPUT, LAYERS), small::samples(INPUT, 5), 25);
    let mut x = clean.clone();
    (1..).zip(POISONS).for_each(|(sample, poison)| x[sample * len + len / 2] = poison as f32);
    for rules in ["lrp0", "epsilon-gamma-box", "alpha-beta", "epsilon-plus-flat", "wsquare"] {
        let mut explainer = Explainer::new(device, &model, &rules.parse().unwrap(), 5).unwrap();
        let [spoilt, next] = [&x, &clean].map(|x| explainer.explain(x, None).unwrap());
        assert!(spoilt.targets.iter().all(|&target| target < 3), "{rules}: {spoilt:?}");
        let maps = spoilt.relevance.chunks(len).zip(next.relevance.chunks(len));
        for (sample, (map, next)) in maps.enumerate() {
            let is_finite = |map: &[f32]| map.iter().all(|relevance| relevance.is_finite());
            let is_right = if (1..=3).contains(&sample) { !is_finite(map) } else { map == next };
            assert!(is_right && is_finite(next), "{rules}, sample {sample}: {map:?}, {next:?}");
        }
    }
}

fn a_sample_stops_the_trainer_and_spares_the_device(device: &Device) {
    let model = small::model(Shape::flat(2), "dense:4,relu,dense:3");
    for poison in POISONS {
        let samples = Samples::F64(vec![1.0, 2.0, poison, 3.0, 4.0, 5.0]);
        let data = Dataset::new(Shape::flat(2), samples, Some(LABELS.into())).unwrap();
        let score = Network::<f32>::new(device, &model, 2).unwrap().evaluate(data.clone());
        assert!(!score.unwrap().loss.is_finite(), "{poison}");
        let trainer = Trainer::<f32>::new(device, &model, data, &Recipe::for_samples(3));
        let outcome = trainer.unwrap().run_epoch();
        assert!(matches!(outcome, Err(Error::Numerical(_))), "{poison}: {outcome:?}");
    }
    assert!(small::train(device).weights.iter().all(|weight| weight.is_finite()));
}
