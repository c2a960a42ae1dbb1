//! `compile KERNELS PTX` builds a `cuda_std` crate through `cuda_builder`, for compute capability 7.5.

use std::path::PathBuf;
use std::process::ExitCode;

use cuda_builder::{CudaBuilder, NvvmArch};

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let [kernels, ptx] = &arguments[..] else {
        eprintln!("usage: compile KERNELS PTX");
        return ExitCode::from(2);
    };
    match CudaBuilder::new(kernels).arch(NvvmArch::Compute75).copy_to(ptx).build() {
        Ok(_) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
