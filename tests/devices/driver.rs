//! The program under a mock of the driver, which fails in ways that are newer than `cust`.

use std::fs;
use std::path::Path;
use std::process::Command;

use warpsmith::DeviceKind;

use crate::locate::program_path;
use crate::suite::Suite;

pub fn register(suite: &mut Suite) {
    let can_build = cfg!(target_os = "linux") && Command::new("rustc").arg("-V").output().is_ok();
    let is_cpu = |target: &crate::suite::Target| target.kind == DeviceKind::Cpu;
    suite.add("driver::any_status_is_named", is_cpu, can_build, |_| any_status_is_named());
}

fn any_status_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("mock_driver.rs");
    fs::write(&source, include_str!("mock_driver.rs")).unwrap();
    for (name, flags) in [("libcuda.so.1", &[][..]), ("libcuda.so", &["--cfg=stub"])] {
        let mut rustc = Command::new("rustc");
        rustc.args(["--edition=2024", "--crate-type=cdylib"]).args(flags).arg(&source);
        assert!(rustc.arg("-o").arg(folder.path().join(name)).status().unwrap().success());
    }
    for (status, name) in [
        (36, "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER"),
        (46, "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        (214, "CUDA_ERROR_ECC_UNCORRECTABLE"),
        (810, "CUDA_ERROR_MPS_CLIENT_TERMINATED"),
        (912, "CUDA_ERROR_INVALID_CLUSTER_SIZE"),
        (12345, "CUDA status 12345"),
    ] {
        for call in ["cuInit", "cuDeviceGetCount", "cuDevicePrimaryCtxRetain"] {
            let (code, errors) = run(folder.path(), call, status, "cuda");
            assert!(
                code.is_some_and(|code| code != 0) && errors.contains(name),
                "{call}: {errors}"
            );
            let (code, errors) = run(folder.path(), call, status, "auto");
            assert!(code == Some(0) && errors.contains("Using --device"), "{call}: {errors}");
        }
    }
}

fn run(folder: &Path, call: &str, status: u32, device: &str) -> (Option<i32>, String) {
    let mut command = Command::new(program_path());
    command.args(["demo", "dense", "--batch=1", "--inputs=1", "--outputs=1", "--device", device]);
    let ended =
        command.env("LD_LIBRARY_PATH", folder).env(call, status.to_string()).output().unwrap();
    (ended.status.code(), String::from_utf8_lossy(&ended.stderr).into())
}
