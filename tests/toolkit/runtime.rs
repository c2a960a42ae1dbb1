//! The runtime: graphs, limits, threads and the driver's refusals.

use std::sync::Barrier;
use std::thread::scope;

use warpsmith_device::prelude::*;
use warpsmith_kernels::specimens::faulty::faulty_unawaited_copy;
use warpsmith_kernels::specimens::sound::specimen_add;
use warpsmith_runtime::{
    Buffer, Context, Cut, Error, Graph, Grid, Ptx, Result, Stream, TensorMapLayout, Tier,
};

use crate::{Suite, emulator};

pub fn register(suite: &mut Suite) {
    suite.everywhere(a_graph_runs_only_when_replayed_and_keeps_its_buffers);
    suite.everywhere(a_graph_refuses_what_it_cannot_hold);
    suite.everywhere(launches_past_a_limit_are_refused);
    suite.everywhere(impossible_buffers_and_copies_are_refused);
    suite.everywhere(a_context_counts_and_limits_its_bytes);
    suite.everywhere(a_graph_may_be_dropped_while_another_is_recorded);
    suite.everywhere(traces_nest);
    suite.everywhere(windows_with_no_positions_suit_no_tensor_map);
    suite.everywhere(threads_share_a_stream_and_a_graph);
    suite.on_emulator(a_kernel_may_take_no_arguments_but_no_more_than_1024_threads);
    suite.on_emulator(many_threads_emulate_large_blocks_at_once);
    suite.on_gpu(refused_ptx_comes_with_the_drivers_log);
}

/// It has no PTX, so only the emulator runs it.
#[kernel(threads = 2048)]
fn meet() {
    thread::sync_threads();
}

fn launch_meeting(stream: &Stream, threads: [u32; 3]) -> Result<()> {
    // SAFETY: it touches no memory, and all its threads reach the barrier.
    unsafe { stream.launch(meet::KERNEL, Grid { threads, ..Grid::new(1, 1) }, ()) }
}

fn add(stream: &Stream, grid: Grid, x: &Buffer<u32>, y: &mut Buffer<u32>) -> Result<()> {
    assert_eq!(x.len(), y.len());
    // SAFETY: the arrays are equally long, and every grid here that is accepted has one dimension.
    unsafe { stream.launch(specimen_add::KERNEL, grid, (x, y)) }
}

fn assert_refused<T>(result: Result<T>, expected: &str) {
    match result.err() {
        Some(Error::Invalid(cause)) if cause.contains(expected) => {}
        other => panic!("expected a refusal with {expected:?}, got {other:?}"),
    }
}

fn a_graph_runs_only_when_replayed_and_keeps_its_buffers(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[1, 2, 3])?, Buffer::zeros(stream, 3)?);
    let graph = Graph::record(stream, || add(stream, Grid::covering(3), &x, &mut y))?;
    assert_eq!(y.to_vec()?, [0, 0, 0]);
    drop(x);
    // Had `x` been freed, this would likely take its place.
    let _successor = Buffer::from_slice(stream, &[9, 9, 9])?;
    graph.replay()?;
    graph.replay()?;
    assert_eq!(y.to_vec()?, [2, 4, 6]);
    Ok(())
}

fn a_graph_refuses_what_it_cannot_hold(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[5])?, Buffer::zeros(stream, 1)?);
    assert_refused(Graph::record(stream, || Buffer::<u8>::zeros(stream, 1).map(drop)), "allocate");
    assert_refused(Graph::record(stream, || x.to_vec().map(drop)), "copy to the host");
    assert_refused(Graph::record(stream, || stream.synchronize()), "wait");
    assert_refused(Graph::record(stream, || stream.time(|| Ok(())).map(drop)), "time work");
    let other = Stream::new(stream.context())?;
    let (a, mut b) = (Buffer::zeros(&other, 1)?, Buffer::zeros(&other, 1)?);
    let elsewhere = || add(&other, Grid::covering(1), &a, &mut b);
    assert_refused(Graph::record(stream, elsewhere), "another stream");
    add(stream, Grid::covering(1), &x, &mut y)?;
    assert_eq!(y.to_vec()?, [5]);
    Ok(())
}

fn launches_past_a_limit_are_refused(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[5])?, Buffer::zeros(stream, 1)?);
    let (grid, tier) = (Grid::new(1, 256), stream.context().tier());
    for (grid, expected) in [
        (Grid::new(0, 256), "no GPU takes a grid"),
        (Grid::new(1 << 31, 256), "no GPU takes a grid"),
        (Grid { blocks: [1, 65_536, 1], ..grid }, "no GPU takes a grid"),
        (Grid::new(1, 0), "1 to 256 threads"),
        (Grid::new(1, 257), "1 to 256 threads"),
        (Grid { threads: [1, 1, 65], ..grid }, "64 threads along z"),
        (grid.with_shared_bytes(tier.shared_limit() + 1), "shared memory"),
    ] {
        assert_refused(add(stream, grid, &x, &mut y), expected);
    }
    if tier == Tier::Portable {
        let (x, mut y) = (Buffer::zeros(stream, 64)?, Buffer::zeros(stream, 64)?);
        // SAFETY: the arrays are as long as the kernel needs, and it is refused.
        let launch =
            unsafe { stream.launch(faulty_unawaited_copy::KERNEL, Grid::new(1, 64), (&x, &mut y)) };
        assert_refused(launch, "only in the hopper tier");
    }
    add(stream, grid.with_shared_bytes(tier.shared_limit()), &x, &mut y)?;
    assert_eq!(y.to_vec()?, [5]);
    Ok(())
}

fn impossible_buffers_and_copies_are_refused(stream: &Stream) -> Result<()> {
    for len in [1 << 58, usize::MAX] {
        assert!(matches!(Buffer::<u32>::zeros(stream, len), Err(Error::OutOfMemory { .. })));
        assert!(matches!(Buffer::<u32>::unwritten(stream, len), Err(Error::OutOfMemory { .. })));
    }
    let mut y = Buffer::from_slice(stream, &[1, 2])?;
    assert_refused(y.slice_mut().copy_from(&[7, 8, 9]), "3 elements into 2");
    assert_eq!(y.to_vec()?, [1, 2]);
    assert!(Buffer::<u32>::unwritten(stream, 0)?.to_vec()?.is_empty());
    Ok(())
}

fn a_context_counts_and_limits_its_bytes(stream: &Stream) -> Result<()> {
    let context = stream.context();
    context.limit_bytes(Some(40));
    let (x, mut y) = (Buffer::from_slice(stream, &[1, 2, 3])?, Buffer::zeros(stream, 3)?);
    let bystander = Buffer::<u8>::zeros(stream, 16)?;
    assert!(matches!(Buffer::<u8>::zeros(stream, 1), Err(Error::OutOfMemory { bytes: Some(1) })));

    // What is dropped during a recording lasts as long as the graph.
    let graph = Graph::record(stream, || {
        drop(bystander);
        add(stream, Grid::covering(3), &x, &mut y)
    })?;
    drop(x);
    graph.replay()?;
    assert_eq!((y.to_vec()?, context.allocated_bytes()), (vec![1, 2, 3], 40));
    drop((graph, y));
    assert_eq!(context.allocated_bytes(), 0);
    Buffer::<u8>::zeros(stream, 40).map(drop)
}

fn a_graph_may_be_dropped_while_another_is_recorded(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[1, 2, 3])?, Buffer::zeros(stream, 3)?);
    let old = Graph::record(stream, || add(stream, Grid::covering(3), &x, &mut y))?;
    drop(x);
    let x = Buffer::from_slice(stream, &[4, 5, 6])?;
    let new = Graph::record(stream, || {
        drop(old);
        add(stream, Grid::covering(3), &x, &mut y)
    })?;
    new.replay()?;
    // Freeing the first `x` would have waited for the stream, which ends a recording on a GPU.
    assert_eq!((y.to_vec()?, stream.context().allocated_bytes()), (vec![4, 5, 6], 36));
    drop(new);
    assert_eq!(stream.context().allocated_bytes(), 24);
    Ok(())
}

fn traces_nest(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::zeros(stream, 1)?, Buffer::zeros(stream, 1)?);
    let mut launch = || add(stream, Grid::covering(1), &x, &mut y).unwrap();
    let (outer, inner) = stream.trace(|| {
        launch();
        let (inner, ()) = stream.trace(&mut launch);
        launch();
        inner
    });
    assert_eq!((outer, inner), (vec!["specimen_add"; 3], vec!["specimen_add"]));
    Ok(())
}

fn windows_with_no_positions_suit_no_tensor_map(stream: &Stream) -> Result<()> {
    let x = Buffer::<f32>::zeros(stream, 32 * 3 * 2)?;
    for (upper, suits) in [([-2, -1], true), ([-3, -1], false), ([-2, -2], false)] {
        let cut = Cut::Windows { pixels: 8, lower: [0, 0], upper, stride: [1, 1] };
        let layout = TensorMapLayout {
            sizes: [32, 3, 2, 1],
            pitch: 32,
            cut,
            swizzled: true,
            round_to_tf32: false,
        };
        assert_eq!(x.slice().suits_tensor_map(&layout), suits, "{upper:?}");
    }
    Ok(())
}

fn threads_share_a_stream_and_a_graph(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[1, 2])?, Buffer::zeros(stream, 2)?);
    let common = Graph::record(stream, || add(stream, Grid::covering(2), &x, &mut y))?;
    let work = || -> Result<Vec<u32>> {
        let mut own = Buffer::zeros(stream, 2)?;
        for _ in 0..25 {
            common.replay()?;
            Graph::record(stream, || add(stream, Grid::covering(2), &x, &mut own))?.replay()?;
        }
        own.to_vec()
    };
    for sums in scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|done| done.join())) {
        assert_eq!(sums.unwrap()?, [25, 50]);
    }
    assert_eq!(y.to_vec()?, [100, 200]);
    Ok(())
}

fn a_kernel_may_take_no_arguments_but_no_more_than_1024_threads(stream: &Stream) -> Result<()> {
    assert_refused(launch_meeting(stream, [64, 32, 1]), "1 to 1024 threads");
    launch_meeting(stream, [32, 32, 1])
}

/// A stack for each thread of each block would be more mappings than Linux allows by default.
fn many_threads_emulate_large_blocks_at_once(stream: &Stream) -> Result<()> {
    const THREADS: usize = 40;
    let all_have_launched = Barrier::new(THREADS);
    let work = || {
        let outcome = launch_meeting(&emulator(stream.context().tier()), [1024, 1, 1]);
        all_have_launched.wait();
        outcome
    };
    let outcomes = scope(|scope| [(); THREADS].map(|()| scope.spawn(work)).map(|done| done.join()));
    outcomes.into_iter().try_for_each(Result::unwrap)
}

fn refused_ptx_comes_with_the_drivers_log(stream: &Stream) -> Result<()> {
    const MODULE: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
        .visible .entry specimen_add()\n{\n  nonsense;\n  ret;\n}\n";
    static BROKEN: Ptx = Ptx([&[("specimen_add", MODULE)]; 2]);
    let stream = Stream::new(&Context::cuda(0, Some(stream.context().tier()), &BROKEN)?)?;
    let (x, mut y) = (Buffer::zeros(&stream, 1)?, Buffer::zeros(&stream, 1)?);
    match add(&stream, Grid::covering(1), &x, &mut y) {
        Err(Error::Ptx { kernel: "specimen_add", log }) if log.contains("line 6") => Ok(()),
        other => panic!("expected the log of line 6, got {other:?}"),
    }
}
