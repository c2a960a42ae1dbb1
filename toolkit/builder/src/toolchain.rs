//! Finds the compiler and the sources of `core` that kernels are built with.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{CudaBuilderError, Result};

/// The flags that kernels are compiled with are unstable, and were worked out for this release.
pub const RUST_VERSION: &str = "1.95";

/// The version of the compiler, which is `RUSTC` or else `rustc`, if it can build kernels.
pub fn rustc_version() -> Result<String> {
    let version = ask_rustc("--version").ok_or(CudaBuilderError::NoCompiler)?;
    if !version.starts_with(&format!("rustc {RUST_VERSION}.")) {
        return Err(CudaBuilderError::WrongCompiler(version));
    }
    Ok(version)
}

/// The `library` folder of Rust's sources: the compiler's own, or else `RUST_SRC_PATH`.
pub fn rust_source() -> Result<PathBuf> {
    let bundled = ask_rustc("--print=sysroot")
        .map(|sysroot| Path::new(&sysroot).join("lib/rustlib/src/rust/library"));
    let mut candidates = bundled.into_iter().chain(env::var_os("RUST_SRC_PATH").map(Into::into));
    candidates.find(|library| library.join("core").is_dir()).ok_or(CudaBuilderError::NoRustSource)
}

fn ask_rustc(question: &str) -> Option<String> {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let output = Command::new(rustc).arg(question).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
