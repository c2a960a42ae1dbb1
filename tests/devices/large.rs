//! Sizes past the 65,535 blocks that a grid allows along its second and third axes, long sums, and
//! geometry at its limit.

use warpsmith::tensor::{Layout, Padding};
use warpsmith::{Device, DeviceKind};

use crate::case::{Case, Kind};
use crate::suite::Suite;

const PAST: usize = 66_000;

pub fn register(suite: &mut Suite) {
    suite.everywhere(pools_and_layouts_pass_the_grid_limit);
    suite.everywhere(a_batch_passes_the_grid_limit);
    suite.everywhere(the_widest_strides_gaps_and_borders_stay_in_bounds);
    // The emulator would take minutes.
    suite.on(|target| target.kind != DeviceKind::Emulator, every_axis_passes_the_grid_limit);
    suite.on(|target| target.kind != DeviceKind::Emulator, long_sums_stay_accurate);
    suite.on(|target| matches!(target.kind, DeviceKind::Cuda(_)), a_result_may_outgrow_the_cache);
}

/// Such a result takes stores of its own.
fn a_result_may_outgrow_the_cache(device: &Device) {
    Case::dense(PAST, 4, 128).check_forward_exact(device);
}

fn pools_and_layouts_pass_the_grid_limit(device: &Device) {
    for (batch, channels, size) in [(PAST, 1, [1, 2]), (1, PAST, [2, 1]), (1, 2, [PAST, 1])] {
        let case = Case::conv(batch, [channels; 2], size, 2).strided(2);
        Case { kind: Kind::MaxPool, layout: Layout::Nchw, ..case }.check_exact(device);
    }
}

fn a_batch_passes_the_grid_limit(device: &Device) {
    Case::conv(PAST, [2, 2], [1, 1], 2).grouped(2).check_exact(device);
}

/// Kernels count in 32 bits, where a product of two such sizes wraps around.
fn the_widest_strides_gaps_and_borders_stay_in_bounds(device: &Device) {
    const MOST: usize = 1 << 29;
    let far = |before, after| Padding::Uneven { before: [before; 2], after: [after; 2] };
    for (stride, dilation, padding) in [
        (MOST, 1, Padding::Same),
        (1, MOST / 2 - 4, Padding::Same),
        (2, MOST / 4, Padding::Same),
        (MOST / 4, 1, far(MOST / 4, MOST / 2)),
        (MOST / 4 + 1, MOST / 4, far(MOST - 8, 0)),
        (1 << 16, 1 << 16, far(1 << 17, 1 << 17)),
    ] {
        let shaped = |channels| Case {
            dilation: [dilation; 2],
            padding,
            ..Case::conv(2, channels, [3, 4], 3).strided(stride)
        };
        let (odd, quads) = (shaped([3, 2]), shaped([4, 4]));
        for case in [odd, shaped([32, 4]), quads.grouped(4), quads.separable(1)] {
            case.check_exact(device);
        }
        if padding == Padding::Same {
            Case { kind: Kind::MaxPool, ..quads }.check_exact(device);
        }
    }
}

fn every_axis_passes_the_grid_limit(device: &Device) {
    for (batch, size) in [(PAST, [2, 1]), (1, [PAST, 2]), (1, [2, PAST])] {
        let case = Case::conv(batch, [4, 4], size, 3);
        for case in [case, case.grouped(2), case.grouped(4), case.separable(1)] {
            case.check_exact(device);
        }
    }
    let wide = Case::conv(1, [PAST, PAST], [2, 2], 3);
    for case in [
        // More tiles than the limit, too.
        Case::dense(130 * PAST, 1, 1),
        Case::dense(3, 2, PAST),
        Case { inputs: 2, ..wide },
        Case { outputs: 2, ..wide },
        Case { outputs: 2, ..wide }.separable(1),
        wide.grouped(PAST),
        Case { inputs: 2 * PAST, outputs: 2 * PAST, ..wide }.grouped(PAST),
    ] {
        case.check_exact(device);
    }
}

fn long_sums_stay_accurate(device: &Device) {
    let image = Case::conv(1, [2, 2], [640, 640], 3);
    let vast_filter = Case::conv(1, [2, 2], [70, 70], 41).unpadded();
    for case in [
        Case::dense(4, 400_000, 8),
        Case::dense(4, 8, 400_000),
        Case::dense(400_000, 4, 8),
        image,
        image.grouped(2),
        vast_filter,
        vast_filter.grouped(2),
        Case { kind: Kind::AveragePool, filter: image.size, ..image.unpadded() },
    ] {
        case.without_activation().check_accuracy(device);
    }
}
