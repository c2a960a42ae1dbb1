//! Runs the table's warpsmith column.

use warpsmith_device::f16;
use warpsmith_guide::vocabulary::{
    Size, arithmetic, coordinates, double, exchange, hand_over, multiply, scaled, tally,
};
use warpsmith_runtime::{
    Buffer, Context, Error, Event, Graph, Grid, PinnedBuffer, Result, Stream, Tier,
};

use crate::emulated;

#[test]
fn a_launch_may_have_two_dimensions() -> Result<()> {
    let stream = emulated();
    let (mut y, size) = (Buffer::zeros(&stream, 11 * 9)?, Size { width: 11, height: 9 });
    let grid = Grid { blocks: [2, 3, 1], threads: [8, 4, 1], shared_bytes: 0 };
    // SAFETY: the grid covers the size, which is that of y.
    unsafe { stream.launch(coordinates::KERNEL, grid, (&mut y, size))? };
    assert_eq!(y.to_vec()?, Vec::from_iter((0..99).map(|i| 100 * (i / 11) + i % 11)));
    Ok(())
}

#[test]
fn a_generic_kernel_replays_from_a_graph_but_only_a_gpu_times_it() -> Result<()> {
    let context = Context::emulator(Tier::Portable);
    let (stream, values) = (Stream::new(&context)?, &[1.5; 700]);
    let mut y = Buffer::from_slice(&stream, values)?;
    // SAFETY: any one-dimensional launch will do.
    let work = || unsafe { stream.launch(double::kernel::<f64>(), Grid::new(2, 256), (&mut y,)) };
    let graph = Graph::record(&stream, work)?;
    graph.replay()?;
    graph.replay()?;
    stream.synchronize()?;
    assert_eq!(y.to_vec()?, [6.0; 700]);
    assert!(matches!(stream.time(|| graph.replay()), Err(Error::Unavailable(_))));
    Ok(())
}

#[test]
fn atomics_add_up_across_blocks() -> Result<()> {
    let stream = emulated();
    let x = Buffer::from_slice(&stream, &Vec::from_iter(0..=255))?;
    let (mut counts, mut sums) = (Buffer::zeros(&stream, 1)?, Buffer::zeros(&stream, 1)?);
    let (blocks, threads, bytes) = (4, 64, 4);
    let grid = Grid::new(blocks, threads).with_shared_bytes(bytes);
    // SAFETY: a thread for each byte, and the shared memory that the kernel asks for.
    unsafe { stream.launch(tally::KERNEL, grid, (&x, &mut counts, &mut sums))? };
    assert_eq!((counts.to_vec()?, sums.to_vec()?), (vec![128], vec![255.0 * 64.0]));
    Ok(())
}

#[test]
fn fences_hand_data_to_another_block_and_a_panic_is_an_error() -> Result<()> {
    let total = |n: u32| {
        let stream = emulated();
        let (mut parts, mut done) = (Buffer::unwritten(&stream, 5)?, Buffer::zeros(&stream, 1)?);
        let mut total = Buffer::unwritten(&stream, 1)?;
        let arguments = (&mut parts, &mut done, &mut total, n);
        // SAFETY: blocks of one thread, and a part for each.
        unsafe { stream.launch(hand_over::KERNEL, Grid::new(5, 1), arguments)? };
        total.to_vec()
    };
    assert_eq!(total(5)?, [10]);
    assert!(matches!(total(4), Err(Error::Fault { kernel: "hand_over", .. })));
    Ok(())
}

#[test]
fn a_shuffle_from_outside_the_warp_gives_a_lane_its_own_value() -> Result<()> {
    let stream = emulated();
    let mut y = Buffer::zeros(&stream, 8 * 32)?;
    // SAFETY: one warp, and eight elements for each lane.
    unsafe { stream.launch(exchange::KERNEL, Grid::new(1, 32), (&mut y,))? };
    let y = y.to_vec()?;
    assert_eq!(y[8..16], [30, 4, 1, 2, 3, !0b1111, 496, 0]);
    assert_eq!(y[240..248], [1, 30, 27, 29, 3, !0b1111, 496, 15]);
    Ok(())
}

#[test]
fn the_math_is_that_of_std() -> Result<()> {
    let stream = emulated();
    let x = Buffer::from_slice(&stream, &[4.0, 5.0, 6.0, 7.0])?;
    let mut y = Buffer::zeros(&stream, 8)?;
    // SAFETY: one thread, four inputs and eight outputs.
    unsafe { stream.launch(arithmetic::KERNEL, Grid::new(1, 1), (&x, &mut y))? };
    let expected = [26.0, 2.0, 4_f32.exp(), 4_f32.exp(), 5.0, 22.0, 38.0, 38.0];
    for (actual, expected) in y.to_vec()?.into_iter().zip(expected) {
        assert!((actual / expected - 1.0).abs() < 1e-6, "{actual} is not {expected}");
    }
    Ok(())
}

#[test]
fn tensor_cores_need_the_ampere_tier() -> Result<()> {
    let product = |tier| {
        let stream = Stream::new(&Context::emulator(tier))?;
        let mut y = Buffer::zeros(&stream, 16 * 8)?;
        // SAFETY: one warp, and four elements for each lane.
        unsafe { stream.launch(multiply::KERNEL, Grid::new(1, 32), (&mut y,))? };
        y.to_vec()
    };
    assert_eq!([product(Tier::Hopper)?, product(Tier::Ampere)?], [[48.0; 128]; 2]);
    assert!(matches!(product(Tier::Portable), Err(Error::Invalid(_))));
    Ok(())
}

#[test]
fn an_instance_scales_halves_by_a_constant_array() -> Result<()> {
    let stream = emulated();
    let x = Buffer::from_slice(&stream, &[f16::ONE; 64])?;
    let (mut y, mut alike) = (Buffer::unwritten(&stream, 64)?, Buffer::unwritten(&stream, 64)?);
    let arguments = ([2.0, -1.0, 2.0, 0.5], &x, &mut y, &mut alike);
    // SAFETY: one warp, with two elements of each array for each lane.
    unsafe { stream.launch(scaled::kernel::<f16, 2>(), Grid::new(1, 32), arguments)? };
    assert_eq!(y.to_vec()?[..4], [2.0, 2.0, -1.0, -1.0].map(f16::from_f32));
    assert_eq!(alike.to_vec()?[..4], [0x5555_5555, 24, 0x2222_2222, 24]);
    Ok(())
}

#[test]
fn values_go_round_through_pinned_memory() -> Result<()> {
    let (stream, other) = (emulated(), emulated());
    let (mut x, mut y) = (Buffer::unwritten(&stream, 4)?, Buffer::unwritten(&stream, 4)?);
    let mut pinned = PinnedBuffer::zeros(&stream, 4)?;
    pinned.as_mut_slice()?[2] = 7;
    x.slice_mut().copy_from_pinned(&pinned)?;
    pinned.as_mut_slice()?.fill(1);
    y.slice_mut().copy_from_device(x.slice())?;
    y.slice().copy_to_pinned(&mut pinned)?;
    let event = Event::record(&stream)?;
    other.wait_for(&event)?;
    assert_eq!(pinned.as_slice()?, [0, 0, 7, 0]);
    Ok(())
}
