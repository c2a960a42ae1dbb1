//! The sliced-K kernels, for products that are small or have few rows.

use warpsmith::{Device, Precision, Tier};

use crate::case::{Case, HALVES};
use crate::choice::{assert_forward_runs, compensates_on_mma_sync, filling};
use crate::not_finite::assert_infinities_stay_in_their_sums;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    suite.on(Target::has_tensor_cores, few_rows_are_exact_in_both_orders_of_b);
    suite.on(Target::has_tensor_cores, a_wide_b_streams_through_in_several_turns);
    suite.on(Target::is_ampere, small_products_take_the_taller_tile);
    suite.on(Target::has_tensor_cores, sliced_sums_are_accurate_and_keep_their_infinities);
}

/// Each precision that takes the kernels on this device, and the one with the fewest rows.
fn kernels(device: &Device) -> Vec<(Precision, &'static str)> {
    let mut all = vec![
        (Precision::Tf32, "sliced_16x32_f32"),
        (Precision::Bf16, "sliced_16x32_bf16"),
        (Precision::F16, "sliced_16x32_f16"),
    ];
    if device.tier() == Some(Tier::Hopper) || compensates_on_mma_sync(device) {
        all.push((Precision::F32, "sliced_compensated_32x32_f32"));
    }
    all
}

/// Checks a case, and counts its launches of this kernel.
fn launches(device: &Device, case: Case, kernel: &str) -> usize {
    let (kernels, ()) = device.trace(|| case.without_activation().check_exact(device));
    kernels.iter().filter(|&&name| name == kernel).count()
}

/// No side is a whole number of tiles or steps.
fn few_rows_are_exact_in_both_orders_of_b(device: &Device) {
    for (precision, kernel) in kernels(device) {
        let device = &device.with_precision(precision);
        // With two tiles across, even the emulator has a multiprocessor for each.
        assert_eq!(launches(device, Case::dense(19, 136, 56), kernel), 1, "{precision}");
        for rows in [1, 5] {
            assert_eq!(launches(device, Case::dense(rows, 56, 136), kernel), 1, "{precision}");
        }
    }
}

fn a_wide_b_streams_through_in_several_turns(device: &Device) {
    let (width, depth) = (32 * filling(device, 4) - 8, 2120);
    for precision in HALVES {
        let kernel = format!("sliced_16x32_{precision}");
        assert_forward_runs(device, precision, Case::dense(3, depth, width), &kernel);
    }
    let device = &device.with_precision(Precision::Tf32);
    assert_eq!(launches(device, Case::dense(2, width, depth), "sliced_16x32_f32"), 1);
}

fn small_products_take_the_taller_tile(device: &Device) {
    let rows = 32 * (filling(device, 4) / 2) - 3;
    for (precision, kernel) in kernels(device) {
        let (device, kernel) = (&device.with_precision(precision), kernel.replace("16x", "32x"));
        for case in [Case::dense(rows, 200, 56), Case::dense(rows, 56, 200)] {
            assert_eq!(launches(device, case, &kernel), 1, "{case:?} in {precision}");
        }
    }
}

fn sliced_sums_are_accurate_and_keep_their_infinities(device: &Device) {
    for (precision, kernel) in kernels(device) {
        let (device, case) = (&device.with_precision(precision), Case::dense(19, 712, 56));
        let (kernels, ()) = device.trace(|| case.check_accuracy(device));
        assert!(kernels.contains(&kernel), "{precision} ran {kernels:?}");
        assert_infinities_stay_in_their_sums(device, Case { inputs: 136, ..case }, &[kernel]);
    }
}
