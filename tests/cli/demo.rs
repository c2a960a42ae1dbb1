//! `warpsmith demo`.

use crate::program::{Run, warpsmith};

const SMALL: &str = "--batch 2 --inputs 6 --outputs 9 --size 5x4";

fn demo(arguments: &str) -> Run {
    warpsmith(format!("demo {arguments}").split(' '))
}

#[test]
fn without_a_gpu_every_demo_passes_on_the_emulator_untimed() {
    let run = demo(&format!("{SMALL} --json"));
    assert!(run.stderr.contains("Using --device emulator"), "{run:?}");
    let results = run.json();
    for name in ["dense", "backprop", "conv", "conv1x1", "depthwise", "separable"] {
        let result =
            results.as_array().unwrap().iter().find(|result| result["name"] == name).unwrap();
        assert!(result["passed"] == true && result["device"] == "emulator", "{result}");
        assert!((1e-9..=2e-6).contains(&result["error"].as_f64().unwrap()), "{result}");
        assert!(result["us"].is_null() && result["kernels"] == "tuned", "{result}");
    }
}

#[test]
fn flags_set_the_shape() {
    let flags = "--filter 2x3 --stride 2,1 --padding 0 --groups 3 --device cpu --json";
    let result = &demo(&format!("conv {SMALL} {flags}")).json()[0];
    assert_eq!(result["shape"], "2x5x4x6 to 2x2x2x9, filter 2x3");
    assert!(result["passed"] == true && result["us"].is_number(), "{result}");
    let result = &demo("separable --device cpu --json").json()[0];
    assert_eq!(result["shape"], "1x14x14x512 to 1x14x14x512, filter 3x3");
}

#[test]
fn the_cpu_in_f64_is_not_its_own_reference() {
    let result = &demo(&format!("conv {SMALL} --device cpu --precision f64 --json")).json()[0];
    assert!(result["passed"] == true && result["reference"] == "emulator", "{result}");
}

#[test]
fn a_single_sum_passes_whatever_the_seed() {
    for seed in 0..10 {
        demo(&format!("dense --batch 1 --outputs 1 --device cpu --seed {seed}")).succeeds();
    }
}

#[test]
fn a_separable_layer_whose_pixels_are_mostly_padding_passes_whatever_the_seed() {
    for seed in 0..7 {
        for shape in [
            "--size 3x6 --outputs 2 --filter 1 --stride 3 --padding 2 --multiplier 3 --precision tf32",
            "--size 5x10 --outputs 1 --filter 1x3 --stride 2 --padding 4 --multiplier 2",
        ] {
            demo(&format!("separable --batch 3 --inputs 36 {shape} --tier ampere --seed {seed}"))
                .succeeds();
        }
    }
}

#[test]
fn bad_shapes_are_named() {
    demo("conv --stride 0").fails(2, "the stride is zero");
    demo("conv --groups 5").fails(2, "5 groups do not divide");
    demo("depthwise --filter 15 --padding valid").fails(2, "no output");
    demo("dense --batch 99999999999").fails(2, "past the limit");
    demo("dense --filter 3").fails(2, "--filter does not apply to demo dense");
    demo("conv --size 3x4x5").fails(2, "a height and a width");
}

#[test]
fn a_ladder_prints_a_line_for_each_rung_and_says_what_it_skips() {
    let run = demo(&format!("conv1x1 --ladder {SMALL} --tier portable")).succeeds();
    assert_eq!(run.stdout.matches(" ok ").count(), 9, "{run:?}");
    assert!(run.stdout.contains("tensor-cores    skipped: the portable tier"), "{run:?}");
}

#[test]
fn the_tensor_core_kernels_of_the_ampere_tier_have_no_bank_conflicts() {
    let rows =
        demo("conv1x1 --ladder --profile --size 8 --tier ampere --precision tf32 --json").json();
    let mut rows = rows.as_array().unwrap().clone();
    rows.retain(|row| row["precision"] == "tf32");
    for precision in ["tf32", "bf16"] {
        let line = "conv --profile --batch 1 --size 8 --tier ampere --json --precision";
        rows.push(demo(&format!("{line} {precision}")).json()[0].clone());
    }
    assert_eq!(rows.len(), 6);
    for row in rows {
        let lines = row["profile"]["lines"].as_array().unwrap().iter();
        let mut in_loop = lines.filter(|line| {
            ["ladder", "sm80"].iter().any(|part| line["file"].as_str().unwrap().contains(part))
        });
        assert!(in_loop.clone().any(|line| line["shared_requests"] != 0), "{row}");
        assert!(in_loop.all(|line| line["bank_conflicts"] == 0), "{row}");
    }
}

#[test]
fn a_profile_shows_what_each_rung_saves() {
    let rows = demo("conv1x1 --ladder --profile --size 8 --tier portable --json").json();
    let count = |rung: &str, field: &str| {
        let row = rows.as_array().unwrap().iter().find(|row| row["name"] == rung).unwrap();
        row["profile"][field].as_u64().unwrap()
    };
    // 64 pixels and channels. In each of its 64 turns a warp reads one sector of x and 32 of w. It
    // then reads four of the bias, and writes four.
    assert_eq!(count("per-output", "global_sectors"), 128 * (64 * 33 + 8));
    assert_eq!(count("per-output", "bank_conflicts"), 0);
    assert!(4 * count("shared-tile", "global_sectors") < count("register-tile", "global_sectors"));
    assert!(2 * count("vector-loads", "shared_requests") < count("shared-tile", "shared_requests"));
}

#[test]
fn a_profile_names_the_worst_lines_and_needs_the_emulator() {
    let run = demo(&format!("conv1x1 --ladder --profile {SMALL}")).succeeds();
    assert!(run.stdout.contains("pointwise.rs:") && run.stdout.contains("uncoalesced"), "{run:?}");
    let rows = demo(&format!("conv --profile {SMALL} --json")).json();
    assert!(
        rows[0]["profile"]["lines"][0]["file"].as_str().is_some_and(|file| file.ends_with(".rs"))
    );
    demo("dense --profile --device cpu").fails(2, "--profile needs --device emulator");
    demo("dense --profile --kernels cuda-std").fails(2, "cannot see the raw pointers");
}

#[test]
fn a_ladder_refuses_what_its_rungs_cannot_do() {
    demo("--ladder").fails(2, "only demo conv1x1 and demo depthwise");
    demo("dense --ladder").fails(2, "only demo conv1x1 and demo depthwise");
    demo("conv1x1 --ladder --stride 2").fails(2, "has stride 1");
    demo("conv1x1 --ladder --precision f64").fails(2, "no f64");
    demo("depthwise --ladder --device cpu").fails(2, "runs no kernels");
    demo("depthwise --ladder --groups 2").fails(2, "--groups does not apply to demo depthwise");
    demo("depthwise --ladder --outputs 0").fails(2, "output channels is zero");
}

#[test]
fn the_cuda_std_kernels_are_named_and_refuse_what_they_cannot_do() {
    let run = demo("lrp --kernels CUDA-STD --inputs 5").succeeds();
    assert!(run.stdout.contains("lrp (cuda-std)       ok"), "{run:?}");
    let rows = demo(&format!("depthwise --ladder --kernels cuda-std {SMALL} --json")).json();
    let names = rows.as_array().unwrap().iter().map(|row| &row["name"]);
    assert!(names.eq(["cuda-std", "cuda-std-fused"]), "{rows}");
    demo("--kernels cuda-std --device cpu").fails(2, "need a GPU or --device emulator");
    demo("--kernels cuda-std --precision tf32").fails(2, "are f32, not tf32");
    demo("conv1x1 --ladder --kernels cuda-std --precision tf32").fails(2, "are f32, not tf32");
    demo("dense --kernels cuda-std --precision f64").fails(2, "are f32, not f64");
}
