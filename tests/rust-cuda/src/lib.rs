//! Each test runs on the emulator, and with `--include-ignored` on a GPU.

#![cfg(test)]

mod back_end;
mod emulator;
mod vocabulary;

use cust::prelude::*;

static PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

/// Dynamic shared memory for each block.
const SHARED_BYTES: u32 = 128;

type Kernel = (&'static str, unsafe fn(&[f32], *mut f32));
type Launch = ((u32, u32), (u32, u32));
/// Runs a kernel on `x`, and returns so many elements of a `y` that started as zeros.
type Run = fn(Kernel, Launch, &[f32], usize) -> Vec<f32>;

const ONE_THREAD: Launch = ((1, 1), (1, 1));

#[macro_export]
macro_rules! named {
    ($kernel:ident) => {
        (stringify!($kernel), $kernel)
    };
}

/// Makes two tests of each function that takes a [`Run`].
#[macro_export]
macro_rules! on_both {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn emulator() {
                super::$test($crate::on_emulator);
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn cuda() {
                super::$test($crate::on_gpu);
            }
        }
    )*};
}

fn on_emulator((_, kernel): Kernel, (grid, block): Launch, x: &[f32], len: usize) -> Vec<f32> {
    let mut y = vec![0.0; len];
    let start = y.as_mut_ptr();
    // SAFETY: each test launches its kernel as that needs it.
    unsafe { cuda_std::emulate(grid, block, SHARED_BYTES, || kernel(x, start)) }.unwrap();
    y
}

fn open_gpu() -> (Module, Stream, Context) {
    let context = cust::quick_init().unwrap();
    // Formatting a float needs more than the usual kibibyte.
    let stack = cust::context::ResourceLimit::StackSize;
    cust::context::CurrentContext::set_resource_limit(stack, 8 << 10).unwrap();
    (Module::from_ptx(PTX, &[]).unwrap(), Stream::new(StreamFlags::DEFAULT, None).unwrap(), context)
}

fn on_gpu((name, _): Kernel, (grid, block): Launch, x: &[f32], len: usize) -> Vec<f32> {
    let gpu = open_gpu();
    let (kernel, stream) = (gpu.0.get_function(name).unwrap(), &gpu.1);
    let (x, y) = (DeviceBuffer::from_slice(x).unwrap(), DeviceBuffer::<f32>::zeroed(len).unwrap());
    // SAFETY: each test launches its kernel as that needs it.
    unsafe {
        launch!(kernel<<<grid, block, SHARED_BYTES, stream>>>(x.as_device_ptr(), x.len(), y.as_device_ptr()))
    }
    .unwrap();
    stream.synchronize().unwrap();
    y.as_host_vec().unwrap()
}

fn is_close(value: f32, expected: f32, tolerance: f32) -> bool {
    let is_same = value == expected || value.is_nan() && expected.is_nan();
    is_same || (value / expected - 1.0).abs() <= tolerance
}
