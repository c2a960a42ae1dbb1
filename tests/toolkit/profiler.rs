//! The profiler's counts, against what the CUDA programming guide says of each pattern.

use warpsmith_device::{Kernel, Output};
use warpsmith_kernels::specimens::slow::*;
use warpsmith_runtime::{Buffer, Error, Graph, Grid, Profile, Result, Stream};

use crate::Suite;

const SOURCE: &str = include_str!("../../kernels/src/specimens/slow.rs");

pub fn register(suite: &mut Suite) {
    suite.on_emulator(a_strided_store_moves_sectors_that_it_does_not_use);
    suite.on_emulator(lanes_conflict_in_a_bank_unless_they_want_one_word);
    suite.on_emulator(lanes_come_together_again_after_a_branch);
    suite.on_gpu(a_gpu_has_no_profile);
}

fn worst_line(profile: &Profile) -> &'static str {
    SOURCE.lines().nth(profile.lines()[0].1 as usize - 1).unwrap().trim()
}

fn a_strided_store_moves_sectors_that_it_does_not_use(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::zeros(stream, 64)?, Buffer::zeros(stream, 64 * 32)?);
    for (stride, sectors) in [(1, 4), (2, 8), (8, 32), (32, 32)] {
        // SAFETY: `y` has room for the greatest stride.
        let launch = || unsafe {
            stream.launch(specimen_strided_store::KERNEL, Grid::new(1, 64), (stride, &x, &mut y))
        };
        let graph = Graph::record(stream, launch)?;
        let profile = stream.profile(|| graph.replay())?;
        let total = profile.total();
        assert_eq!([total.global_requests, total.global_bytes_used], [4, 512]);
        assert_eq!(
            [total.global_sectors, total.excess_sectors],
            [2 * (4 + sectors), 2 * (sectors - 4)]
        );
        assert_eq!(profile.to_string().contains("uncoalesced"), stride > 1, "{profile}");
        assert!(stride == 1 || worst_line(&profile).contains("y.write"));
    }
    Ok(())
}

fn lanes_conflict_in_a_bank_unless_they_want_one_word(stream: &Stream) -> Result<()> {
    fn check<const N: usize>(
        stream: &Stream,
        kernel: Kernel<(u32, u32, Output<[u32; N]>)>,
        cases: &[(u32, u32, u64)],
    ) -> Result<()> {
        let mut y = Buffer::unwritten(stream, 32)?;
        for &(stride, sharers, conflicts) in cases {
            // SAFETY: one warp, and the strides keep within the tile.
            let profile = stream.profile(|| unsafe {
                stream.launch(kernel, Grid::new(1, 32), (stride, sharers, &mut y))
            })?;
            let total = profile.total();
            assert_eq!(
                [total.shared_requests, total.bank_conflicts],
                [65, conflicts],
                "{N}, {stride}, {sharers}"
            );
            assert!(conflicts == 0 || worst_line(&profile).contains("tile.get"));
        }
        Ok(())
    }
    let words = [(1, 1, 0), (2, 1, 1), (32, 1, 31), (33, 1, 0), (0, 1, 0), (32, 4, 7)];
    check(stream, specimen_strided_shared::kernel::<1>(), &words)?;
    check(
        stream,
        specimen_strided_shared::kernel::<2>(),
        &[(1, 1, 0), (2, 1, 2), (16, 1, 30), (1, 2, 0)],
    )?;
    check(
        stream,
        specimen_strided_shared::kernel::<4>(),
        &[(1, 1, 0), (8, 1, 28), (9, 1, 0), (8, 2, 14)],
    )
}

fn lanes_come_together_again_after_a_branch(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::zeros(stream, 5 * 64)?, Buffer::zeros(stream, 5 * 64)?);
    // Two warps make five stores each. Loads come from half of each warp, or from all of one.
    for (group, loads, divergent) in [(1, 10, 10), (16, 10, 10), (32, 5, 0)] {
        // SAFETY: the arrays have room for five turns.
        let launch = || unsafe {
            stream.launch(specimen_branch::KERNEL, Grid::new(1, 64), (group, 5, &x, &mut y))
        };
        let total = stream.profile(launch)?.total();
        assert_eq!([total.global_requests, total.divergent_warps], [10 + loads, divergent]);
    }
    Ok(())
}

fn a_gpu_has_no_profile(stream: &Stream) -> Result<()> {
    assert!(matches!(stream.profile(|| Ok(())), Err(Error::Unavailable(_))));
    Ok(())
}
