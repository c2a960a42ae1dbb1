//! Depthwise and grouped layers that are large enough for TMA's patches, or to have their groups merged.

use warpsmith::tensor::{Activation, Padding};
use warpsmith::{Device, Precision};

use crate::case::{Case, HALVES};
use crate::choice::{assert_runs, filling};
use crate::not_finite::assert_infinities_stay_in_their_sums;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    suite.on(Target::is_hopper, patches_are_exact);
    suite.on(Target::is_hopper, an_infinity_keeps_out_of_the_padding_of_patches);
    suite.on(Target::is_hopper, merged_groups_are_exact);
    suite.on(Target::is_hopper, an_infinity_keeps_to_its_group);
}

/// With squares and channels that hang over the edges, one or several patches down, and any padding.
fn patches_are_exact(device: &Device) {
    let layer = |batch, channels, size, filter| {
        Case::depthwise(filling(device, batch), channels, size, [filter; 2])
    };
    for (index, case) in [
        layer(2, 88, [31, 13], 3),
        Case { padding: Padding::Even([2, 0]), flipped: true, ..layer(16, 32, [11, 9], 3) },
        Case { activation: Activation::Relu6, bias: false, ..layer(6, 56, [20, 7], 5) },
        layer(4, 64, [17, 16], 5).unpadded(),
        layer(8, 56, [13, 6], 7),
    ]
    .into_iter()
    .enumerate()
    {
        let taps = case.filter[0];
        let kernels = ["", "weight_gradient_"].map(|pass| format!("patches_{pass}{taps}x{taps}"));
        for precision in [Precision::F32, HALVES[index % 2]] {
            assert_runs(&device.with_precision(precision), case, &[&kernels[0], &kernels[1]]);
        }
    }
}

fn an_infinity_keeps_out_of_the_padding_of_patches(device: &Device) {
    let case = Case::depthwise(filling(device, 16), 32, [14, 8], [3, 3]).unpadded();
    assert_infinities_stay_in_their_sums(device, case, &["patches_3x3", "patches_weight_gradient"]);
}

fn merged_groups_are_exact(device: &Device) {
    for (precision, groups, stride) in [
        (Precision::Bf16, 16, 1),
        (Precision::Bf16, 16, 2),
        (Precision::Bf16, 4, 1),
        (Precision::F16, 4, 2),
        (Precision::F16, 32, 1),
    ] {
        let case = Case::conv(filling(device, groups / 2), [128; 2], [7 * stride, 9 * stride], 3);
        let case = case.grouped(groups).strided(stride);
        assert_runs(
            &device.with_precision(precision),
            case,
            &["merge_weights", "diagonal_blocks"][usize::from(groups != 4 && stride == 1)..],
        );
    }
}

fn an_infinity_keeps_to_its_group(device: &Device) {
    let case = Case::conv(filling(device, 4), [64; 2], [9, 11], 3).grouped(2).unpadded();
    let device = &device.with_precision(Precision::Bf16);
    assert_infinities_stay_in_their_sums(device, case, &["merge_weights", "diagonal_blocks"]);
}
