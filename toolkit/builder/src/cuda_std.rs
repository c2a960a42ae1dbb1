//! Compiles warpsmith's `cuda_std` kernels through the real `cuda_builder`.
//!
//! That happens in a program of its own. If this crate depended on `cuda_builder`, every project
//! that depends on warpsmith would need a third patch.

use std::path::{Path, PathBuf, absolute};
use std::process::{Command, Stdio};
use std::{env, fs};

use crate::compile::{Compiled, sources_in};
use crate::{CudaBuilderError, Result, at};

/// The name of their folder beside the tiers'.
pub const FOLDER: &str = "cuda-std";

pub fn compile(kernels: &Path, target: &Path) -> Result<Compiled> {
    let target = absolute(target.join(FOLDER)).map_err(at(target))?;
    let (ptx, host) = (target.join("kernels.ptx"), target.join("host"));
    let cargo = PathBuf::from(env::var_os("CARGO").unwrap_or("cargo".into()));
    let output = Command::new(&cargo)
        .args(["run", "--quiet", "--package", "warpsmith-nvvm", "--example", "compile"])
        .arg("--target-dir")
        .arg(&host)
        .arg("--")
        .args([kernels, &ptx])
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_TERM_QUIET", "true")
        // These are meant for the build script that calls this, or for clippy.
        .env_remove("OUT_DIR")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stderr(Stdio::inherit())
        .output()
        .map_err(at(&cargo))?;
    if !output.status.success() {
        return Err(CudaBuilderError::Compile(FOLDER));
    }
    // The PTX depends on the back end's sources as well as on the kernels'.
    let mut sources = sources_in(&host.join("debug/examples/compile.d"))?;
    let said = String::from_utf8_lossy(&output.stdout);
    sources.extend(said.lines().filter_map(|line| Some(line.strip_prefix(WATCH)?.into())));
    sources.push(kernels.join("Cargo.toml"));
    Ok(Compiled { ptx: fs::read_to_string(&ptx).map_err(at(&ptx))?, sources })
}

const WATCH: &str = "cargo::rerun-if-changed=";
