//! Prints the softmax of a few rows, computed on the first GPU.

use std::process::ExitCode;

use cust::error::CudaResult;
use cust::prelude::*;
use kernels::THREADS;

static PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

fn on_gpu(x: &[f32], columns: usize) -> CudaResult<Vec<f32>> {
    let _context = cust::quick_init()?;
    let module = Module::from_ptx(PTX, &[])?;
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let rows = (x.len() / columns) as u32;
    let (x, y) = (DeviceBuffer::from_slice(x)?, DeviceBuffer::<f32>::zeroed(x.len())?);
    // SAFETY: there is a block for each row, and a slice is passed as its pointer and its length.
    unsafe {
        launch!(module.softmax<<<rows, THREADS, 0, stream>>>(
            x.as_device_ptr(), x.len(), y.as_device_ptr(), columns
        ))?;
    }
    stream.synchronize()?;
    y.as_host_vec()
}

fn main() -> ExitCode {
    match on_gpu(&[1.0, 2.0, 3.0, 0.0, 0.0, 100.0], 3) {
        Ok(y) => y.chunks(3).for_each(|row| println!("{row:.4?}")),
        Err(error) => {
            eprintln!("error: {error}; `cargo test` runs the kernel without a GPU");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_emulator(x: &[f32], columns: usize) -> Vec<f32> {
        let mut y = vec![f32::NAN; x.len()];
        let (rows, start) = ((x.len() / columns) as u32, y.as_mut_ptr());
        // SAFETY: there is a block for each row.
        unsafe { cuda_std::emulate(rows, THREADS, 0, || kernels::softmax(x, start, columns)) }
            .unwrap_or_else(|fault| panic!("{fault}"));
        y
    }

    fn check(softmax: impl Fn(&[f32], usize) -> Vec<f32>) {
        for columns in [1, 127, 128, 1000] {
            let x = Vec::from_iter((0..3 * columns).map(|i| 90.0 + (i * i % 13) as f32));
            for (x, y) in x.chunks(columns).zip(softmax(&x, columns).chunks(columns)) {
                let total: f64 = x.iter().map(|&x| f64::from(x).exp()).sum();
                for (&x, &y) in x.iter().zip(y) {
                    let exact = f64::from(x).exp() / total;
                    assert!((f64::from(y) / exact - 1.0).abs() < 1e-6, "{y} is not {exact}");
                }
            }
        }
    }

    #[test]
    fn rows_of_any_length_on_the_emulator() {
        check(on_emulator);
    }

    #[test]
    #[ignore = "needs a GPU: cargo test -- --include-ignored"]
    fn rows_of_any_length_on_a_gpu() {
        check(|x, columns| on_gpu(x, columns).unwrap());
    }
}
