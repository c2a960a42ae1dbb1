//! Events, pinned memory, copies between buffers, and someone else's PTX.

use warpsmith_kernels::specimens::sound::specimen_add;
use warpsmith_runtime::{Buffer, Error, Event, Graph, Grid, Module, PinnedBuffer, Result, Stream};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(pinned_memory_waits_for_its_copies);
    suite.everywhere(a_copy_between_buffers_keeps_its_place_in_a_graph);
    suite.everywhere(an_event_orders_two_streams_and_only_a_gpu_times_it);
    suite.everywhere(only_a_gpu_runs_foreign_ptx);
    suite.on_emulator(a_copy_of_unwritten_memory_is_unwritten);
}

fn add(stream: &Stream, x: &Buffer<u32>, y: &mut Buffer<u32>) -> Result<()> {
    // SAFETY: the arrays are equally long.
    unsafe { stream.launch(specimen_add::KERNEL, Grid::covering(y.len()), (x, y)) }
}

fn pinned_memory_waits_for_its_copies(stream: &Stream) -> Result<()> {
    let mut pinned = PinnedBuffer::zeros(stream, 1000)?;
    let (mut x, mut y) = (Buffer::unwritten(stream, 1000)?, Buffer::zeros(stream, 1000)?);
    for turn in 1..=4 {
        pinned.as_mut_slice()?.fill(turn);
        x.slice_mut().copy_from_pinned(&pinned)?;
        add(stream, &x, &mut y)?;
    }
    y.slice().copy_to_pinned(&mut pinned)?;
    assert_eq!(pinned.as_slice()?, [10; 1000]);
    assert!(matches!(y.slice().part(0..9).copy_to_pinned(&mut pinned), Err(Error::Invalid(_))));
    assert!(PinnedBuffer::<u64>::zeros(stream, usize::MAX / 16).is_err());
    Ok(())
}

fn a_copy_between_buffers_keeps_its_place_in_a_graph(stream: &Stream) -> Result<()> {
    let (mut x, mut y) = (Buffer::zeros(stream, 3)?, Buffer::from_slice(stream, &[1, 2, 3])?);
    let graph = Graph::record(stream, || {
        x.slice_mut().part(0..2).copy_from_device(y.slice().part(1..3))?;
        add(stream, &x, &mut y)
    })?;
    drop(x);
    (0..2).try_for_each(|_| graph.replay())?;
    assert_eq!(y.to_vec()?, [8, 8, 3]);
    let elsewhere = Buffer::zeros(&Stream::new(stream.context())?, 3)?;
    assert!(matches!(y.slice_mut().copy_from_device(elsewhere.slice()), Err(Error::Invalid(_))));
    Ok(())
}

fn a_copy_of_unwritten_memory_is_unwritten(stream: &Stream) -> Result<()> {
    let (mut x, mut y) = (Buffer::<u8>::unwritten(stream, 8)?, Buffer::unwritten(stream, 7)?);
    x.slice_mut().part(0..3).copy_from(&[1; 3])?;
    x.slice_mut().part(5..8).copy_from(&[2; 3])?;
    y.slice_mut().copy_from_device(x.slice().part(1..8))?;
    assert!(matches!(y.to_vec(), Err(Error::Unwritten { byte: 2 })));
    assert_eq!(y.slice().part(4..7).to_vec()?, [2; 3]);
    Ok(())
}

fn an_event_orders_two_streams_and_only_a_gpu_times_it(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::from_slice(stream, &[5; 4096])?, Buffer::zeros(stream, 4096)?);
    let (other, start) = (Stream::new(stream.context())?, Event::record(stream)?);
    (0..8).try_for_each(|_| add(stream, &x, &mut y))?;
    let end = Event::record(stream)?;
    other.wait_for(&end)?;
    // SAFETY: `y` outlives it, and the event orders the accesses.
    let borrowed = unsafe { Buffer::<u32>::from_raw_parts(&other, y.slice().address(), 4096) };
    assert_eq!(borrowed.to_vec()?, [40; 4096]);
    assert!(end.is_done()?);
    match stream.context().card() {
        Some(_) => assert!(!end.since(&start)?.is_zero()),
        None => assert!(matches!(end.since(&start), Err(Error::Unavailable(_)))),
    }
    Ok(())
}

fn only_a_gpu_runs_foreign_ptx(stream: &Stream) -> Result<()> {
    let ptx = ".version 7.0\n.target sm_75\n.address_size 64\n\
        .visible .entry put(.param .u32 value, .param .u64 to) {\n\
        .reg .b32 %r; .reg .b64 %a; ld.param.u32 %r, [value]; ld.param.u64 %a, [to];\n\
        st.u32 [%a], %r; ret; }\n";
    let module = Module::from_ptx(stream.context(), ptx);
    if stream.context().card().is_none() {
        assert!(matches!(module, Err(Error::Unavailable(_))));
        return Ok(());
    }
    let (module, mut y) = (module?, Buffer::<u32>::zeros(stream, 1)?);
    let to = y.slice_mut().output();
    // SAFETY: the kernel takes a value and where to put it.
    let launch = |name| unsafe { module.launch(stream, name, Grid::new(1, 1), (42_u32, to)) };
    launch("put")?;
    assert_eq!(y.to_vec()?, [42]);
    assert!(launch("get").unwrap_err().to_string().contains("find kernel get"));
    let refusal = Module::from_ptx(stream.context(), &ptx.replace("st.u32", "sat.u32"));
    assert!(refusal.unwrap_err().to_string().contains("sat"));
    Ok(())
}
