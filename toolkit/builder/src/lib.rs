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
mod cuda_std;
mod folder;
mod modules;
mod sources;
mod toolchain;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

#[doc(hidden)]
pub use compile::sources_in;
use toolchain::RUST_VERSION;
pub use toolchain::{rust_source, rustc_version};
use warpsmith_tiers::TIERS;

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

/// Builds one crate of kernels for every tier. Paths are relative to the current folder.
#[derive(Clone, Debug)]
pub struct CudaBuilder {
    kernels: PathBuf,
    cuda_std_kernels: Option<PathBuf>,
    test_kernels: &'static [&'static str],
    prebuilt: Option<PathBuf>,
}

impl CudaBuilder {
    /// `kernels` is the crate's folder.
    pub fn new(kernels: impl Into<PathBuf>) -> Self {
        Self { kernels: kernels.into(), cuda_std_kernels: None, test_kernels: &[], prebuilt: None }
    }

    /// Uses the PTX that [`CudaBuilder::compile_into`] left in `folder`, as long as its sources
    /// have not changed since. A published package, which has no kernel sources, always uses it.
    pub fn prebuilt(self, folder: impl Into<PathBuf>) -> Self {
        Self { prebuilt: Some(folder.into()), ..self }
    }

    /// Adds a crate of `cuda_std` kernels to every tier. This works only in warpsmith's workspace.
    #[doc(hidden)]
    pub fn with_cuda_std(self, kernels: impl Into<PathBuf>) -> Self {
        Self { cuda_std_kernels: Some(kernels.into()), ..self }
    }

    /// Puts the kernels whose names start with these in `test_ptx.rs`, and keeps them out of the
    /// program.
    #[doc(hidden)]
    pub fn with_test_kernels(self, prefixes: &'static [&'static str]) -> Self {
        Self { test_kernels: prefixes, ..self }
    }

    /// Finds or compiles the PTX, writes the file that `include_ptx!` includes, and returns its path.
    pub fn build(&self) -> Result<PathBuf> {
        let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(CudaBuilderError::NotInBuildScript)?);
        println!("cargo::rerun-if-env-changed=WARPSMITH_PTX");
        let mut tiers = TIERS.map(|_| BTreeMap::new());
        if env::var_os("WARPSMITH_PTX").is_none_or(|value| value != "skip") {
            let own = self.current_ptx("", &out, Self::compile_tiers)?;
            let mut modules = BTreeMap::new();
            if self.cuda_std_kernels.is_some() {
                let plain = self.current_ptx(cuda_std::FOLDER, &out, Self::compile_cuda_std)?;
                modules.extend(folder::list(&plain)?);
            }
            // A tier takes from those below it the modules that it has no copy of.
            for (tier, table) in TIERS.iter().zip(&mut tiers).rev() {
                modules.extend(folder::list(&own.join(tier.name))?);
                *table = modules.clone();
            }
        }
        let write = |file: &str, for_tests: bool| {
            let tables = tiers.each_ref().map(|modules| {
                let is_test =
                    |name: &str| self.test_kernels.iter().any(|start| name.starts_with(start));
                let wanted = modules.iter().filter(|(name, _)| is_test(name) == for_tests);
                let rows =
                    wanted.map(|(name, path)| format!("({name:?}, include_str!({path:?})),\n"));
                format!("&[{}],", String::from_iter(rows))
            });
            let path = out.join(file);
            fs::write(&path, format!("[{}]", tables.concat())).map_err(at(&path)).map(|()| path)
        };
        write("test_ptx.rs", true)?;
        write("ptx.rs", false)
    }

    /// The prebuilt folder `part` if that is current, and otherwise one that `compile` has filled.
    fn current_ptx(
        &self,
        part: &str,
        out: &Path,
        compile: fn(&Self, &Path, &Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let watch = |path: &Path| println!("cargo::rerun-if-changed={}", path.display());
        self.prebuilt.as_deref().inspect(|folder| watch(folder));
        let folder = match self.prebuilt.as_ref().map(|folder| folder.join(part)) {
            Some(folder) if !self.kernels.exists() => return Ok(folder),
            Some(folder) if sources::are_unchanged(&folder) => folder,
            _ => {
                let folder = out.join("ptx").join(part);
                compile(self, &folder, &out.join("target"))?;
                folder
            }
        };
        sources::listed(&folder)?.iter().for_each(|source| watch(source));
        Ok(folder)
    }

    /// Writes `TIER/KERNEL.ptx` into `folder`, with a record of their sources. A kernel lies in
    /// the lowest tier that has it, and again in a higher one only if it compiles differently there.
    /// The compiler's own files go to `target`.
    pub fn compile_into(&self, folder: &Path, target: &Path) -> Result<()> {
        self.compile_tiers(folder, target)?;
        self.compile_cuda_std(&folder.join(cuda_std::FOLDER), target)
    }

    fn compile_tiers(&self, folder: &Path, target: &Path) -> Result<()> {
        let mut files = vec![self.kernels.join("Cargo.toml")];
        // Nothing is written until all compile, or the old record would vouch for a new tier.
        let builds = TIERS.iter().map(|tier| compile::compile(&self.kernels, tier, target));
        let builds = builds.collect::<Result<Vec<_>>>()?;
        let mut lower = BTreeMap::<&str, String>::new();
        for (tier, compiled) in TIERS.iter().zip(&builds).rev() {
            let mut modules = modules::split(&compiled.ptx);
            modules.retain(|(name, module)| {
                lower.get(name).is_none_or(|lower| tier.with_own_header(lower) != *module)
            });
            folder::write(&modules, &folder.join(tier.name))?;
            lower.extend(modules);
            files.extend_from_slice(&compiled.sources);
        }
        sources::record(folder, files)
    }

    fn compile_cuda_std(&self, folder: &Path, target: &Path) -> Result<()> {
        let Some(kernels) = &self.cuda_std_kernels else { return Ok(()) };
        let compiled = cuda_std::compile(kernels, target)?;
        folder::write(&modules::split(&compiled.ptx), folder)?;
        sources::record(folder, compiled.sources)
    }
}
