//! The rust-cuda kernels, through `warpsmith demo`, which checks every output against the CPU in
//! `f64`.

use std::process::Command;

use serde_json::Value;
use warpsmith::{Device, DeviceKind, Tier};

use crate::commands::flags;
use crate::locate::program_path;
use crate::suite::{Suite, Target};

pub fn register(suite: &mut Suite) {
    // The emulator runs them alike in each tier.
    let wanted = |target: &Target| {
        matches!((target.kind, target.tier), (DeviceKind::Cuda(_), _) | (_, Some(Tier::Portable)))
    };
    suite.on(wanted, all_seven_pass_on_their_default_shapes);
    suite.on(wanted, all_seven_pass_on_odd_shapes);
    suite.on(wanted, a_sum_of_a_million_terms_keeps_its_digits);
}

fn check(device: &Device, arguments: &str, names: &str) {
    let line = format!("demo --kernels cuda-std --json {arguments}");
    let mut command = Command::new(program_path());
    let run = command.args(line.split_whitespace()).args(flags(device)).output().unwrap();
    assert!(run.status.success(), "{line}: {}", String::from_utf8_lossy(&run.stderr));
    let rows: Vec<Value> = serde_json::from_slice(&run.stdout).unwrap();
    assert!(rows.iter().map(|row| &row["name"]).eq(names.split(' ')), "{line}: {rows:?}");
    for row in rows {
        assert!(row["kernels"] == "cuda-std" && row["error"].as_f64().unwrap() <= 2e-6, "{row}");
    }
}

const ALL: &str = "dense backprop conv conv1x1 depthwise separable lrp";

fn all_seven_pass_on_their_default_shapes(device: &Device) {
    check(device, "", ALL);
}

fn all_seven_pass_on_odd_shapes(device: &Device) {
    for shape in include_str!("odd_shapes.txt").lines() {
        check(device, shape, ALL);
    }
}

fn a_sum_of_a_million_terms_keeps_its_digits(device: &Device) {
    check(device, "dense --batch 1 --inputs 1000000 --outputs 1", "dense");
}
