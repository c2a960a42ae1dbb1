//! Structs as elements, parts of arrays, constant arrays, generic kernels and long lists of
//! parameters.

use warpsmith_kernels::specimens::parameters::*;
use warpsmith_runtime::{Buffer, FaultKind, Grid, Result, Stream};

use crate::Suite;
use crate::sanitizer::fault_of;

pub fn register(suite: &mut Suite) {
    suite.everywhere(structs_pass_through_every_memory);
    suite.everywhere(a_kernel_takes_more_than_twelve_parameters);
    suite.on_emulator(a_constant_array_has_bounds);
}

/// With ages below `ages`, in each instance of the kernel.
fn move_particles(stream: &Stream, ages: u32) -> Result<()> {
    let particle = |i: u32| Particle {
        position: [i as f32, 0.5, -1.0],
        colour: [i as u8, 1, 2, 3],
        age: i % ages,
    };
    let steps: [[f32; 3]; 5] = std::array::from_fn(|age| [0.25, age as f32, 10.0 * age as f32]);
    let particles = Vec::from_iter((0..45).map(particle));
    let x = Buffer::from_slice(stream, &particles)?;
    for (kernel, run) in
        [(specimen_particles::kernel::<8>(), 8), (specimen_particles::kernel::<32>(), 32)]
    {
        assert_eq!(kernel.entry().name, format!("specimen_particles_{run}"));
        let (mut y, grid) =
            (Buffer::unwritten(stream, 45)?, Grid::new(45_usize.div_ceil(run), run as u32));
        // SAFETY: a block for each run; with too great an age it is the emulator.
        unsafe { stream.launch(kernel, grid, (steps, &x, &mut y))? };
        let moved = particles.chunks(run).flat_map(|run| run.iter().rev()).map(|&old| Particle {
            position: [0, 1, 2].map(|axis| old.position[axis] + steps[old.age as usize][axis]),
            ..old
        });
        assert_eq!(y.to_vec()?, Vec::from_iter(moved));
    }
    Ok(())
}

fn structs_pass_through_every_memory(stream: &Stream) -> Result<()> {
    move_particles(stream, 5)
}

fn a_constant_array_has_bounds(stream: &Stream) -> Result<()> {
    let fault = fault_of(move_particles(stream, 6));
    assert_eq!(fault.kind, FaultKind::OutOfBounds);
    assert!(fault.what.contains("index 5 in a constant array of 5"), "{fault}");
    Ok(())
}

fn a_kernel_takes_more_than_twelve_parameters(stream: &Stream) -> Result<()> {
    let mut y = Buffer::unwritten(stream, 1)?;
    let arguments = (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, [[0; 16], [14; 16]], &mut y);
    // SAFETY: one thread, and the first parameter is an index of the constant array.
    unsafe { stream.launch(specimen_many_parameters::KERNEL, Grid::new(1, 1), arguments)? };
    assert_eq!(y.to_vec()?, [std::array::from_fn(|i| i as u8 + 1)]);
    Ok(())
}
