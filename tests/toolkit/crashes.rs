//! A crash on a GPU names its kernel. It also ends the process's use of that GPU, so each happens
//! in a copy of this program.

use std::env;
use std::process::Command;

use warpsmith_kernels::specimens::faulty::{THREADS, faulty_alignment, faulty_assertion};
use warpsmith_kernels::specimens::sound::specimen_add;
use warpsmith_runtime::{Buffer, Context, Event, Graph, Grid, Result, Stream, Tier};

use crate::{PTX, Suite};

const REQUEST: &str = "--crash";

pub fn register(suite: &mut Suite) {
    suite.on_gpu(a_panic_names_its_kernel_among_others);
    suite.on_gpu(a_panic_in_a_graph_names_its_kernel);
    suite.on_gpu(the_wait_for_an_event_names_the_kernel);
    suite.on_gpu(blocking_launches_tell_suspects_apart);
}

fn a_panic_names_its_kernel_among_others(stream: &Stream) -> Result<()> {
    assert_crash(stream, "panic", "0", "kernel faulty_assertion panicked")
}

fn a_panic_in_a_graph_names_its_kernel(stream: &Stream) -> Result<()> {
    assert_crash(stream, "graph", "0", "kernel faulty_assertion panicked")
}

fn the_wait_for_an_event_names_the_kernel(stream: &Stream) -> Result<()> {
    assert_crash(stream, "event", "0", "kernel faulty_assertion panicked")
}

fn blocking_launches_tell_suspects_apart(stream: &Stream) -> Result<()> {
    assert_crash(stream, "misaligned", "0", "one of the kernels specimen_add, faulty_alignment")?;
    assert_crash(stream, "misaligned", "1", "kernel faulty_alignment made a misaligned access")
}

fn assert_crash(stream: &Stream, how: &str, blocking: &str, expected: &str) -> Result<()> {
    let output = Command::new(env::current_exe().unwrap())
        .args([REQUEST, how, &format!("{:?}", stream.context().tier())])
        .env("CUDA_LAUNCH_BLOCKING", blocking)
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout.starts_with(expected.as_bytes()),
        "{output:?}"
    );
    Ok(())
}

/// In the copy: crashes and prints the error.
pub fn crash_if_asked() -> bool {
    let arguments = Vec::from_iter(env::args());
    match &arguments[..] {
        [_, request, how, tier] if request == REQUEST => {
            let tier =
                crate::TIERS.iter().find(|(name, _)| tier.eq_ignore_ascii_case(name)).unwrap().1;
            println!("{}", crash(how, tier).unwrap_err());
            true
        }
        _ => false,
    }
}

fn crash(how: &str, tier: Tier) -> Result<()> {
    let stream = Stream::new(&Context::cuda(0, Some(tier), &PTX)?)?;
    let (grid, len) = (Grid::new(1, THREADS), THREADS as usize);
    let (x, mut y) = (Buffer::from_slice(&stream, &vec![7.0; len])?, Buffer::zeros(&stream, len)?);
    let (ones, mut sums) = (Buffer::zeros(&stream, len)?, Buffer::zeros(&stream, len)?);
    let faulty =
        if how == "misaligned" { faulty_alignment::KERNEL } else { faulty_assertion::KERNEL };
    // SAFETY: all stay in bounds, and this process has nothing else on the GPU.
    let mut work = || unsafe {
        stream.launch(specimen_add::KERNEL, grid, (&ones, &mut sums))?;
        stream.launch(faulty, grid, (&x, &mut y))?;
        stream.launch(specimen_add::KERNEL, grid, (&ones, &mut sums))
    };
    if how == "graph" {
        let graph = Graph::record(&stream, work)?;
        stream.synchronize()?;
        graph.replay()?;
    } else {
        work()?;
    }
    if how == "event" { Event::record(&stream)?.synchronize() } else { y.to_vec().map(drop) }
}
