//! The kinds of parameters and elements that a kernel may have.

use warpsmith_device::prelude::*;
use warpsmith_device::{Pod, Zeroable};

/// Its size is no power of two.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Particle {
    pub position: [f32; 3],
    pub colour: [u8; 4],
    pub age: u32,
}

// SAFETY: its fields are plain numbers, with no padding between.
unsafe impl Zeroable for Particle {}
// SAFETY: as above.
unsafe impl Pod for Particle {}

/// A block for each `RUN` particles. It reverses them, and moves each by the step that its age picks.
///
/// # Safety
/// Ages are below 5.
#[kernel(threads = RUN, instances(<8>, <32>))]
pub unsafe fn specimen_particles<const RUN: usize>(
    steps: ConstantArray<[f32; 3], 5>,
    x: Input<Particle>,
    y: Output<Particle>,
) {
    let (t, start) = (thread::thread_idx_x(), thread::block_idx_x() * RUN as u32);
    let (x, y, run) =
        (x.part(start, RUN as u32), y.part(start, RUN as u32), shared_array![Particle; RUN]);
    run.set_vector(t, x.get_or_zeros::<1>((t, t < x.len() as u32)));
    thread::sync_threads();
    if t < x.len() as u32 {
        let mut particle = run.get(x.len() as u32 - 1 - t);
        let step = steps.get(particle.age);
        particle.position = core::array::from_fn(|axis| particle.position[axis] + step[axis]);
        // SAFETY: each thread has its own element.
        unsafe { y.write(t, particle) };
    }
}

/// One thread writes its parameters.
#[kernel]
#[allow(clippy::too_many_arguments)]
#[rustfmt::skip]
pub fn specimen_many_parameters(
    a: u8, b: u64, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8, i: u8, j: u8, k: u8, l: u8, m: u8,
    last: ConstantArray<[u8; 16], 2>, y: Output<[u8; 14]>,
) {
    let last = last.get(u32::from(a))[15];
    // SAFETY: there is one thread.
    unsafe { y.write(0_u32, [a, b as u8, c, d, e, f, g, h, i, j, k, l, m, last]) };
}
