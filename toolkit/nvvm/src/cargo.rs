//! Answers `cuda_builder`'s call to cargo.

use std::env;
use std::env::consts::EXE_SUFFIX;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::request::{self, Request};
use crate::{Error, Result, TARGET, WRAPPER, at, link, run, wrapper};

/// For every crate, `core` included.
pub const FLAGS: &[&str] = &[
    // If a barrier were copied into two branches, threads would wait at different ones. So, as in
    // CUDA C, any function may hold one until LLVM has seen that it does not.
    "-Cllvm-args=-force-attribute=convergent",
    "-Zmir-enable-passes=-JumpThreading",
    // A `&mut` into shared memory must not keep a value in a register across a barrier.
    "-Zmutable-noalias=no",
    // A `match` among shared statics would become a table of their addresses in global memory.
    "-Cjump-tables=no",
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
];

/// A crate that was compiled for the GPU.
pub struct Library {
    pub name: String,
    pub package: String,
    pub rlib: PathBuf,
}

pub fn stand_in(program: &Path, arguments: &[OsString]) -> Result<()> {
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if !request::is_cuda_builder(&flags) {
        return run(real_cargo().args(arguments), None);
    }
    let ptx = Request::parse(arguments, &flags).and_then(|request| {
        // Cargo's own lock ends before the link, and another build script may want the same crates.
        let path = program.with_file_name("lock");
        let lock = File::create(&path).map_err(at(&path))?;
        lock.lock().map_err(at(&path))?;
        link::link(&request, &compile(program, &request)?)
    });
    // cuda_builder panics if it sees no such line, even after a failure.
    let files = Vec::from_iter(ptx.iter().map(|ptx| ptx.to_string_lossy()));
    println!("{}", json!({ "reason": "compiler-artifact", "filenames": files }));
    ptx.map(drop)
}

fn real_cargo() -> Command {
    Command::new(env::var_os("CARGO").expect("cargo names itself to what it runs"))
}

/// Compiles each crate to bitcode. The kernels' own comes last.
fn compile(program: &Path, request: &Request) -> Result<Vec<Library>> {
    warpsmith_builder::rustc_version()?;
    let debug = if request.line_tables { "line-directives-only" } else { "none" };
    let flags = [FLAGS.join("\x1f"), format!("-Cdebuginfo={debug}")].join("\x1f");
    let installed = program.metadata().and_then(|file| file.modified()).map_err(at(program))?;
    let mut cargo = real_cargo();
    cargo
        .args(["rustc", "--crate-type", "rlib"])
        .args(&request.cargo_arguments)
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", warpsmith_builder::rust_source()?)
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("RUSTC_WRAPPER", program.with_file_name(format!("{WRAPPER}{EXE_SUFFIX}")))
        .env(wrapper::STAMP, format!("{installed:?}"))
        // Under clippy, this would lint the kernels instead of compiling them.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stderr(Stdio::inherit());
    // cuda_builder picks a target folder only under the two usual profiles. Under another, this
    // cargo would wait for ever for the one that runs the build script.
    if let Some(out) = env::var_os("OUT_DIR") {
        cargo.env("CARGO_TARGET_DIR", Path::new(&out).join("cuda-builder"));
    }
    let output = cargo.output().map_err(at(cargo.get_program()))?;
    if !output.status.success() {
        return Err(Error::Reported);
    }
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let mut libraries = Vec::from_iter(messages.flatten().filter_map(|message| library(&message)));
    // Cargo reports them as they end, and leaves all in this folder but the one that was asked for.
    libraries.sort_by_key(|library| !library.rlib.with_file_name("").ends_with("deps"));
    if let Some(kernels) = libraries.last() {
        // cuda_builder prints these for the build script. By itself it misses `path` dependencies.
        for source in warpsmith_builder::sources_in(&kernels.rlib.with_extension("d"))? {
            println!("cargo::rerun-if-changed={}", source.display());
        }
    }
    Ok(libraries)
}

fn library(message: &Value) -> Option<Library> {
    let mut files = message["filenames"].as_array()?.iter().filter_map(Value::as_str);
    let rlib = files.find(|file| file.ends_with(".rlib") && file.contains(TARGET))?;
    Some(Library {
        name: message["target"]["name"].as_str()?.into(),
        package: message["package_id"].as_str()?.into(),
        rlib: rlib.into(),
    })
}
