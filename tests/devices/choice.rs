//! Which kernel a shape gets, and that every width of every product kernel is exact.

use warpsmith::{Device, DeviceKind, Precision, Tier};
use warpsmith_runtime::{Context, Ptx};

use crate::case::{Case, HALVES};
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let runs_kernels = |target: &Target| target.tier.is_some();
    suite.on(runs_kernels, each_kind_of_layer_gets_its_kernels);
    suite.on(runs_kernels, long_sums_are_split_and_odd_matrices_padded);
    suite.on(Target::is_hopper, every_tensor_core_kernel_is_exact);
    suite.on(|target| target.tier == Some(Tier::Portable), large_tiles_are_exact);
    suite.on(Target::has_tensor_cores, large_first_layers_are_widened);
    suite.on(Target::is_hopper, tiny_images_and_wide_layers_take_their_separable_stages_in_turn);
    suite.on(runs_kernels, large_separable_layers_without_tensor_cores_take_their_stages_in_turn);
    suite.on(runs_kernels, every_direct_kernel_is_exact);
    suite.on(runs_kernels, a_stride_past_the_image_stays_a_small_product);
}

/// Checks a case forward and backward, and asserts that kernels with these prefixes did the work.
#[track_caller]
pub fn assert_runs(device: &Device, case: Case, expected: &[&str]) {
    let (kernels, ()) = device.trace(|| case.check_exact(device));
    for prefix in expected {
        let ran = kernels.iter().any(|name| name.starts_with(prefix));
        assert!(ran, "{case:?} ran {kernels:?}, and no {prefix}");
    }
}

/// A batch that gives each of the device's multiprocessors the work that `batch` gives the emulator's four.
pub fn filling(device: &Device, batch: usize) -> usize {
    // No context opens without kernels, but this one is never launched.
    static UNUSED: Ptx = Ptx([&[("unused", "")], &[]]);
    let DeviceKind::Cuda(index) = device.kind() else { return batch };
    let context = Context::cuda(index, None, &UNUSED).unwrap();
    batch * context.card().unwrap().multiprocessors as usize / 4
}

/// Whether `f32` takes the `mma.sync` loop, which in the Ampere tier depends on the card.
pub fn compensates_on_mma_sync(device: &Device) -> bool {
    let (kernels, ()) = device.trace(|| Case::dense(40, 68, 8).check_forward_exact(device));
    let compensates = kernels[0].starts_with("mma_compensated");
    if device.kind() == DeviceKind::Emulator {
        assert_eq!(compensates, device.tier() == Some(Tier::Ampere));
    }
    compensates
}

fn each_kind_of_layer_gets_its_kernels(device: &Device) {
    let hopper = device.tier() == Some(Tier::Hopper);
    let either = |on_hopper, elsewhere| if hopper { on_hopper } else { elsewhere };
    let long_sums = |on_hopper, on_ampere, otherwise| {
        either(on_hopper, if compensates_on_mma_sync(device) { on_ampere } else { otherwise })
    };
    let aligned = long_sums("wgmma_compensated", "mma_compensated_", "gemm_simt_");
    let unaligned = long_sums("wgmma_direct_compensated", "mma_compensated_", "gemm_simt_");
    let layer = |channels| Case::conv(1, channels, [6, 5], 3);
    for (case, expected) in [
        (Case::dense(8, 68, 16), &[aligned, "sum_columns_f32"][..]),
        (Case::dense(7, 65, 15), &[unaligned]),
        (Case::dense(8, 64, 16), &[either("dmma_32_f32", "gemm_simt_")]),
        (layer([32, 32]), &[aligned, "reverse_weights_f32"]),
        (layer([12, 8]), &[aligned]),
        (layer([3, 7]), &[either("dmma_direct_", "gemm_simt_")]),
        (layer([3, 8]), &["short_filter_forward"]),
        (Case::conv(3, [1, 68], [19, 21], 8).strided(2), &["short_filter_forward"]),
        (layer([1, 68]), &[either("single_channel_gradient_3x3", "gemm_simt_")]),
        (
            Case::conv(2, [1, 4], [11, 18], 5).unpadded(),
            &[long_sums("single_channel_gradient_5x5", "mma_compensated_", "gemm_simt_")],
        ),
        (layer([8, 8]).grouped(8), &["depthwise_3x3", "depthwise_weight_gradient"]),
        (layer([8, 8]).grouped(8).strided(2), &["depthwise_3x3_strided"]),
        (layer([8, 8]).grouped(2), &["grouped_", "grouped_weight_gradient"]),
        (Case::dense(1, 128, 130), &["gemv_1_f32", "gemv_transposed_1_f32", "outer_products_f32"]),
        (layer([3, 6]).grouped(3), &["direct_7_f32", "direct_weight_gradient_7_f32"]),
        (layer([68, 8]).separable(1), &[either("wgmma_separable_compensated", "separable_")]),
        (layer([3, 8]).separable(2), &["separable_64_f32"]),
    ] {
        assert_runs(device, case, expected);
    }
    let (dense, is_ampere) = (Case::dense(8, 32, 16), device.tier() == Some(Tier::Ampere));
    assert_runs(&device.with_precision(Precision::Ieee), dense, &["gemm_simt_64_f32"]);
    assert_runs(
        &device.with_precision(Precision::Tf32),
        dense,
        &[either("wgmma_short", if is_ampere { "mma_64x64_f32" } else { "gemm_simt_64_f32" })],
    );
    assert_runs(
        &device.with_precision(Precision::F64),
        dense,
        &[either("dmma_", "gemm_simt_64_f64")],
    );
}

fn long_sums_are_split_and_odd_matrices_padded(device: &Device) {
    assert_runs(device, Case::dense(35, 1500, 5), &["sum_partials_f32"]);
    if device.tier() == Some(Tier::Hopper) || compensates_on_mma_sync(device) {
        assert_runs(device, Case::dense(filling(device, 130), 101, 131), &["pad_rows"]);
        let case = Case::conv(filling(device, 5), [9, 10], [15, 16], 5);
        assert_forward_runs(device, Precision::F32, case, "pad_rows_f32");
        assert_runs(device, case, &["reverse_weights_f32", "narrow_weight_gradient_f32"]);
    }
}

/// Checks a case forward, and asserts that this kernel did the work. It has no activation, with which
/// a sum that the main loop left as NaN would be computed again.
#[track_caller]
pub fn assert_forward_runs(device: &Device, precision: Precision, case: Case, kernel: &str) {
    let (device, case) = (device.with_precision(precision), case.without_activation());
    let (kernels, ()) = device.trace(|| case.check_forward_exact(&device));
    assert!(kernels.contains(&kernel), "{case:?} ran {kernels:?}, and no {kernel}");
}

fn every_tensor_core_kernel_is_exact(device: &Device) {
    for (rows, columns) in [(32, 32), (64, 32), (64, 64), (128, 64), (96, 128), (128, 128)] {
        // The smallest tile pays only while half of the multiprocessors stay idle.
        let jobs = filling(device, if rows == 32 { 2 } else { 4 });
        let case = Case::dense(jobs * rows - 3, 70, columns - 2);
        assert_forward_runs(device, Precision::F64, case, &format!("dmma_{rows}x{columns}"));
    }
    // The input channels of an aligned layer and of an unaligned one.
    for (precision, [mma, name], inputs, widths) in [
        (Precision::F32, ["wgmma", "compensated_"], [68, 9], &[32, 64, 128][..]),
        (Precision::F32, ["dmma", ""], [36, 5], &[32, 64]),
        (Precision::Tf32, ["wgmma", ""], [36, 1], &[32, 64, 128, 256]),
    ] {
        for &width in widths {
            // Four work tiles of this width, with ragged edges.
            let layer = |inputs, size, filter| {
                Case::conv(filling(device, 4), [inputs, width - 4], size, filter)
            };
            let separable = |size| layer(inputs[0], size, 3).separable(1);
            let has_5x5 = width == 128 || width == 64 && precision == Precision::F32;
            let families = [
                ("", layer(inputs[0], [5, 25], 1), true),
                (
                    "direct_",
                    Case { outputs: width - 3, ..layer(inputs[1], [5, 25], 3) },
                    width <= 128,
                ),
                ("separable_", separable([7, 15]), width >= 64),
                ("separable_5x5_", Case { filter: [5, 5], ..separable([7, 15]) }, has_5x5),
                (
                    "separable_strided_",
                    separable([13, 29]).strided(2),
                    width >= widths[widths.len() - 1].min(128),
                ),
            ];
            for (family, case, _) in families.into_iter().filter(|(.., exists)| *exists) {
                assert_forward_runs(
                    device,
                    precision,
                    case,
                    &format!("{mma}_{family}{name}{width}_f32"),
                );
            }
        }
    }
}

fn every_direct_kernel_is_exact(device: &Device) {
    // Images whose sides are whole tiles of one variant.
    let layer = |channels, groups, side, filter| {
        Case::conv(filling(device, 2), [channels; 2], [side; 2], filter).grouped(groups)
    };
    for (case, expected) in [
        (layer(64, 64, 4, 5), ["depthwise_4", "depthwise_weight_gradient_5"]),
        (
            Case { filter: [6, 7], ..layer(64, 64, 7, 7) },
            ["depthwise_7", "depthwise_weight_gradient_7"],
        ),
        (layer(62, 62, 7, 5), ["depthwise_pairs", "depthwise_weight_gradient_pairs"]),
        (layer(64, 16, 4, 3), ["grouped_4", "grouped_weight_gradient_4"]),
        (layer(64, 16, 7, 3), ["grouped_7", "grouped_weight_gradient_7"]),
        (layer(62, 31, 7, 3), ["grouped_pairs", "grouped_weight_gradient_pairs"]),
    ] {
        for precision in [Precision::F32, HALVES[case.size[0] % 2]] {
            assert_runs(
                &device.with_precision(precision),
                Case { batch: 4 * case.batch, ..case },
                &expected,
            );
        }
    }
    for (channels, name) in [(12, "strided"), (10, "strided_pairs")] {
        for (precision, side) in HALVES.into_iter().zip([17, 30]) {
            let kernel = format!("depthwise_weight_gradient_{name}_{precision}");
            let case = layer(channels, channels, side, 3).strided(2);
            assert_runs(&device.with_precision(precision), case, &[&kernel]);
        }
    }
    for precision in [Precision::Tf32, Precision::Bf16]
        .into_iter()
        .filter(|_| device.tier() != Some(Tier::Portable))
    {
        let device = &device.with_precision(precision);
        assert_runs(device, layer(32, 2, 4, 3), &["grouped_mma_4"]);
        // Two groups of 8 share a step, and the third has one to itself.
        assert_runs(device, layer(24, 3, 4, 3), &["grouped_mma_4"]);
        assert_runs(
            device,
            Case { batch: filling(device, 30), ..layer(32, 2, 7, 3) },
            &["grouped_mma_7"],
        );
    }
}

fn large_tiles_are_exact(device: &Device) {
    let case = Case::dense(filling(device, 125), 140, 500);
    for precision in [Precision::F32, Precision::Bf16, Precision::F16] {
        assert_forward_runs(device, precision, case, &format!("gemm_simt_128_{precision}"));
    }
}

fn a_stride_past_the_image_stays_a_small_product(device: &Device) {
    assert_runs(
        device,
        Case::conv(2, [3, 4], [5, 4], 3).strided(100_000),
        &["reverse_weights_f32"],
    );
}

fn tiny_images_and_wide_layers_take_their_separable_stages_in_turn(device: &Device) {
    let case = Case::conv(filling(device, 17), [8, 12], [3, 2], 3).separable(1);
    assert_forward_runs(device, Precision::F32, case, "dmma_32_f32");
    let wide = Case::conv(filling(device, 2), [8, 388], [8, 7], 3).separable(1);
    assert_forward_runs(device, Precision::F32, wide, "depthwise_3x3_f32");
}

fn large_separable_layers_without_tensor_cores_take_their_stages_in_turn(device: &Device) {
    let case = Case::conv(1, [3, 580], [18, 17], 31).separable(1);
    assert_forward_runs(device, Precision::Ieee, case, "direct_7_f32");
}

fn large_first_layers_are_widened(device: &Device) {
    // In the Ampere tier, short sums of `f32` stay on fused multiply-adds.
    let is_ampere = device.tier() == Some(Tier::Ampere);
    let device = &device.with_precision(if is_ampere { Precision::Tf32 } else { Precision::F32 });
    let batch = filling(device, 5);
    for case in [
        Case::conv(batch, [1, 5], [13, 20], 5),
        Case::conv(batch, [3, 4], [43, 24], 7).strided(2),
        Case::conv(batch, [2, 3], [22, 14], 3).unpadded(),
    ] {
        assert_runs(device, case, &["widen_weights", "narrow_weight_gradient"]);
    }
}
