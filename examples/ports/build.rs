use std::process::ExitCode;

use warpsmith_builder::CudaBuilder;

fn main() -> ExitCode {
    if let Err(error) = CudaBuilder::new("kernels").build() {
        // Not `cargo::error`, with which cargo hides what the compiler said of the kernels.
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
