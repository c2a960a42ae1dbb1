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
mod limits;
mod modules;
mod shared_arrays;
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
    /// No card could load a kernel.
    #[error("kernel {kernel} {cause}")]
    PastLimit {
        /// Its name.
        kernel: String,
        /// What it has too much of.
        cause: String,
    },
}

type Result<T> = std::result::Result<T, CudaBuilderError>;

/// Names the file in an I/O error.
fn at(path: &Path) -> impl FnOnce(io::Error) -> CudaBuilderError {
    move |cause| CudaBuilderError::Io { path: path.to_owned(), cause }
}

/// Where the compiler's own files go. `cargo check`, `test` and `build --release` each have their own
/// `OUT_DIR`, as `TARGET/PROFILE/build/PACKAGE/out`, and would each build `core` again in it.
fn target_folder(out: &Path) -> PathBuf {
    let build = out.ancestors().take(4).find(|folder| folder.ends_with("build"));
    build.and_then(|build| build.ancestors().nth(2)).unwrap_or(out).join("nvptx")
}

/// Keeps other build scripts out of a target folder, until the result is dropped.
fn lock(target: &Path) -> Result<fs::File> {
    let path = target.join("lock");
    let file = fs::create_dir_all(target).and_then(|()| fs::File::create(&path));
    file.and_then(|file| file.lock().map(|()| file)).map_err(at(&path))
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
        // The two lists of a `Ptx`.
        let (mut best, mut others) = (BTreeMap::new(), BTreeMap::new());
        if env::var_os("WARPSMITH_PTX").is_none_or(|value| value != "skip") {
            let own = self.current_ptx("", &out, Self::compile_tiers)?;
            if self.cuda_std_kernels.is_some() {
                let plain = self.current_ptx(cuda_std::FOLDER, &out, Self::compile_cuda_std)?;
                others.extend(folder::list(&plain)?);
            }
            // A tier takes from those below it the modules that it has no copy of.
            let [highest, middle, lowest] = TIERS.map(|tier| folder::list(&own.join(tier.name)));
            let middle = middle?;
            others.extend(lowest?);
            best.extend(others.clone().into_iter().chain(middle.clone()).chain(highest?));
            others.extend(
                middle.into_iter().map(|(name, path)| (format!("{}/{name}", TIERS[1].name), path)),
            );
        }
        let write = |file: &str, for_tests: bool| {
            let tables = [&best, &others].map(|modules| {
                let is_test = |name: &str| {
                    let kernel = name.rsplit('/').next().unwrap_or(name);
                    self.test_kernels.iter().any(|start| kernel.starts_with(start))
                };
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
                compile(self, &folder, &target_folder(out))?;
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
        let _lock = lock(target)?;
        let mut files = vec![self.kernels.join("Cargo.toml")];
        let (mut lower, mut tiers) = (BTreeMap::<String, String>::new(), Vec::new());
        for tier in TIERS.iter().rev() {
            let compiled = compile::compile(&self.kernels, tier, target)?;
            let mut modules = limits::runnable(modules::split(&compiled.ptx), tier)?;
            modules.retain(|(name, module)| {
                lower
                    .get(name)
                    .is_none_or(|lower| !modules::are_alike(&tier.with_own_header(lower), module))
            });
            lower.extend(modules.iter().cloned());
            tiers.push((tier.name, Vec::from_iter(modules.into_iter().map(modules::compact))));
            files.extend(compiled.sources);
        }
        // Nothing is written until all compile, or the old record would vouch for a new tier.
        tiers.iter().try_for_each(|(name, modules)| folder::write(modules, &folder.join(name)))?;
        sources::record(folder, files)
    }

    fn compile_cuda_std(&self, folder: &Path, target: &Path) -> Result<()> {
        let Some(kernels) = &self.cuda_std_kernels else { return Ok(()) };
        let _lock = lock(target)?;
        let compiled = cuda_std::compile(kernels, target)?;
        folder::write(&modules::split(&compiled.ptx), folder)?;
        sources::record(folder, compiled.sources)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_and_command_shares_one_target_folder() {
        for out in ["/p/target/debug/build/p-1/out", "/p/target/release/build/p-2/out"] {
            assert_eq!(target_folder(Path::new(out)), Path::new("/p/target/nvptx"));
        }
        assert_eq!(
            target_folder(Path::new("/build/a/b/c/out")),
            Path::new("/build/a/b/c/out/nvptx")
        );
    }
}
