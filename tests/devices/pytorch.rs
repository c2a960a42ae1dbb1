//! `warpsmith op` against PyTorch's results.

use std::fs;
use std::path::Path;
use std::process::Command;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use warpsmith::Device;

use crate::commands::flags;
use crate::compare::assert_max_relative;
use crate::locate::program_path;
use crate::suite::Suite;

const INPUTS: [&str; 9] = ["x", "w", "b", "w_dw", "b_dw", "w_pw", "b_pw", "dy", "labels"];

macro_rules! fixtures {
    ($($name:literal),+) => {
        [$(($name, include_bytes!(concat!("../fixtures/ops/", $name, ".safetensors")).as_slice())),+]
    };
}

pub fn register(suite: &mut Suite) {
    suite.everywhere(op_matches_the_fixtures);
    suite.with_shared("reference/ops", op_matches_the_references);
}

fn op_matches_the_fixtures(device: &Device) {
    let layers = fixtures!("dense", "dense_f64", "conv_grouped", "conv_flipped_same", "depthwise");
    let others = fixtures!("separable", "max_pool", "average_pool", "cross_entropy");
    for (name, bytes) in layers.into_iter().chain(others) {
        check_op(device, name, bytes);
    }
}

fn op_matches_the_references(device: &Device, folder: &Path) {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        check_op(device, &path.to_string_lossy(), &fs::read(&path).unwrap());
    }
}

/// Gives the program a file's inputs alone, and expects exactly its other tensors back.
fn check_op(device: &Device, name: &str, bytes: &[u8]) {
    let metadata = SafeTensors::read_metadata(bytes).unwrap().1.metadata().clone();
    let tensors = SafeTensors::deserialize(bytes).unwrap().tensors();
    let (inputs, expected): (Vec<_>, Vec<_>) =
        tensors.into_iter().partition(|(key, _)| INPUTS.contains(&key.as_str()));
    let folder = tempfile::tempdir().unwrap();
    let (input, out) =
        (folder.path().join("in.safetensors"), folder.path().join("out.safetensors"));
    safetensors::serialize_to_file(inputs, metadata, &input).unwrap();

    let mut command = Command::new(program_path());
    command.args(flags(device)).arg("op").arg(input).arg("--out").arg(&out);
    let run = command.output().unwrap();
    assert!(run.status.success(), "{name}: {}", String::from_utf8_lossy(&run.stderr));

    let written = fs::read(out).unwrap();
    let written = SafeTensors::deserialize(&written).unwrap();
    assert_eq!(written.len(), expected.len(), "{name}: {:?}", written.names());
    for (key, expected) in expected {
        let (what, actual) = (format!("{name}: {key}"), written.tensor(&key).unwrap());
        assert_eq!(
            (actual.shape(), actual.dtype()),
            (expected.shape(), expected.dtype()),
            "{what}"
        );
        let tolerance = if expected.dtype() == Dtype::F64 { 1e-12 } else { 1e-5 };
        assert_max_relative(&what, &values(&actual), &values(&expected), tolerance);
    }
}

fn values(tensor: &TensorView) -> Vec<f64> {
    let bytes = tensor.data();
    match tensor.dtype() {
        Dtype::F64 => bytes.as_chunks().0.iter().map(|&one| f64::from_le_bytes(one)).collect(),
        _ => bytes.as_chunks().0.iter().map(|&one| f32::from_le_bytes(one).into()).collect(),
    }
}
