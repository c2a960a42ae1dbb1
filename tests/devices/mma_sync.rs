//! The `mma.sync` main loop of the Ampere tier.

use warpsmith::{Device, Precision};

use crate::case::Case;
use crate::choice::{assert_forward_runs, assert_runs, compensates_on_mma_sync, filling};
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    suite.on(Target::is_ampere, every_tile_is_exact_in_each_order);
    suite.on(Target::is_ampere, every_way_into_a_stage_is_exact);
    suite.on(Target::is_ampere, the_ring_goes_round_in_each_tile);
    suite.on(Target::is_ampere, large_separable_layers_take_their_stages_in_turn);
}

/// Each precision that takes the loop on this device, with how its kernels' names start and end.
fn precisions(device: &Device) -> Vec<(Precision, [&'static str; 2])> {
    let mut all = vec![
        (Precision::Tf32, ["mma", "f32"]),
        (Precision::Bf16, ["mma", "bf16"]),
        (Precision::F16, ["mma", "f16"]),
    ];
    all.extend(
        compensates_on_mma_sync(device).then_some((Precision::F32, ["mma_compensated", "f32"])),
    );
    all
}

fn tiles(precision: Precision) -> &'static [[usize; 2]] {
    &[[64, 64], [128, 64], [128, 128]][..if precision == Precision::F32 { 2 } else { 3 }]
}

fn dense(rows: usize, inputs: usize, outputs: usize) -> Case {
    Case::dense(rows, inputs, outputs).without_activation()
}

/// Forward, both operands have k along their rows. Backward, one or both have it down their columns.
fn every_tile_is_exact_in_each_order(device: &Device) {
    for (precision, [start, end]) in precisions(device) {
        let device = &device.with_precision(precision);
        for &[height, width] in tiles(precision) {
            // The smallest tile pays only while half of the multiprocessors stay idle.
            let rows = filling(device, if height == 64 { 2 } else { 4 }) * height - 8;
            let columns = width - 8;
            let cases =
                [dense(rows, 72, columns), dense(rows, columns, 72), dense(70, columns, rows)];
            for (pass, case) in cases.into_iter().enumerate() {
                let (kernels, ()) = device.trace(|| case.check_exact(device));
                let gemms = kernels
                    .iter()
                    .filter(|name| name.starts_with("mma") || name.starts_with("gemm"));
                let expected = format!("{start}_{height}x{width}_{end}");
                assert_eq!(Vec::from_iter(gemms)[pass], &expected, "{case:?}");
            }
        }
    }
}

/// In whole chunks or one element at a time, from matrices, im2col views and groups.
fn every_way_into_a_stage_is_exact(device: &Device) {
    let device = &device.with_precision(Precision::Tf32);
    let layer = |channels| Case::conv(2, [channels; 2], [7, 5], 3);
    for case in [
        layer(12),
        layer(20).strided(2),
        layer(7),
        Case { dilation: [2, 1], ..layer(56).grouped(2) },
        Case { filter: [1, 1], ..layer(54).grouped(2) },
        Case { filter: [1, 1], ..layer(8).strided(2) },
        Case::dense(67, 35, 69),
    ] {
        assert_runs(device, case, &["mma_"]);
    }
}

fn the_ring_goes_round_in_each_tile(device: &Device) {
    for (precision, [start, end]) in precisions(device) {
        for &[height, width] in tiles(precision) {
            let rows = filling(device, if height == 64 { 2 } else { 4 }) * height;
            let depth = if end == "f32" { 140 } else { 280 };
            let kernel = format!("{start}_{height}x{width}_{end}");
            assert_forward_runs(device, precision, dense(rows, depth, width), &kernel);
            // An im2col view never takes whole lines.
            let conv = Case::conv(rows / 16, [depth / 8 / 8 * 8, width], [4, 4], 3);
            assert_forward_runs(device, precision, conv, &kernel);
        }
    }
}

/// A depthwise stage within the loop would hold up the tensor cores for several times as long as a launch of its own.
fn large_separable_layers_take_their_stages_in_turn(device: &Device) {
    for (precision, [start, end]) in precisions(device) {
        let case = Case::conv(1, [120, 8], [8, 10], 31).separable(1);
        assert_forward_runs(device, precision, case, &format!("{start}_64x64_{end}"));
    }
}
