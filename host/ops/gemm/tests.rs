//! What the chooser makes of cards that are not at hand.

use warpsmith_device::bf16;
use warpsmith_kernels::gemm::sm90::MmaKind;
use warpsmith_kernels::im2col::Im2col;
use warpsmith_runtime::Buffer;

use super::mma_sync::whole_line_bytes;
use super::plan::{Cost, Tiling, is_never_split, splits_against_drift};
use super::{MainLoop, Operand, multiply};
use crate::ops::cards::Hardware;
use crate::ops::epilogue::{parameter, store};
use crate::ops::{Epilogue, Gpu};
use crate::real::DType;
use crate::{Precision, Tier};

const SIMT: MainLoop = MainLoop::Simt;
const MMA: MainLoop = MainLoop::Sm80 { is_compensated: false };
const COMPENSATED: MainLoop = MainLoop::Sm80 { is_compensated: true };

fn card(tier: Tier, compute_capability: (u32, u32), multiprocessors: usize) -> Gpu {
    let hardware = Hardware::new(compute_capability, multiprocessors);
    Gpu { hardware, ..Gpu::open(None, Some(tier)).unwrap() }
}

#[test]
fn each_card_gets_its_main_loops() {
    let on_hopper = [MmaKind::Compensated, MmaKind::Plain, MmaKind::Plain].map(MainLoop::Sm90);
    // For f32, tf32 and 16 bits.
    for (name, tier, compute_capability, [f32, tf32, half]) in [
        ("T4", Tier::Portable, (7, 5), [SIMT; 3]),
        ("A100", Tier::Ampere, (8, 0), [COMPENSATED, MMA, MMA]),
        ("RTX 3090", Tier::Ampere, (8, 6), [SIMT, MMA, MMA]),
        ("RTX 4090, L4", Tier::Ampere, (8, 9), [SIMT, MMA, MMA]),
        ("H100", Tier::Hopper, (9, 0), on_hopper),
        ("H100, forced", Tier::Ampere, (9, 0), [COMPENSATED, MMA, MMA]),
        ("B200", Tier::Ampere, (10, 0), [COMPENSATED, MMA, MMA]),
        ("B300", Tier::Ampere, (10, 3), [COMPENSATED, MMA, MMA]),
        ("RTX 5090", Tier::Ampere, (12, 0), [SIMT, MMA, MMA]),
        ("a later card", Tier::Ampere, (13, 0), [SIMT, MMA, MMA]),
    ] {
        let gpu = card(tier, compute_capability, 64);
        let f64 = if tier == Tier::Hopper { MainLoop::Dmma } else { SIMT };
        for (dtype, precision, expected) in [
            (DType::F32, Precision::F32, f32),
            (DType::F32, Precision::Tf32, tf32),
            (DType::F32, Precision::Ieee, SIMT),
            (DType::Bf16, Precision::F32, half),
            (DType::F16, Precision::F16, half),
            (DType::F64, Precision::F64, f64),
        ] {
            let chosen = MainLoop::choose(&gpu, dtype, precision, 65);
            assert!(chosen == expected, "{name}, {dtype:?} in {precision}");
        }
    }
}

#[test]
fn short_sums_are_not_left_to_compensation() {
    let gpu = card(Tier::Ampere, (8, 0), 108);
    assert!(MainLoop::choose(&gpu, DType::F32, Precision::F32, 64) == SIMT);
}

#[test]
fn the_largest_tile_takes_whole_lines_only_where_two_blocks_then_fit() {
    for (compute_capability, bytes) in [
        ((8, 0), Some(64 << 10)),
        ((8, 6), None),
        ((8, 9), None),
        ((9, 0), Some(64 << 10)),
        ((10, 0), Some(64 << 10)),
        ((10, 3), Some(64 << 10)),
        ((12, 0), None),
    ] {
        let gpu = card(Tier::Ampere, compute_capability, 64);
        assert_eq!(whole_line_bytes::<bf16>(&gpu, [128, 128], false), bytes);
        assert!(gpu.hardware.rates.room_for_blocks(99 << 10) >= 1);
    }
    assert_eq!(warpsmith_runtime::Tier::Ampere.shared_limit(), 99 << 10);
}

/// Neither the emulator's own card nor an H100 takes a plain product through that tile's shorter steps.
#[test]
fn the_largest_tile_is_exact_in_the_shared_memory_of_an_rtx_card() -> crate::Result<()> {
    let (gpu, [rows, columns, depth]) = (card(Tier::Ampere, (8, 9), 4), [504, 120, 72]);
    let value = |i: usize| (i * i % 7 % 3) as f32 - 1.0;
    let values =
        Vec::from_iter((0..(rows + columns) * depth).map(|i| bf16::from_f32(value(i / 5 + i))));
    let (a, b) = values.split_at(rows * depth);
    let matrices = [Buffer::from_slice(&gpu.stream, a)?, Buffer::from_slice(&gpu.stream, b)?];
    let [left, right] = matrices.each_ref().map(|matrix| {
        Operand::new(matrix.slice(), Im2col::plain(matrix.len() / depth, depth, depth))
    });
    let mut c = Buffer::<bf16>::zeros(&gpu.stream, rows * columns)?;
    let result =
        store(parameter(Epilogue::plain(), c.slice_mut()), Im2col::plain(rows, columns, columns));
    let (kernels, outcome) = gpu.stream.trace(|| multiply(&gpu, MMA, left, right, result));
    outcome?;
    assert_eq!(kernels, ["mma_128x128_bf16"]);
    let dot = |a: &[bf16], b: &[bf16]| a.iter().zip(b).map(|(a, b)| a.to_f32() * b.to_f32()).sum();
    let expected = a.chunks(depth).flat_map(|a| b.chunks(depth).map(|b| bf16::from_f32(dot(a, b))));
    assert!(c.to_vec()?.into_iter().eq(expected));
    Ok(())
}

#[test]
fn split_k_fills_the_multiprocessors_that_a_card_has() {
    // Ten tiles of long sums, on an L4, an A100 and an RTX 5090.
    for (compute_capability, multiprocessors) in [((8, 9), 58), ((8, 0), 108), ((12, 0), 170)] {
        let gpu = card(Tier::Ampere, compute_capability, multiprocessors);
        let tiling = Tiling::new([128, 1280, 1 << 17], [128, 128, 16], 1);
        let plan = tiling.plan::<f32, _>(&gpu, (), Cost::alone(500, 2400), 1);
        let blocks = plan.scheduler.count as usize;
        let idle = blocks.next_multiple_of(multiprocessors) - blocks;
        assert!(idle < 10, "{blocks} blocks on {multiprocessors} multiprocessors");
    }
}

#[test]
fn a_long_sum_is_split_even_if_its_tiles_fill_the_card() {
    let (gpu, depth) = (card(Tier::Ampere, (8, 0), 108), 200_000);
    let tiling = Tiling::new([4096, 4096, depth], [128, 128, 32], 1);
    let cost = Cost::alone(500, 2400);
    let plan = tiling.plan::<f32, _>(&gpu, (), cost, splits_against_drift(depth));
    assert!(plan.scheduler.steps_per_split * 32 <= 65_536);
    assert!(!is_never_split(&gpu, 4096 * 4096, depth) && is_never_split(&gpu, 4096 * 4096, 4608));
}
