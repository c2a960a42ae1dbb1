//! What the emulator finds in a `cuda_std` kernel.

use std::mem::MaybeUninit;

use cuda_std::prelude::{kernel, thread};
use cuda_std::{FaultKind, address_space, emulate};

/// Each thread reads the next one's slot, behind a barrier that only the first `waiting` reach.
#[kernel]
unsafe fn rotate(x: &[f32], y: *mut f32, waiting: u32) {
    #[address_space(shared)]
    static mut SLOTS: MaybeUninit<[f32; 2]> = MaybeUninit::uninit();
    let (slots, me) = ((&raw mut SLOTS).cast::<f32>(), thread::thread_idx_x());
    // SAFETY: two threads, which never run at once here.
    unsafe {
        *slots.add(me as usize) = x[me as usize];
        if me < waiting {
            thread::sync_threads();
        }
        *y.add(me as usize) = *slots.add(1 - me as usize);
    }
}

fn rotated(x: &[f32], blocks: u32, waiting: u32) -> Result<[f32; 2], FaultKind> {
    let mut y = [0.0; 2];
    let start = y.as_mut_ptr();
    // SAFETY: `y` has an element for each thread of a block.
    unsafe { emulate(blocks, 2, 0, || rotate(x, start, waiting)) }.map_err(|fault| fault.kind)?;
    Ok(y)
}

#[test]
fn a_missing_barrier_shows_as_nan_even_after_a_block_that_wrote_the_slot() {
    assert!(rotated(&[1.0, 2.0], 3, 0).unwrap()[0].is_nan());
}

#[test]
fn faults_are_reported_and_the_next_launch_works() {
    assert_eq!(rotated(&[1.0, 2.0], 1, 1), Err(FaultKind::Divergence));
    assert_eq!(rotated(&[1.0], 1, 2), Err(FaultKind::Panic));
    assert_eq!(rotated(&[1.0, 2.0], 0, 2), Err(FaultKind::Misuse));
    assert_eq!(rotated(&[1.0, 2.0], 1, 2), Ok([2.0, 1.0]));
}

#[test]
fn launches_on_several_threads_do_not_share_a_static() {
    std::thread::scope(|scope| {
        for own in [1.0, 2.0, 3.0, 4.0] {
            scope.spawn(move || {
                (0..50).for_each(|_| assert_eq!(rotated(&[own; 2], 20, 2), Ok([own; 2])))
            });
        }
    });
}
