//! The runtime: graphs, limits and the driver's refusals.

use warpsmith_kernels::specimens::faulty::faulty_unawaited_copy;
use warpsmith_kernels::specimens::sound::specimen_add;
use warpsmith_runtime::{Buffer, Context, Error, Graph, Grid, Ptx, Result, Stream, Tier};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(a_graph_runs_only_when_replayed_and_keeps_its_buffers);
    suite.everywhere(a_graph_refuses_what_it_cannot_hold);
    suite.everywhere(launches_past_a_limit_are_refused);
    suite.everywhere(impossible_buffers_and_copies_are_refused);
    suite.everywhere(a_context_counts_and_limits_its_bytes);
    suite.on_gpu(refused_ptx_comes_with_the_drivers_log);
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
        (Grid { threads: [1, 1, 65], ..grid }, "1 to 256 threads"),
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

fn refused_ptx_comes_with_the_drivers_log(stream: &Stream) -> Result<()> {
    const MODULE: &str = ".version 7.0\n.target sm_75\n.address_size 64\n\
        .visible .entry specimen_add()\n{\n  nonsense;\n  ret;\n}\n";
    static BROKEN: Ptx = [&[("specimen_add", MODULE)]; 2];
    let stream = Stream::new(&Context::cuda(0, Some(stream.context().tier()), &BROKEN)?)?;
    let (x, mut y) = (Buffer::zeros(&stream, 1)?, Buffer::zeros(&stream, 1)?);
    match add(&stream, Grid::covering(1), &x, &mut y) {
        Err(Error::Ptx { kernel: "specimen_add", log }) if log.contains("line 6") => Ok(()),
        other => panic!("expected the log of line 6, got {other:?}"),
    }
}
