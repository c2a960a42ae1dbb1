//! The published crate stops the build on a machine with no CUDA toolkit.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::PathBuf;
use std::{env, fs};

/// Where cargo lists the folders of shared libraries.
const LIBRARY_PATH: &str = if cfg!(windows) {
    "PATH"
} else if cfg!(target_os = "macos") {
    "DYLD_FALLBACK_LIBRARY_PATH"
} else {
    "LD_LIBRARY_PATH"
};

/// Called by `cust`'s build script. The patched `cust_raw` needs no linker paths.
pub fn include_cuda() {}

/// Called by the build script of `nvvm`, which links a library that `cuda_builder` never calls. An
/// empty archive serves.
pub fn find_libnvvm_bin_dir() -> String {
    let folder = env::var("OUT_DIR").expect("a build script calls this");
    let archive = if cfg!(windows) { "nvvm.lib" } else { "libnvvm.a" };
    fs::write(format!("{folder}/{archive}"), "!<arch>\n").expect("OUT_DIR can be written");
    folder
}

/// Called by `cuda_builder` just before it runs `cargo`, except on Windows.
pub fn find_cuda_lib_dirs() -> Vec<PathBuf> {
    Vec::from_iter(find_cuda_root())
}

/// Called there on Windows. It puts the patched `rustc_codegen_nvvm`'s folder first on the `PATH`,
/// so that the back end answers as `cargo`; it passes all calls but `cuda_builder`'s on.
pub fn find_cuda_root() -> Option<PathBuf> {
    let back_end = format!("{DLL_PREFIX}rustc_codegen_nvvm{DLL_SUFFIX}");
    // Each such file names the folder. One in `deps` may be from another build of the back end.
    let mut searched = Vec::from_iter(env::split_paths(&env::var_os(LIBRARY_PATH)?));
    searched.sort_by_key(|folder| folder.ends_with("deps"));
    let named = searched.iter().find_map(|folder| fs::read_to_string(folder.join(&back_end)).ok());
    let folder = PathBuf::from(named?);
    let path = env::var_os("PATH").unwrap_or_default();
    if env::split_paths(&path).next().as_ref() != Some(&folder) {
        let path = env::join_paths([folder.clone()].into_iter().chain(env::split_paths(&path)));
        // SAFETY: only C code that reads the environment on another thread at this moment could be
        // hurt, since `std` locks it. A build script that calls `cuda_builder` runs none.
        unsafe { env::set_var("PATH", path.ok()?) };
    }
    Some(folder)
}
