//! Every rung of both ladders, on shapes that leave each kind of tile part full.

use std::process::Command;

use serde_json::Value;
use warpsmith::{Device, DeviceKind, Tier};

use crate::locate::program_path;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    let runs_kernels = |target: &Target| target.kind != DeviceKind::Cpu;
    suite.on(runs_kernels, the_1x1_rungs_take_any_shape);
    suite.on(runs_kernels, the_depthwise_rungs_take_any_shape);
}

/// Climbs a ladder, which must have these rungs. Each is checked against the CPU in `f64`.
fn climb(device: &Device, demo: &str, shape: &str, rungs: &str) {
    let name = if device.kind() == DeviceKind::Emulator { "emulator" } else { "cuda" };
    let tier = device.tier().unwrap();
    let line = format!("demo {demo} --ladder --json --device {name} --tier {tier:?} {shape}");
    let run = Command::new(program_path()).args(line.split(' ')).output().unwrap();
    assert!(run.status.success(), "{line}: {}", String::from_utf8_lossy(&run.stderr));
    let results: Vec<Value> = serde_json::from_slice(&run.stdout).unwrap();
    let names = Vec::from_iter(results.iter().map(|result| result["name"].as_str().unwrap()));
    assert_eq!(names.join(" "), rungs);
    for result in results {
        let is_tf32 =
            ["tensor-cores", "ldmatrix", "multi-stage"].map(Value::from).contains(&result["name"]);
        if is_tf32 && tier == Tier::Portable {
            assert!(result["skipped"].is_string() && result["passed"].is_null(), "{result}");
            continue;
        }
        let bound = if is_tf32 { 1e-3 } else { 2e-6 };
        assert!(result["error"].as_f64().unwrap() <= bound, "{line}: {result}");
        assert_eq!(result["us"].is_number(), name == "cuda", "{result}");
    }
}

fn the_1x1_rungs_take_any_shape(device: &Device) {
    let rungs = "per-output block-reduction tiled-reduction warp-reduction register-tile \
                 shared-tile vector-loads tensor-cores ldmatrix multi-stage cuda-std shipped";
    for shape in [
        "--size 1 --inputs 1 --outputs 1",
        "--batch 3 --size 5x1 --inputs 131 --outputs 7",
        "--size 3x1 --inputs 68 --outputs 129",
        "--size 5x13 --inputs 4 --outputs 65",
        "--batch 131 --size 1 --inputs 3 --outputs 2",
    ] {
        climb(device, "conv1x1", shape, rungs);
    }
}

fn the_depthwise_rungs_take_any_shape(device: &Device) {
    for shape in [
        "--size 1 --inputs 1 --outputs 1",
        "--batch 2 --size 5x3 --inputs 7 --outputs 67",
        "--size 3x2 --inputs 261 --outputs 9",
        "--size 9x8 --inputs 5 --outputs 3 --multiplier 3 --filter 2x4 --stride 2x3",
        "--batch 2 --size 7x6 --inputs 4 --outputs 5 --dilation 3x1 --padding valid",
        "--size 2 --inputs 3 --outputs 8 --filter 5 --padding 4x3",
    ] {
        climb(
            device,
            "depthwise",
            shape,
            "per-output tile cuda-std shipped fused cuda-std-fused shipped-fused \
             per-weight split-k shipped-wgrad",
        );
    }
}
