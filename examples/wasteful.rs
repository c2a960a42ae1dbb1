//! Launches kernels that are right but wasteful. The emulator prints what its profiler finds, and a
//! GPU only runs them, for Nsight Compute to count.

use std::process::ExitCode;

use warpsmith_device::{Kernel, Output};
use warpsmith_kernels::specimens::slow::*;
use warpsmith_runtime::{Buffer, Context, Error, Grid, Ptx, Result, Stream, Tier};

static PTX: Ptx = Ptx(include!(concat!(env!("OUT_DIR"), "/test_ptx.rs")));

fn report(stream: &Stream, name: &str, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    if stream.context().card().is_some() {
        return launch();
    }
    let total = stream.profile(launch)?.total();
    let (sectors, conflicts) = (total.global_sectors, total.bank_conflicts);
    println!("{name}: {sectors} sectors, {conflicts} bank conflicts");
    Ok(())
}

fn shared_loads<const N: usize>(
    stream: &Stream,
    kernel: Kernel<(u32, u32, Output<[u32; N]>)>,
) -> Result<()> {
    let mut y = Buffer::unwritten(stream, 32)?;
    for (stride, sharers) in [(2, 1), (32, 1), (33, 1), (32, 2), (32, 4)] {
        let name = format!("{}-byte shared load, stride {stride}, {sharers} to a word", 4 * N);
        // SAFETY: one warp, and the strides keep within the tile.
        report(stream, &name, || unsafe {
            stream.launch(kernel, Grid::new(1, 32), (stride, sharers, &mut y))
        })?;
    }
    Ok(())
}

fn run() -> Result<()> {
    let context = match std::env::args().nth(1).as_deref() {
        None | Some("emulator") => Context::emulator(Tier::Portable),
        Some("cuda") => Context::cuda(0, None, &PTX)?,
        Some(_) => return Err(Error::Invalid("usage: wasteful [emulator|cuda]".into())),
    };
    let (stream, grid) = (&Stream::new(&context)?, Grid::new(1, 64));
    let (x, mut y) = (Buffer::zeros(stream, 5 * 64)?, Buffer::zeros(stream, 64 * 32)?);
    for stride in [1, 2, 32] {
        // SAFETY: `y` has room for the greatest stride.
        report(stream, &format!("global store, stride {stride}"), || unsafe {
            stream.launch(specimen_strided_store::KERNEL, grid, (stride, &x, &mut y))
        })?;
    }
    for group in [1, 16] {
        // SAFETY: the arrays have room for five turns.
        report(stream, &format!("branch, lanes in groups of {group}"), || unsafe {
            stream.launch(specimen_branch::KERNEL, grid, (group, 5, &x, &mut y))
        })?;
    }
    shared_loads(stream, specimen_strided_shared::kernel::<1>())?;
    shared_loads(stream, specimen_strided_shared::kernel::<2>())?;
    shared_loads(stream, specimen_strided_shared::kernel::<4>())?;
    stream.synchronize()
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
