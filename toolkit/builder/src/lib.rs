//! Compiles a crate of kernels to PTX, in the role of `cuda_builder`. In `build.rs`:
//!
//! ```ignore
//! warpsmith_builder::CudaBuilder::new("kernels").build()?;
//! ```
//!
//! and in the program, `static PTX: Ptx = warpsmith_runtime::include_ptx!();`.
//!
//! It needs Rust's own sources (`rustup component add rust-src`, or `RUST_SRC_PATH`), and no CUDA
//! toolkit. With `WARPSMITH_PTX=skip` it compiles nothing, and only the emulator runs the kernels.

#![warn(missing_docs, missing_debug_implementations)]

mod compile;
mod folder;
mod modules;
mod sources;
mod toolchain;

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use compile::TIERS;
use toolchain::RUST_VERSION;
pub use toolchain::{rust_source, rustc_version};

/// Why the kernels could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CudaBuilderError {
    /// Rust's sources are not installed.
    #[error(
        "compiling kernels needs Rust's sources: run `rustup component add rust-src`, or set \
         RUST_SRC_PATH to their `library` folder"
    )]
    NoRustSource,
    /// No compiler answered.
    #[error("rustc did not run: install it with `rustup toolchain install {RUST_VERSION}.0`")]
    NoCompiler,
    /// The compiler is of another release: this one.
    #[error(
        "kernels are compiled with Rust {RUST_VERSION}, not {0}: run `rustup override set \
         {RUST_VERSION}.0`"
    )]
    WrongCompiler(String),
    /// The kernels have an error in the build for this tier.
    #[error("the kernels did not compile for the {0} tier; the compiler's messages are above")]
    Compile(&'static str),
    /// A file could not be read or written, or cargo did not start.
    #[error("{}: {cause}", path.display())]
    Io {
        /// The file or program.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// [`CudaBuilder::build`] was not called by a build script.
    #[error("OUT_DIR is not set: `build` is for build scripts")]
    NotInBuildScript,
}

type Result<T> = std::result::Result<T, CudaBuilderError>;

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> CudaBuilderError {
    move |cause| CudaBuilderError::Io { path: path.to_owned(), cause }
}

/// Builds one crate of kernels for both tiers. Paths are relative to the current folder.
#[derive(Clone, Debug)]
pub struct CudaBuilder {
    kernels: PathBuf,
    prebuilt: Option<PathBuf>,
}

impl CudaBuilder {
    /// `kernels` is the crate's folder.
    pub fn new(kernels: impl Into<PathBuf>) -> Self {
        Self { kernels: kernels.into(), prebuilt: None }
    }

    /// Uses the PTX that [`CudaBuilder::compile_into`] left in `folder`, as long as its sources
    /// have not changed since. A published package, which has no kernel sources, always uses it.
    pub fn prebuilt(self, folder: impl Into<PathBuf>) -> Self {
        Self { prebuilt: Some(folder.into()), ..self }
    }

    /// Finds or compiles the PTX, writes the file that `include_ptx!` includes, and returns its path.
    pub fn build(&self) -> Result<PathBuf> {
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(CudaBuilderError::NotInBuildScript)?);
        println!("cargo::rerun-if-env-changed=WARPSMITH_PTX");
        let skip = env::var_os("WARPSMITH_PTX").is_some_and(|value| value == "skip");
        let folder = if skip { None } else { Some(self.current_ptx(&out)?) };
        let mut table = String::from("[");
        for tier in TIERS {
            table.push_str("&[");
            if let Some(folder) = &folder {
                for (name, path) in folder::list(&folder.join(tier.name))? {
                    writeln!(table, "({name:?}, include_str!({path:?})),").expect("a String grows");
                }
            }
            table.push_str("],");
        }
        let path = out.join("ptx.rs");
        fs::write(&path, table + "]").map_err(at(&path))?;
        Ok(path)
    }

    fn current_ptx(&self, out: &Path) -> Result<PathBuf> {
        let watch = |path: &Path| println!("cargo::rerun-if-changed={}", path.display());
        self.prebuilt.as_deref().inspect(|folder| watch(folder));
        let folder = match &self.prebuilt {
            Some(folder) if !self.kernels.exists() => return Ok(folder.clone()),
            Some(folder) if sources::are_unchanged(folder) => folder.clone(),
            _ => {
                self.compile_into(&out.join("ptx"), &out.join("target"))?;
                out.join("ptx")
            }
        };
        sources::listed(&folder)?.iter().for_each(|source| watch(source));
        Ok(folder)
    }

    /// Writes `TIER/KERNEL.ptx` for each tier and kernel into `folder`, with a record of their
    /// sources. The compiler's own files go to `target`.
    pub fn compile_into(&self, folder: &Path, target: &Path) -> Result<()> {
        let mut files = vec![self.kernels.join("Cargo.toml")];
        // Nothing is written until all compile, or the old record would vouch for a new tier.
        let builds = TIERS.iter().map(|tier| compile::compile(&self.kernels, tier, target));
        for (tier, compiled) in TIERS.iter().zip(builds.collect::<Result<Vec<_>>>()?) {
            folder::write(&compiled.ptx, &folder.join(tier.name))?;
            files.extend(compiled.sources);
        }
        sources::record(folder, files)
    }
}
