//! Stands in for rust-cuda's back end, `rustc_codegen_nvvm`, with rustc's own NVPTX back end. The
//! published `cuda_builder` 0.3.0 and `cuda_std` 0.2.2 then work on stable Rust, with no CUDA
//! toolkit.
//!
//! Use it through the patches in `docs/rust-cuda.md`; this crate has no interface of its own. It is
//! one program, which acts by the name that it was started under:
//!
//! | Name | Does |
//! |---|---|
//! | the build script of the patch | installs itself under the other two names |
//! | `cargo` | takes `cuda_builder`'s call, has the real cargo compile each crate, and links them to PTX |
//! | `rustc-wrapper` | gives `cuda_std`, and the crates that use it, what the 2021 compiler had built in |

#![warn(missing_docs)]

mod cargo;
mod link;
mod ptx;
mod request;
mod shared;
mod wrapper;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX, EXE_SUFFIX};
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs, io};

const TARGET: &str = "nvptx64-nvidia-cuda";
const CARGO: &str = "cargo";
const WRAPPER: &str = "rustc-wrapper";

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("warpsmith's back end cannot honour {option}: {reason}")]
    Unsupported { option: String, reason: &'static str },
    #[error("the kernels call {0}, which nothing defines")]
    Undefined(String),
    #[error(
        "a constant holds the address of a shared static, which only a running block knows: choose \
         among them with `if` or `match`"
    )]
    SharedInConstant,
    #[error("the kernels do not depend on cuda_std")]
    NoCudaStd,
    #[error(transparent)]
    Toolchain(#[from] warpsmith_builder::CudaBuilderError),
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    /// Cargo or rustc has said why.
    #[error("the kernels did not compile")]
    Reported,
}

type Result<T> = std::result::Result<T, Error>;

/// Names the file in an I/O error.
fn at(path: impl AsRef<Path>) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { path: path.as_ref().into(), cause }
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let program = env::current_exe().expect("a program knows its own path");
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let outcome = match program.file_stem().and_then(|name| name.to_str()) {
        Some(CARGO) => cargo::stand_in(&program, &arguments),
        Some(WRAPPER) => wrapper::compile(&arguments),
        _ => install(&program),
    };
    match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Reported) => {}
        Err(error) => eprintln!("error: {error}"),
    }
    ExitCode::FAILURE
}

/// `cuda_builder` looks for a file with its back end's name on the library path. This one names the
/// folder of the two programs, which the patched `find_cuda_helper` then puts on the `PATH`.
fn install(program: &Path) -> Result<()> {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("cargo runs this as a build script"));
    for name in [CARGO, WRAPPER] {
        let copy = folder.join(format!("{name}{EXE_SUFFIX}"));
        fs::copy(program, &copy).map_err(at(&copy))?;
    }
    // Cargo adds this folder to that path, except under `cargo check`. `deps` is always on it.
    println!("cargo::rustc-link-search=native={}", folder.display());
    for searched in [folder.clone(), folder.join("../../../deps")] {
        let back_end = searched.join(format!("{DLL_PREFIX}rustc_codegen_nvvm{DLL_SUFFIX}"));
        fs::write(&back_end, &*folder.to_string_lossy()).map_err(at(&back_end))?;
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

fn rustc() -> OsString {
    env::var_os("RUSTC").unwrap_or("rustc".into())
}

/// Runs a command to its end, with `source` as its standard input if there is one.
fn run(command: &mut Command, source: Option<&str>) -> Result<()> {
    let stdin = if source.is_some() { Stdio::piped() } else { Stdio::inherit() };
    let status = command.stdin(stdin).spawn().and_then(|mut child| {
        if let Some((mut stdin, source)) = child.stdin.take().zip(source) {
            stdin.write_all(source.as_bytes())?;
        }
        child.wait()
    });
    status.map_err(at(command.get_program()))?.success().then_some(()).ok_or(Error::Reported)
}
