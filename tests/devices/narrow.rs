//! Depthwise, grouped and skinny layers: those that are too narrow for a GEMM's tiles.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;
use warpsmith::tensor::{Activation, Padding};
use warpsmith::{Device, DeviceKind, Precision};

use crate::case::{Case, HALVES};
use crate::not_finite::assert_infinities_stay_in_their_sums;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let runs_kernels = |target: &Target| target.tier.is_some();
    suite.on(runs_kernels, random_windows_are_exact);
    suite.on(Target::has_tensor_cores, random_windows_are_exact_on_tensor_cores);
    suite.on(runs_kernels, large_filters_are_exact_and_accurate);
    suite.on(runs_kernels, all_groups_run_in_one_launch);
    suite.on(runs_kernels, products_with_few_rows_are_exact);
    suite.on(runs_kernels, an_infinity_reaches_only_the_sums_that_it_is_in);
}

fn random_windows_are_exact(device: &Device) {
    let per_group = [[1, 1], [1, 1], [1, 1], [1, 2], [1, 4], [2, 2], [4, 4], [8, 4], [3, 5]];
    check_random_windows(device, 40, &per_group);
    for precision in [Precision::F64, Precision::Bf16, Precision::F16] {
        check_random_windows(&device.with_precision(precision), 5, &per_group);
    }
}

fn random_windows_are_exact_on_tensor_cores(device: &Device) {
    for precision in [Precision::Tf32, Precision::Bf16, Precision::F16] {
        let device = &device.with_precision(precision);
        check_random_windows(device, 6, &[[8, 8], [16, 16], [32, 16], [16, 48]]);
        Case::conv(1, [32, 32], [5, 9], 3).grouped(2).check_accuracy(device);
    }
}

/// A GPU takes ten times as many cases. `per_group` has choices of input and output channels.
fn check_random_windows(device: &Device, cases: u64, per_group: &[[usize; 2]]) {
    for seed in 0..if device.kind() == DeviceKind::Emulator { cases } else { 10 * cases } {
        let random = &mut Pcg64::seed_from_u64(seed);
        let mut pair = |sizes: &[usize]| [0; 2].map(|_| *sizes.choose(random).unwrap());
        let (filter, dilation) = (pair(&[1, 2, 3, 3, 5, 7, 9]), pair(&[1, 1, 1, 2, 3]));
        let (stride, size) = (pair(&[1, 1, 1, 2, 2, 3]), pair(&[1, 4, 7, 9, 15]));
        let [inputs, outputs] = *per_group.choose(random).unwrap();
        let groups = *[2, 3, 4, 4, 8, 36].choose(random).unwrap();
        let groups = if inputs > 1 { groups.min(3) } else { groups };
        let layer =
            Case::conv(random.random_range(1..=2), [inputs, outputs].map(|n| n * groups), size, 1);
        Case { filter, dilation, stride, ..layer.grouped(groups) }.check_exact(device);
    }
}

/// Their weights pass through shared memory in several stages.
fn large_filters_are_exact_and_accurate(device: &Device) {
    let grouped = Case { filter: [13, 11], ..Case::conv(1, [16, 32], [3, 4], 1).grouped(4) };
    for case in
        [Case::depthwise(1, 32, [3, 4], [31, 31]), Case::depthwise(1, 3, [7, 9], [31, 29]), grouped]
    {
        case.check_exact(device);
    }
    Case::depthwise(1, 4, [16, 16], [31, 31]).check_accuracy(device);
    // Past 4,096 weights in a filter, the weight gradient is a GEMM.
    Case { filter: [27, 26], ..Case::conv(1, [12, 2], [2, 3], 1).grouped(2) }.check_exact(device);
}

fn all_groups_run_in_one_launch(device: &Device) {
    // The channels of a group, read and written, and the filter.
    for ([inputs, outputs], filter) in
        [([2, 2], 3), ([16, 16], 3), ([32, 32], 3), ([36, 33], 2), ([64, 64], 1), ([68, 72], 1)]
    {
        for precision in [Precision::F32, Precision::Tf32, Precision::F64] {
            let device = &device.with_precision(precision);
            let case = Case::conv(1, [3 * inputs, 3 * outputs], [3, 4], filter).grouped(3);
            let (mut kernels, ()) = device.trace(|| case.check_forward_exact(device));
            kernels.retain(|name| !name.starts_with("sum_partials"));
            assert_eq!(kernels.len(), 1, "{case:?} ran {kernels:?}");
            case.strided(if precision == Precision::F32 { 2 } else { 1 }).check_exact(device);
        }
    }
}

fn products_with_few_rows_are_exact(device: &Device) {
    for (rows, inputs, outputs) in [
        (1, 2052, 7),
        (1, 131, 130),
        (3, 128, 133),
        (8, 260, 12),
        (15, 132, 9),
        (9, 68, 132),
        (33, 300, 129),
        (2, 5, 2100),
    ] {
        for precision in [Precision::F32, Precision::Tf32, Precision::F64, HALVES[rows % 2]] {
            Case::dense(rows, inputs, outputs).check_exact(&device.with_precision(precision));
        }
    }
}

/// Tiles and steps hang over the edges, where the kernels fill in zeros.
fn an_infinity_reaches_only_the_sums_that_it_is_in(device: &Device) {
    let grouped = Case::conv(1, [8, 8], [6, 9], 3).grouped(2);
    let dense = Case::dense(9, 68, 130);
    let in_tf32 = &device.with_precision(Precision::Tf32);
    for (device, case) in [
        (device, Case::depthwise(1, 4, [6, 9], [3, 3])),
        (device, Case::depthwise(1, 3, [7, 10], [5, 4])),
        (device, grouped),
        (device, dense),
        (in_tf32, Case::conv(1, [32, 32], [4, 5], 3).grouped(2)),
        (in_tf32, Case::conv(1, [24, 24], [4, 5], 3).grouped(3)),
        (&device.with_precision(Precision::Bf16), Case::depthwise(1, 4, [6, 9], [3, 3])),
    ] {
        for stride in [1, 2] {
            // An activation has the GEMMs work their NaNs out again.
            let case = Case {
                padding: Padding::Even([0, 0]),
                activation: Activation::Relu,
                ..case.strided(stride)
            };
            assert_infinities_stay_in_their_sums(device, case, &[]);
        }
    }
}
