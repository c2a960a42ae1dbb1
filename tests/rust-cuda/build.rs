fn main() {
    let ptx = format!("{}/kernels.ptx", std::env::var("OUT_DIR").unwrap());
    let builder = cuda_builder::CudaBuilder::new("kernels").arch(cuda_builder::NvvmArch::Compute75);
    builder.copy_to(ptx).build().unwrap();
}
