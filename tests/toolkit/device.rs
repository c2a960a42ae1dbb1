//! The device library: shuffles, votes, shared memory, atomics and fences.

use warpsmith_kernels::specimens::sound::*;
use warpsmith_runtime::{Buffer, Grid, Result, Stream};

use crate::Suite;

pub fn register(suite: &mut Suite) {
    suite.everywhere(shuffles_stay_within_their_groups);
    suite.everywhere(votes_count_the_lanes_of_their_mask);
    suite.everywhere(shared_arrays_are_distinct_and_reach_the_limit);
    suite.everywhere(a_declaration_is_one_array_however_often_it_is_reached);
    suite.everywhere(lanes_and_threads_find_their_like);
    suite.everywhere(atomics_lose_no_update);
    suite.everywhere(fences_hand_results_to_the_last_block);
    suite.everywhere(a_warp_can_poll_for_a_later_one);
}

fn shuffles_stay_within_their_groups(stream: &Stream) -> Result<()> {
    // Both halves of each value differ from lane to lane.
    let values = Vec::from_iter((0..64).map(|t| f64::from(t) * (1.0 + 0.5_f64.powi(35))));
    let x = Buffer::from_slice(stream, &values)?;
    for (n, width) in [(0, 32), (1, 32), (19, 32), (3, 8), (8, 8), (1, 2)] {
        let mut y = Buffer::unwritten(stream, 5 * 64)?;
        let arguments = (&x, n as u32, width as u32, &mut y);
        // SAFETY: two whole warps, with one input and five outputs for each thread.
        unsafe { stream.launch(specimen_shuffles::KERNEL, Grid::new(1, 64), arguments)? };
        for (t, results) in y.to_vec()?.chunks(5).enumerate() {
            let group = t - t % width..t - t % width + width;
            let within = |source: usize| values[if group.contains(&source) { source } else { t }];
            let expected = [
                values[group.start + n % width],
                within(t.wrapping_sub(n)),
                within(t + n),
                // A butterfly may reach into an earlier group, but not a later one.
                values[if t ^ n < group.end { t ^ n } else { t }],
                values[t / 32 * 32..][..32].iter().sum(),
            ];
            assert_eq!(results, expected, "thread {t}, n {n}, width {width}");
        }
    }
    Ok(())
}

fn votes_count_the_lanes_of_their_mask(stream: &Stream) -> Result<()> {
    for (mask, ayes, expected) in [
        (!0, 0x8000_0005, [0x8000_0005, 1, 0, 0]),
        (!0, !0, [!0, 1, 1, 0]),
        (0x00f0, 0xff0f, [0, 0, 0, 0]),
        (0x0ff0_u32, 0xffff_u32, [0x0ff0, 1, 1, 0]),
    ] {
        let mut y = Buffer::zeros(stream, 4 * 32)?;
        // SAFETY: one warp, with four outputs for each lane.
        unsafe { stream.launch(specimen_votes::KERNEL, Grid::new(1, 32), (mask, ayes, &mut y))? };
        for (lane, results) in y.to_vec()?.chunks(4).enumerate() {
            assert_eq!(
                results,
                if mask >> lane & 1 == 1 { expected } else { [0; 4] },
                "lane {lane}"
            );
        }
    }
    Ok(())
}

fn shared_arrays_are_distinct_and_reach_the_limit(stream: &Stream) -> Result<()> {
    let x = Buffer::from_slice(stream, &Vec::from_iter(0..128_u8))?;
    let expected = Vec::from_iter((0..128).map(|i| i / 64 * 64 + 63 - (((i + 1) % 64) ^ 1)));
    // Dynamic shared memory is aligned to 1024 bytes, so the static arrays take that many.
    for bytes in [64, stream.context().tier().shared_limit() - 1024] {
        let (mut y, grid) = (Buffer::unwritten(stream, 128)?, Grid::new(2, 64));
        // SAFETY: a thread for each element, and at least 64 bytes of shared memory.
        unsafe {
            stream.launch(specimen_shared::KERNEL, grid.with_shared_bytes(bytes), (&x, &mut y))?
        };
        assert_eq!(y.to_vec()?, expected);
    }
    Ok(())
}

fn a_declaration_is_one_array_however_often_it_is_reached(stream: &Stream) -> Result<()> {
    let mut y = Buffer::unwritten(stream, 10)?;
    // SAFETY: an element for each turn.
    unsafe { stream.launch(specimen_helper_arrays::KERNEL, Grid::new(1, 64), (&mut y,))? };
    assert_eq!(y.to_vec()?[1..], Vec::from_iter((0..9).map(|turn| [turn, 100 + turn])));
    Ok(())
}

fn lanes_and_threads_find_their_like(stream: &Stream) -> Result<()> {
    // In the second warp only the upper halves differ.
    let keys =
        Vec::from_iter((0..64_u64).map(|t| if t < 32 { t % 3 } else { 7 + ((t % 2) << 32) }));
    let (x, mut y) = (Buffer::from_slice(stream, &keys)?, Buffer::unwritten(stream, 64)?);
    // SAFETY: two whole warps, with an element for each thread.
    unsafe { stream.launch(specimen_matches::KERNEL, Grid::new(1, 64), (&x, &mut y))? };
    for (t, [results @ .., active]) in y.to_vec()?.into_iter().enumerate() {
        let lanes = |has: &dyn Fn(u64) -> bool| {
            keys[t / 32 * 32..][..32]
                .iter()
                .rev()
                .fold(0, |mask, &key| mask << 1 | u32::from(has(key)))
        };
        assert_eq!(
            results,
            [lanes(&|key| key == keys[t]), if t < 32 { 0 } else { !0 }, 43, 1, 0],
            "{t}"
        );
        let odd = if keys[t] % 2 == 1 { lanes(&|key| key % 2 == 1) } else { 0 };
        // A GPU need not keep the lanes of a branch together.
        let together = if stream.context().card().is_some() { active | 1 << (t % 32) } else { !0 };
        assert_eq!(active, odd & together, "{t}");
    }
    Ok(())
}

fn atomics_lose_no_update(stream: &Stream) -> Result<()> {
    let values = Vec::from_iter((0..5000_u32).map(|i| i * i % 13));
    let x = Buffer::from_slice(stream, &values)?;
    let (mut counts, mut total) = (Buffer::zeros(stream, 16)?, Buffer::zeros(stream, 1)?);
    let (grid, arguments) = (Grid::covering(x.len()), (&x, &mut counts, &mut total));
    // SAFETY: the values are below 16.
    unsafe { stream.launch(specimen_histogram::KERNEL, grid, arguments)? };
    let count = |bin| values.iter().filter(|&&value| value == bin).count() as u32;
    assert_eq!(counts.to_vec()?, Vec::from_iter((0..16).map(count)));
    assert_eq!(total.to_vec()?, [values.iter().sum::<u32>() as f32]);
    Ok(())
}

fn fences_hand_results_to_the_last_block(stream: &Stream) -> Result<()> {
    let (mut tickets, mut y) = (Buffer::zeros(stream, 1)?, Buffer::unwritten(stream, 301)?);
    // SAFETY: an element for each block, and one for the sum.
    unsafe {
        stream.launch(specimen_last_block::KERNEL, Grid::new(300, 1), (&mut tickets, &mut y))?
    };
    assert_eq!(y.to_vec()?[0], 299 * 300 * 599 / 6);
    Ok(())
}

fn a_warp_can_poll_for_a_later_one(stream: &Stream) -> Result<()> {
    let (mut flag, mut y) = (Buffer::zeros(stream, 1)?, Buffer::unwritten(stream, 2)?);
    // SAFETY: two warps, and the flag starts at zero.
    unsafe { stream.launch(specimen_handover::KERNEL, Grid::new(1, 64), (42, &mut flag, &mut y))? };
    assert_eq!(y.to_vec()?, [42, 42]);
    Ok(())
}
