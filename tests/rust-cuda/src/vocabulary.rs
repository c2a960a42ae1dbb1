//! The porting guide's `cuda_std` column, and `cust`'s for the host.

use cases::vocabulary::*;
use cust::error::CudaResult;
use cust::prelude::*;

use crate::{ONE_THREAD, Run, is_close, named, on_both, open_gpu};

on_both!(threads_know_their_place, each_kind_of_shared_memory, atomics_count, math, printing);

fn threads_know_their_place(run: Run) {
    let y = run(named!(indices), ((2, 3), (20, 2)), &[0.0], 6 * 240);
    // Thread (15, 1) of block (1, 2).
    assert_eq!(y[6 * (5 * 40 + 35)..][..6], [15.0, 2.0, 20.0, 2.0, 35.0, 3.0]);
}

fn each_kind_of_shared_memory(run: Run) {
    let x = Vec::from_iter((0..32_u8).map(f32::from));
    let y = run(named!(reverse), ((1, 1), (32, 1)), &x, 32);
    assert!(y.iter().eq(x.iter().rev()), "{y:?}");
}

fn atomics_count(run: Run) {
    let x = Vec::from_iter((0..96_u8).map(|i| f32::from(i % 5)));
    let y = run(named!(histogram), ((3, 1), (32, 1)), &x, 33);
    assert_eq!(Vec::from_iter(y[..6].iter().map(|count| count.to_bits())), [20, 19, 19, 19, 19, 0]);
    assert_eq!(y[32], 190.0);
}

fn math(run: Run) {
    let y = run(named!(arithmetic), ONE_THREAD, &Float4([4.0, 5.0, 1.0, 6.0]).0, 8);
    for (value, expected) in
        y.into_iter().zip([21.0, 2.0, 54.59815, 21.0, 5.0, 54.59815, 3.0, 16.0])
    {
        assert!(is_close(value, expected, 1e-6), "{value} is not {expected}");
    }
}

fn printing(run: Run) {
    assert_eq!(run(named!(debugging), ((1, 1), (2, 1)), &[1.0, 2.75], 2), [9.0, 12.0]);
}

#[test]
#[ignore = "needs a GPU"]
fn the_hosts_calls() -> CudaResult<()> {
    let (gpu, values) = (open_gpu(), &[1.0_f32; 700]);
    let stream = Stream::new(StreamFlags::DEFAULT, None)?;
    let y = DeviceBuffer::from_slice(values)?;
    let (start, end) = (Event::new(EventFlags::DEFAULT)?, Event::new(EventFlags::DEFAULT)?);
    let (double, bytes) = (gpu.0.get_function("double")?, 0);
    start.record(&stream)?;
    for (blocks, threads) in [((2, 1), (256, 1)), ((2, 3), (8, 4))] {
        // SAFETY: the kernel takes a pointer and a length, and any launch.
        unsafe { launch!(double<<<blocks, threads, bytes, stream>>>(y.as_device_ptr(), y.len()))? };
    }
    end.record(&stream)?;
    stream.synchronize()?;
    assert_eq!(y.as_host_vec()?, [4.0; 700]);
    assert!(end.elapsed_time_f32(&start)? > 0.0);

    let zeros: DeviceBuffer<u32> = DeviceBuffer::zeroed(32)?;
    // SAFETY: it is written before it is read.
    let mut copy = unsafe { DeviceBuffer::uninitialized(32)? };
    copy.copy_from(&zeros)?;
    assert_eq!(copy.as_host_vec()?, [0_u32; 32]);
    Ok(())
}
