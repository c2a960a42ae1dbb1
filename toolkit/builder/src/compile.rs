//! Runs rustc's NVPTX back end on a crate.

use std::path::{Path, PathBuf, absolute};
use std::process::Command;
use std::{env, fs, io};

use warpsmith_tiers::TierSpec;
use xxhash_rust::xxh3::xxh3_64;

use crate::folder::files_ending;
use crate::{CudaBuilderError, Result, at, toolchain};

const TARGET: &str = "nvptx64-nvidia-cuda";

pub const FLAGS: &[&str] = &[
    // Threading a jump through a barrier would copy it, and threads would wait at different ones.
    "-Zmir-enable-passes=-JumpThreading",
    // LLVM does the same to a call that holds a barrier or a shuffle, since rustc marks no function
    // as convergent.
    "-Cllvm-args=-simplifycfg-max-small-block-size=0",
    "-Cllvm-args=-jump-threading-threshold=0",
    // A panic becomes a bare trap, and the PTX no longer depends on where the sources lie.
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    // Rust has no unroll pragma, and an array stays in registers only if every index is a
    // constant. So loops of constant length are unrolled in full, and others not at all.
    "-Cllvm-args=-unroll-threshold=20000",
    "-Cllvm-args=-unroll-runtime=false",
    "-Cllvm-args=-unroll-allow-partial=false",
    // Whatever LLVM hoists out of a loop holds a register there. ptxas hoists too, and knows how
    // many it can spare.
    "-Cllvm-args=-opt-disable=licm",
    "-Cllvm-args=-disable-machine-licm",
    // `shared_arrays` reads symbols.
    "-Csymbol-mangling-version=v0",
    // A call would pass those arrays through memory.
    "-Cllvm-args=-inline-threshold=100000",
];

pub struct Compiled {
    pub ptx: String,
    /// Every source file that went into it, those of `path` dependencies included.
    pub sources: Vec<PathBuf>,
}

pub fn compile(kernels: &Path, tier: &TierSpec, target: &Path) -> Result<Compiled> {
    toolchain::rustc_version()?;
    let rust_source = toolchain::rust_source()?;
    // Crates may share a target folder, and cargo does not write this file again for a fresh one.
    let folder = absolute(kernels).map_err(at(kernels))?;
    let name = format!("{:x}-{}.ptx", xxh3_64(folder.as_os_str().as_encoded_bytes()), tier.name);
    let ptx = absolute(target.join(name)).map_err(at(target))?;
    // Warnings show in the crate's host build. This one would only add, for every crate, a notice
    // that the PTX version is an unstable option.
    let flags = format!("-Awarnings\x1f{}", FLAGS.join("\x1f"));
    // Code is generated only once all is linked, so one build of `core` serves every tier.
    let TierSpec { architecture, ptx_version: (major, minor), .. } = tier;
    let card = format!("'-Ctarget-cpu={architecture}', '-Ctarget-feature=+ptx{major}{minor}'");
    let without_card = ["package.core", "package.compiler_builtins", "build-override"];
    // Cargo writes this crate's list of sources on every run; another crate's must not be read.
    let output = target.join(TARGET).join("release");
    for (_, list) in files_ending("d", &output).unwrap_or_default() {
        fs::remove_file(&list).map_err(at(&list))?;
    }
    let cargo = PathBuf::from(env::var_os("CARGO").unwrap_or("cargo".into()));
    let status = Command::new(&cargo)
        .args(["rustc", "--quiet", "--lib", "--release", "--target", TARGET, "-Zbuild-std=core"])
        .args(["-Zprofile-rustflags", &format!("--config=profile.release.rustflags=[{card}]")])
        .args(without_card.map(|part| format!("--config=profile.release.{part}.rustflags=[]")))
        .args(["--crate-type", "staticlib", "--manifest-path"])
        .arg(kernels.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(target)
        // `#[kernel]` needs these two features.
        .args(["--", "-Zcrate-attr=feature(abi_ptx,asm_experimental_arch)"])
        // A profile for this package alone outranks the variables below, but is meant for the host.
        .arg("-Copt-level=3")
        .arg(format!("--emit=asm={}", ptx.display()))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", rust_source)
        // In a build script cargo has set this one, and it outranks RUSTFLAGS.
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .env("CARGO_PROFILE_RELEASE_LTO", "fat")
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3")
        .env("CARGO_PROFILE_RELEASE_DEBUG", "false")
        .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
        // An incremental build inlines differently, and so would give other PTX.
        .env("CARGO_INCREMENTAL", "0")
        // Under clippy, this would lint the kernels instead of compiling them.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .stdout(io::stderr())
        .status()
        .map_err(at(&cargo))?;
    if !status.success() {
        return Err(CudaBuilderError::Compile(tier.name));
    }
    let mut sources = Vec::new();
    for (_, rule) in files_ending("d", &output)? {
        sources.extend(sources_in(&rule)?);
    }
    Ok(Compiled { ptx: fs::read_to_string(&ptx).map_err(at(&ptx))?, sources })
}

/// Reads the Makefile rule in which cargo lists what it compiled.
pub fn sources_in(rule: &Path) -> Result<Vec<PathBuf>> {
    let rule = fs::read_to_string(rule).map_err(at(rule))?.replace("\\ ", "\0");
    Ok(rule.split_whitespace().skip(1).map(|source| source.replace('\0', " ").into()).collect())
}
