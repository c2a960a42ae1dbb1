//! `refresh-ptx KERNELS FOLDER [CUDA_STD_KERNELS]` compiles kernels into a folder of prebuilt PTX.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use warpsmith_builder::CudaBuilder;

fn main() -> ExitCode {
    let arguments = Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from));
    let (builder, folder) = match &arguments[..] {
        [kernels, folder] => (CudaBuilder::new(kernels), folder),
        [kernels, folder, plain] => (CudaBuilder::new(kernels).with_cuda_std(plain), folder),
        _ => {
            eprintln!("usage: refresh-ptx KERNELS FOLDER [CUDA_STD_KERNELS]");
            return ExitCode::from(2);
        }
    };
    match builder.compile_into(folder, Path::new("target/nvptx")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
