//! Atomics, and handing results from block to block.

use std::fmt::Debug;

use warpsmith_device::{Atomic, Input, Kernel, Output, kernel, thread};
use warpsmith_kernels::specimens::atomics::*;
use warpsmith_runtime::{Buffer, FaultKind, Grid, Result, Stream};

use crate::Suite;
use crate::sanitizer::fault_of;

pub fn register(suite: &mut Suite) {
    suite.everywhere(every_type_has_every_atomic);
    suite.everywhere(integers_have_bitwise_atomics_and_counters);
    suite.everywhere(any_thread_of_a_block_may_make_the_fences_of_a_ticket);
    suite.on_emulator(a_missing_fence_is_named);
    suite.on_emulator(a_ticket_does_not_hand_over_what_comes_after_it);
    suite.on_emulator(many_atomics_that_change_nothing_are_no_deadlock);
}

/// What became of `start` in global memory, and in shared memory.
fn updated<T: Atomic, const N: usize>(
    stream: &Stream,
    kernel: Kernel<(Input<T>, Output<T>)>,
    values: &[T],
    start: [T; N],
) -> Result<Vec<[T; N]>> {
    let (x, mut y) =
        (Buffer::from_slice(stream, values)?, Buffer::from_slice(stream, &[start; 2])?);
    let grid = Grid::new(1, values.len() as u32);
    // SAFETY: a thread for each value, and `y` has room for both copies.
    unsafe { stream.launch(kernel, grid, (&x, y.slice_mut().cast::<T>()))? };
    y.to_vec()
}

fn every_type_has_every_atomic(stream: &Stream) -> Result<()> {
    fn check<T: Atomic + PartialEq + Debug + std::ops::Add<Output = T>>(
        stream: &Stream,
        kernel: Kernel<(Input<T>, Output<T>)>,
        least: i64,
        of: fn(i64) -> T,
    ) -> Result<()> {
        let values = Vec::from_iter((0..100).map(|i| least + i * 37 % 100));
        let (sum, middle) = (values.iter().sum::<i64>(), least + 50);
        let start = [0, 0, middle, middle, 0, 0, 0].map(of);
        for [added, taken, min, max, returned, left, swapped] in
            updated(stream, kernel, &Vec::from_iter(values.into_iter().map(of)), start)?
        {
            let expected = [sum, -sum, least, least + 99, sum, sum].map(of);
            assert_eq!([added, taken, min, max, returned + left, swapped], expected);
        }
        Ok(())
    }
    check(stream, specimen_atomics::kernel::<u32>(), 3, |n| n as u32)?;
    check(stream, specimen_atomics::kernel::<i32>(), -30, |n| n as i32)?;
    check(stream, specimen_atomics::kernel::<u64>(), (1 << 32) - 70, |n| n as u64)?;
    check(stream, specimen_atomics::kernel::<i64>(), -70, |n| n << 33)?;
    check(stream, specimen_atomics::kernel::<f32>(), -70, |n| n as f32 / 4.0)?;
    check(stream, specimen_atomics::kernel::<f64>(), -(1 << 40), |n| n as f64)
}

fn integers_have_bitwise_atomics_and_counters(stream: &Stream) -> Result<()> {
    let values = [0b0111, 0b1101, 0b0101];
    let narrow = updated(stream, specimen_bitwise::kernel::<u32>(), &values, [!0, 0, 0])?;
    assert_eq!(narrow, [[0b0101, 0b1111, 0b1111]; 2]);
    let values = [7 << 40, -1, 5 << 40];
    let wide = updated(stream, specimen_bitwise::kernel::<i64>(), &values, [!0, 0, 0])?;
    assert_eq!(wide, [[5 << 40, -1, !(2 << 40)]; 2]);
    assert_eq!(updated(stream, specimen_counters::KERNEL, &[9; 43], [0, 0])?, [[3, 7]; 2]);
    Ok(())
}

/// Launches twice, which works only if the counter was reset.
fn twice_summed(stream: &Stream, before: Fencer, after: Fencer) -> Result<()> {
    let (mut counter, mut total) = (Buffer::zeros(stream, 1)?, Buffer::zeros(stream, 1)?);
    let mut partials = Buffer::unwritten(stream, 5 * 64)?;
    for _ in 0..2 {
        let arguments = (before, after, &mut counter, &mut partials, &mut total);
        // SAFETY: an element for each thread; without both fences it is the emulator.
        unsafe { stream.launch(specimen_ticket::KERNEL, Grid::new(5, 64), arguments)? };
    }
    assert_eq!(total.to_vec()?, [319 * 320]);
    Ok(())
}

fn any_thread_of_a_block_may_make_the_fences_of_a_ticket(stream: &Stream) -> Result<()> {
    for before in [Fencer::FirstThread, Fencer::EveryThread] {
        twice_summed(stream, before, Fencer::FirstThread)?;
        twice_summed(stream, before, Fencer::EveryThread)?;
    }
    Ok(())
}

fn a_missing_fence_is_named(stream: &Stream) -> Result<()> {
    for (before, after, cure) in [
        (Fencer::FirstThread, Fencer::Nobody, "needs a device_fence() after the atomic"),
        (Fencer::Nobody, Fencer::EveryThread, "needs a device_fence() before the atomic"),
        (Fencer::Nobody, Fencer::Nobody, "before the atomic, and this one after it"),
    ] {
        let fault = fault_of(twice_summed(stream, before, after));
        assert_eq!(fault.kind, FaultKind::Race);
        assert!(
            fault.what.contains("a read after a write") && fault.what.contains(cure),
            "{fault}"
        );
    }
    Ok(())
}

/// One thread in each block, which adds to the total only after it has drawn its ticket.
#[kernel]
fn add_after_ticket(counter: Output<u32>, total: Output<u32>) {
    thread::device_fence();
    let ticket = counter.fetch_add(0_u32, 1);
    total.fetch_add(0_u32, 1);
    if ticket == thread::grid_dim_x() - 1 {
        thread::device_fence();
        // SAFETY: none; the emulator stops it.
        unsafe { total.read(0_u32) };
    }
}

fn a_ticket_does_not_hand_over_what_comes_after_it(stream: &Stream) -> Result<()> {
    let (mut counter, mut total) = (Buffer::zeros(stream, 1)?, Buffer::zeros(stream, 1)?);
    // SAFETY: it is the emulator.
    let result = unsafe {
        stream.launch(add_after_ticket::KERNEL, Grid::new(2, 1), (&mut counter, &mut total))
    };
    assert_eq!(fault_of(result).kind, FaultKind::Race);
    Ok(())
}

#[kernel]
fn greatest(x: Input<u8>, y: Output<u32>) {
    (0..x.len()).for_each(|i| _ = y.fetch_max(0_u32, x.get(i).into()));
}

fn many_atomics_that_change_nothing_are_no_deadlock(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &vec![7; 1_100_000])?, Buffer::zeros(stream, 1)?);
    // SAFETY: one thread.
    unsafe { stream.launch(greatest::KERNEL, Grid::new(1, 1), (&x, &mut y))? };
    assert_eq!(y.to_vec()?, [7]);
    Ok(())
}
