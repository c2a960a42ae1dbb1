//! The error of each sum against Σ|a·b|, on data that is hard for one reason or another.

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::tensor::Activation;
use warpsmith::{Device, Precision};

use crate::case::Case;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(every_sum_keeps_its_bound);
    suite.everywhere(f32_tensors_get_the_best_they_can_when_f64_is_asked);
    suite.everywhere(short_sums_that_cancel_are_as_exact_as_ieee);
}

/// Makes the element at an index of the first or the second factor.
type Draw = fn(&mut Pcg64, usize, bool) -> f32;

const RANDOM: Draw = |random, _, _| random.random_range(-1.0..1.0);
const POSITIVE: Draw = |random, _, _| random.random_range(0.5..1.0);
/// A smooth picture under an edge filter.
const CANCELLING: Draw = |random, index, is_second| match is_second {
    false => random.random_range(0.48..0.52),
    true => [1.0, -2.0, 1.0][index % 3],
};
/// Each factor lies just short of a tie in TF32, so that all roundings go one way.
const ROUNDED_DOWN: Draw = |random, _, _| f32::from_bits(0x3f80_0fff - random.random_range(0..8));
/// A few large terms swallow the others.
const UNEVEN: Draw =
    |random, _, _| random.random_range(1.0..2.0) * 4_f32.powi(random.random_range(-6..6));

/// For the output and both gradients: each element's error and its Σ|a·b|.
fn errors(device: &Device, case: Case, draw: Draw) -> [Vec<(f64, f64)>; 3] {
    let case = Case { bias: false, activation: Activation::Identity, ..case };
    let (cpu, mut random) = (Device::cpu(), Pcg64::seed_from_u64(3));
    let mut values = |len, is_second| {
        Vec::from_iter((0..len).map(|index| f64::from(draw(&mut random, index, is_second))))
    };
    let shapes = case.input_shapes();
    let [x, w] = [0, 1].map(|input| values(shapes[input].iter().product(), input == 1));
    let dy = values(case.run::<f64>(&cpu, &[x.clone(), w.clone()], None).0.len(), false);
    let results = |device: &Device, change: fn(f64) -> f64, is_exact| {
        let [x, w, dy] =
            [&x, &w, &dy].map(|values| Vec::from_iter(values.iter().copied().map(change)));
        let run = if is_exact { Case::run::<f64> } else { Case::run::<f32> };
        let (y, gradients) = run(&case, device, &[x, w], Some([&dy, &dy]));
        [vec![y], gradients].concat()
    };
    let (actual, exact) = (results(device, |v| v, false), results(&cpu, |v| v, true));
    let scales = results(&cpu, f64::abs, true);
    [0, 1, 2].map(|pass| {
        let errors =
            actual[pass].iter().zip(&exact[pass]).map(|(actual, exact)| (actual - exact).abs());
        errors.zip(scales[pass].iter().copied()).collect()
    })
}

fn every_sum_keeps_its_bound(device: &Device) {
    for (case, terms) in [
        (Case::dense(2, 1, 65), [1, 65, 2]),
        (Case::dense(66, 64, 3), [64, 3, 66]),
        (Case::dense(5, 1500, 8), [1500, 8, 5]),
        (Case::conv(1, [8, 4], [9, 8], 3), [72, 36, 72]),
    ] {
        for precision in [Precision::Ieee, Precision::F32, Precision::Tf32] {
            for draw in [RANDOM, POSITIVE, CANCELLING, ROUNDED_DOWN, UNEVEN] {
                let passes = errors(&device.with_precision(precision), case, draw);
                for (sums, terms) in passes.into_iter().zip(terms) {
                    let bound = precision.error_bound(terms);
                    for (error, scale) in sums {
                        let share = error / scale;
                        assert!(
                            share <= bound,
                            "{precision}, {terms} terms: {share:e} is above {bound:e}"
                        );
                    }
                }
            }
        }
    }
}

fn f32_tensors_get_the_best_they_can_when_f64_is_asked(device: &Device) {
    let [f64, ieee] = [Precision::F64, Precision::Ieee]
        .map(|precision| errors(&device.with_precision(precision), Case::dense(4, 100, 4), RANDOM));
    assert_eq!(f64, ieee);
}

fn short_sums_that_cancel_are_as_exact_as_ieee(device: &Device) {
    let [forward, input_gradient, weight_gradient] = [0, 1, 2];
    for (case, pass) in [
        (Case::conv(1, [1, 1], [32, 32], 3).unpadded(), forward),
        (Case::conv(5, [3, 4], [14, 24], 3), forward),
        (Case::conv(5, [3, 5], [14, 24], 3), forward),
        (Case::conv(1, [7, 8], [9, 9], 3), forward),
        (Case::dense(40, 60, 8), forward),
        (Case::conv(1, [4, 16], [16, 16], 3).strided(2), input_gradient),
        (Case::dense(64, 12, 80), weight_gradient),
    ] {
        let [f32, ieee] = [Precision::F32, Precision::Ieee].map(|precision| {
            let sums = &errors(&device.with_precision(precision), case, CANCELLING)[pass];
            sums.iter().map(|(error, _)| error * error).sum::<f64>().sqrt()
        });
        assert!(f32 <= 4.0 * ieee, "{case:?}: {f32:e} against {ieee:e}");
    }
}
