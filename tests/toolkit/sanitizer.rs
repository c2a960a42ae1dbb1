//! The emulator catches each faulty kernel, and names the right threads and lines.

use std::panic::Location;

use libtest_mimic::Trial;
use warpsmith_device::grid_dependency_sync;
use warpsmith_device::hopper::wgmma::{self, Accumulator};
use warpsmith_device::hopper::{TensorMap, commit_stores, fence_async_proxy, wait_for_stores};
use warpsmith_device::prelude::*;
use warpsmith_kernels::specimens::sound::{specimen_add, specimen_long_history, specimen_shared};
use warpsmith_runtime::{
    Buffer, Capability, Cut, Error, Fault, FaultKind, Grid, Result, Stream, TensorMapLayout, Tier,
};

use crate::cases::{CASES, Case};
use crate::{Suite, emulator};

const SOURCE: &str = include_str!("../../kernels/src/specimens/faulty.rs");

pub fn register(suite: &mut Suite) {
    for case in CASES {
        let name = format!("sanitizer::catches_{}::emulator-hopper", case.name());
        suite.trials.push(Trial::test(name, move || {
            is_caught_at_its_marks(case);
            Ok(())
        }));
    }
    suite.on_emulator(wgmma_needs_a_proxy_fence_after_a_store);
    suite.on_emulator(a_tma_store_needs_a_fence_before_it_and_a_wait_after);
    suite.on_emulator(a_kernel_that_starts_early_must_wait_before_it_reads);
    suite.on_emulator(a_race_is_found_after_a_long_history);
    suite.on_emulator(only_what_was_written_may_be_read);
    suite.on_emulator(an_input_may_not_be_written_or_dropped);
    suite.on_emulator(static_arrays_count_toward_the_limit);
    suite.on_emulator(static_arrays_have_a_limit_of_their_own);
    suite.on_emulator(a_generic_helper_has_an_array_of_each_size);
}

pub fn fault_of(result: Result<()>) -> Fault {
    match result {
        Err(Error::Fault { fault, .. }) => fault,
        other => panic!("expected a fault, got {other:?}"),
    }
}

/// The number of the line in this kernel that ends with a comment holding `mark`.
fn marked(kernel: &str, mark: &str) -> Option<u32> {
    let lines = (1..).zip(SOURCE.lines());
    let from_start = lines.skip_while(|(_, line)| !line.starts_with(&format!("pub fn {kernel}(")));
    let mut body = from_start.take_while(|(_, line)| *line != "}");
    body.find(|(_, line)| line.split(' ').any(|word| word == mark)).map(|(number, _)| number)
}

fn is_caught_at_its_marks(case: Case) {
    // SAFETY: it is the emulator.
    let result = unsafe { case.run(&emulator(Tier::Hopper)) };
    let report = result.as_ref().err().map(Error::to_string).unwrap_or_default();
    let (fault, name) = (fault_of(result), case.name());
    assert_eq!(fault.kind, case.kind, "{report}");
    let other_line = fault.other.as_ref().and_then(|other| other.location);
    let lines = [fault.location, other_line].map(|location| location.map(Location::line));
    assert_eq!(lines, [marked(name, "HERE"), marked(name, "THERE")], "{report}");
    assert!(report.starts_with(&format!("kernel {name}: ")), "{report}");
    let expected: &[&str] = match name {
        "faulty_no_guard" => {
            &["index 64 in a global array of 64", "block [1, 0, 0], thread [0, 0, 0]"]
        }
        "faulty_reduction" => {
            &["between warps", "thread [32, 0, 0] at", "thread [0, 0, 0] read it"]
        }
        "faulty_lockstep" => &["shared memory within a warp", "thread [1, 0, 0] at"],
        "faulty_total" => {
            &["global memory between blocks", "in block [1, 0, 0]", "and block [0, 0, 0]"]
        }
        "faulty_early_return" => &["thread [48, 0, 0] has returned"],
        "faulty_mask" => &["thread [16, 0, 0] has returned"],
        "faulty_arrivals" => &["lacks 32 of 64 arrivals"],
        "faulty_unfenced_refill" => &["TMA overwrites a tile", "no fence_async_proxy"],
        "faulty_assertion" => &["panicked: element 7 is seven", "thread [7, 0, 0]"],
        _ => &["faulty.rs:"],
    };
    assert!(expected.iter().all(|part| report.contains(part)), "{report}");
}

fn a_race_is_found_after_a_long_history(stream: &Stream) -> Result<()> {
    let mut y = Buffer::unwritten(stream, 64)?;
    // SAFETY: an element for each thread, and the emulator stops a race.
    let mut run = |waits| unsafe {
        stream.launch(specimen_long_history::KERNEL, Grid::new(1, 64), (2000, waits, &mut y))
    };
    let race = fault_of(run(false));
    assert_eq!((race.kind, race.thread), (FaultKind::Race, [0, 0, 0]));
    assert_eq!(race.other.map(|other| other.thread), Some([37, 0, 0]));
    run(true)?;
    assert_eq!(y.to_vec()?[36..39], [4000, 4001, 4000]);
    Ok(())
}

fn only_what_was_written_may_be_read(stream: &Stream) -> Result<()> {
    let (mut x, mut y) = (Buffer::unwritten(stream, 64)?, Buffer::unwritten(stream, 65)?);
    let grid = Grid::new(1, 64).with_shared_bytes(64);
    x.slice_mut().part(0..63).copy_from(&[1; 63])?;
    // SAFETY: a thread for each element of `x`, and 64 bytes of shared memory.
    let fault = fault_of(unsafe { stream.launch(specimen_shared::KERNEL, grid, (&x, &mut y)) });
    assert_eq!((fault.kind, fault.thread), (FaultKind::Unwritten, [63, 0, 0]));
    x.slice_mut().part(63..64).copy_from(&[1])?;
    // SAFETY: as above.
    unsafe { stream.launch(specimen_shared::KERNEL, grid, (&x, &mut y))? };
    assert_eq!(y.slice().part(0..64).to_vec()?, [1; 64]);
    assert!(matches!(y.to_vec(), Err(Error::Unwritten { byte: 64 })));
    Ok(())
}

fn an_input_may_not_be_written_or_dropped(stream: &Stream) -> Result<()> {
    let mut y = Buffer::<u32>::zeros(stream, 3)?;
    // SAFETY: the arrays are equally long, and the emulator stops the rest.
    let add = |x, y| unsafe { stream.launch(specimen_add::KERNEL, Grid::covering(2), (x, y)) };
    for (x, overlapping) in [(0..2, 1..3), (1..3, 0..2)] {
        let (x, y) = (y.slice().part(x).input(), y.slice_mut().part(overlapping).output());
        assert_eq!(fault_of(add(x, y)).kind, FaultKind::Race);
    }
    // The far half of a long buffer, which no other test is likely to be given next.
    let dropped = Buffer::zeros(stream, 1 << 24)?.slice().part(1 << 23..1 << 24).input();
    assert_eq!(fault_of(add(dropped, y.slice_mut().output())).kind, FaultKind::OutOfBounds);
    Ok(())
}

fn static_arrays_count_toward_the_limit(stream: &Stream) -> Result<()> {
    let (x, mut y) = (Buffer::zeros(stream, 64)?, Buffer::zeros(stream, 64)?);
    // The arrays are shorter than this, but dynamic shared memory starts at a multiple of 1024.
    let grid = Grid::new(1, 64).with_shared_bytes(stream.context().tier().shared_limit() - 1023);
    // SAFETY: a thread for each element.
    let fault = fault_of(unsafe { stream.launch(specimen_shared::KERNEL, grid, (&x, &mut y)) });
    assert!(fault.what.contains("of shared memory, but the card has"), "{fault}");
    Ok(())
}

fn filled<const N: usize>(value: u32) -> Shared<u32> {
    let array = shared_array![u32; N];
    (0..N).for_each(|i| array.set(i, value));
    array
}

/// One thread. It has 48 KiB of static arrays, or if `greedy` a little more, and no PTX.
#[kernel]
fn hoard(greedy: bool) {
    let arrays = [filled::<4>(1), filled::<12_284>(2)];
    assert_eq!(arrays.map(|array| array.get(0_u32)), [1, 2]);
    if greedy {
        filled::<1>(3);
    }
}

fn static_arrays_have_a_limit_of_their_own(stream: &Stream) -> Result<()> {
    // SAFETY: one thread.
    let fault = fault_of(unsafe { stream.launch(hoard::KERNEL, Grid::new(1, 1), (true,)) });
    assert!(fault.what.starts_with("49156 bytes of static shared memory"), "{fault}");
    Ok(())
}

fn a_generic_helper_has_an_array_of_each_size(stream: &Stream) -> Result<()> {
    // SAFETY: one thread.
    unsafe { stream.launch(hoard::KERNEL, Grid::new(1, 1), (false,)) }
}

/// A warpgroup multiplies ones by a 32×32 tile of twos that it has stored itself.
#[kernel]
fn store_and_multiply(fenced: bool) {
    let tile = shared::dynamic_shared_mem::<f32>();
    (0..8).for_each(|i| tile.set(128 * i + thread::thread_idx_x(), 2.0));
    if fenced {
        fence_async_proxy();
    }
    thread::sync_threads();
    let mut sums = [0.0; 16];
    wgmma::fence(&mut sums);
    // SAFETY: the whole warpgroup is here, and waits at once.
    unsafe { sums.multiply::<false, false>([1.0; 4], tile, 0) };
    wgmma::commit();
    wgmma::wait(&mut sums);
    assert_eq!(sums, [16.0; 16]);
}

fn wgmma_needs_a_proxy_fence_after_a_store(stream: &Stream) -> Result<()> {
    let grid = Grid::new(1, 128).with_shared_bytes(4096);
    // SAFETY: one warpgroup with room for the tile, and the emulator stops the rest.
    let run = |fenced| unsafe { stream.launch(store_and_multiply::KERNEL, grid, (fenced,)) };
    let fault = fault_of(run(false));
    if !stream.context().tier().has(Capability::Wgmma) {
        assert!(fault.what.contains("does not exist in this tier"), "{fault}");
        return Ok(());
    }
    assert_eq!(fault.kind, FaultKind::Unfenced, "{fault}");
    run(true)
}

/// One thread stores two rows, and leaves out one of the three things that it must do for that.
#[kernel]
fn store_rows(map: &TensorMap, forgets: u32) {
    let tile = shared::dynamic_shared_mem::<f32>();
    for row in 0..2 {
        (0..32_u32).for_each(|i| tile.set(i, (row + 1) as f32));
        if forgets != 1 {
            fence_async_proxy();
        }
        // SAFETY: there is no other thread.
        unsafe { map.store_tiled([0, row, 0, 0], tile, false) };
        commit_stores();
        if forgets != 2 + row as u32 {
            wait_for_stores::<0>();
        }
    }
}

fn a_tma_store_needs_a_fence_before_it_and_a_wait_after(stream: &Stream) -> Result<()> {
    let y = Buffer::<f32>::zeros(stream, 16)?;
    let cut = Cut::Rectangle { width: 1, height: 1 };
    let layout = TensorMapLayout {
        sizes: [4, 2, 1, 1],
        pitch: 8,
        cut,
        swizzled: false,
        round_to_tf32: false,
    };
    let (map, grid) = (y.slice().tensor_map(&layout)?, Grid::new(1, 1).with_shared_bytes(128));
    // SAFETY: there is room for the row, and the emulator stops the rest.
    let run = |forgets: u32| unsafe { stream.launch(store_rows::KERNEL, grid, (map, forgets)) };
    if !stream.context().tier().has(Capability::Tma) {
        assert!(fault_of(run(0)).what.contains("does not exist in this tier"));
        return Ok(());
    }
    let kinds = [1, 2, 3].map(|forgets| fault_of(run(forgets)).kind);
    assert_eq!(kinds, [FaultKind::Unfenced, FaultKind::Unawaited, FaultKind::Unawaited]);
    run(0)?;
    assert_eq!(y.to_vec()?, [[1.0; 4], [0.0; 4], [2.0; 4], [0.0; 4]].as_flattened());
    Ok(())
}

#[kernel(starts_early)]
fn read_first(x: Input<u32>, waits: bool) {
    if waits {
        grid_dependency_sync();
    }

    assert_eq!(x.get(0_u32), 0);
}

fn a_kernel_that_starts_early_must_wait_before_it_reads(stream: &Stream) -> Result<()> {
    let x = Buffer::zeros(stream, 1)?;
    // SAFETY: one thread, and the emulator stops a race.
    let run = |waits| unsafe { stream.launch(read_first::KERNEL, Grid::new(1, 1), (&x, waits)) };
    if stream.context().tier().has(Capability::DependentLaunch) {
        assert!(fault_of(run(false)).what.contains("before grid_dependency_sync"));
    } else {
        run(false)?;
    }
    run(true)
}
