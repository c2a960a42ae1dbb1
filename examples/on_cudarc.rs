//! A convolution on `cudarc`'s stream and buffers, with no copy and no wait in between.
//!
//! `cargo run --release --example on_cudarc` needs a GPU.

use std::error::Error;

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut};
use warpsmith::tensor::{Conv2d, Tensor};
use warpsmith::{Device, DeviceKind};

fn main() -> Result<(), Box<dyn Error>> {
    // Without a driver this says so, where cudarc would panic.
    Device::open(DeviceKind::Cuda(0), None)?;

    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    // A 4×4 picture that is bright on the right, and a filter for vertical edges.
    let picture = stream.clone_htod(&[0.0_f32, 0.0, 0.0, 1.0].repeat(4))?;
    let sobel = stream.clone_htod(&[-1.0_f32, 0.0, 1.0, -2.0, 0.0, 2.0, -1.0, 0.0, 1.0])?;
    let mut edges = stream.alloc_zeros::<f32>(4)?;

    // SAFETY: the stream is the context's, and both outlive the device.
    let device =
        unsafe { Device::from_raw(context.cu_ctx().cast(), stream.cu_stream().cast(), None) }?;
    {
        // Until each guard is dropped, cudarc counts its buffer as in use on the stream.
        let (x, _x_guard) = picture.device_ptr(&stream);
        let (w, _w_guard) = sobel.device_ptr(&stream);
        let (y, _y_guard) = edges.device_ptr_mut(&stream);
        // SAFETY: the three buffers have these sizes, and only this stream uses them.
        let (x, w, mut y) = unsafe {
            (
                Tensor::<f32>::from_raw_parts(&device, &[1, 4, 4, 1], x)?,
                Tensor::from_raw_parts(&device, &[1, 3, 3, 1], w)?,
                Tensor::from_raw_parts(&device, &[1, 2, 2, 1], y)?,
            )
        };
        Conv2d::new(&w).forward_into(&x, &mut y)?;
    }

    let edges = stream.clone_dtoh(&edges)?;
    println!("{edges:?}");
    assert_eq!(edges, [0.0, 4.0, 0.0, 4.0]);
    Ok(())
}
