use std::env;
use std::path::PathBuf;

use cuda_builder::{CudaBuilder, NvvmArch};

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    CudaBuilder::new("kernels")
        .arch(NvvmArch::Compute75)
        .copy_to(out.join("kernels.ptx"))
        .build()
        .unwrap();
}
