use std::process::ExitCode;

use warpsmith_builder::CudaBuilder;

fn main() -> ExitCode {
    let builder = CudaBuilder::new("kernels").with_cuda_std("kernels/cuda-std");
    if let Err(error) = builder.with_test_kernels(&["faulty_", "specimen_"]).prebuilt("ptx").build()
    {
        // Not `cargo::error`, with which cargo hides what the compiler said of the kernels.
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
