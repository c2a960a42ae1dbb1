//! A CUDA driver that gets as far as opening its GPU; `driver.rs` compiles it. A call returns the
//! status in the environment variable of its own name.

#![allow(non_snake_case)]

fn status(call: &str) -> u32 {
    std::env::var(call).map_or(0, |status| status.parse().unwrap())
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(_: u32) -> u32 {
    const CUDA_ERROR_STUB_LIBRARY: u32 = 34;
    if cfg!(stub) { CUDA_ERROR_STUB_LIBRARY } else { status("cuInit") }
}

/// Calls that write one value.
macro_rules! answers {
    ($($call:ident: $type:ty = $value:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $call(answer: &mut $type) -> u32 {
            *answer = $value;
            status(stringify!($call))
        }
    )*};
}

answers! {
    cuDriverGetVersion: i32 = 13_000;
    cuDeviceGetCount: i32 = 1;
    cuDeviceGet: i32 = 0;
    cuDeviceGetName: [u8; 5] = *b"mock\0";
    cuDeviceGetAttribute: i32 = 8;
    cuDeviceTotalMem_v2: usize = 1 << 30;
    cuDevicePrimaryCtxRetain: usize = 0;
}
