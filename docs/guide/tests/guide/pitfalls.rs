//! What each pitfall does on the emulator, and how it shows in PTX.

use std::fs;
use std::path::Path;

use warpsmith_builder::CudaBuilder;
use warpsmith_device::{Kernel, Output};
use warpsmith_guide::pitfalls::*;
use warpsmith_runtime::{Buffer, Error, Grid, Result};

use crate::emulated;

fn run(kernel: Kernel<(Output<u32>,)>) -> Result<Vec<u32>> {
    let stream = emulated();
    let mut y = Buffer::zeros(&stream, 32)?;
    // SAFETY: one warp, and an element for each lane. The emulator stops the faulty kernels.
    unsafe { stream.launch(kernel, Grid::new(1, 32), (&mut y,))? };
    y.to_vec()
}

#[test]
fn a_barrier_in_a_branch_is_a_fault() {
    assert!(matches!(run(barrier_in_branch::KERNEL), Err(Error::Fault { .. })));
    assert_eq!(run(barrier_between_branches::KERNEL).unwrap()[..3], [15, 14, 13]);
}

#[test]
fn a_barrier_between_two_equal_guards_is_reached_by_all() {
    let expected = (0..32).map(|lane| if lane < 20 && lane ^ 16 < 20 { lane ^ 16 } else { 0 });
    assert_eq!(run(guard_twice::KERNEL).unwrap(), Vec::from_iter(expected));
}

#[test]
fn lanes_do_not_run_in_lockstep() {
    let swapped = Vec::from_iter((0..32).map(|lane| lane ^ 1));
    assert!(run(assumes_lockstep::KERNEL).unwrap_err().to_string().contains("race"));
    assert_eq!(run(syncs_warp::KERNEL).unwrap(), swapped);
}

#[test]
fn only_mul_add_rounds_once() -> Result<()> {
    let (stream, step) = (emulated(), 2_f32.powi(-13));
    for (kernel, expected) in [(unfused::KERNEL, 0.0), (fused::KERNEL, -step * step)] {
        let mut y = Buffer::zeros(&stream, 32)?;
        // SAFETY: one warp, and an element for each lane.
        unsafe { stream.launch(kernel, Grid::new(1, 32), (&mut y, 1.0 + step, 1.0 - step, -1.0))? };
        assert_eq!(y.to_vec()?, [expected; 32]);
    }
    Ok(())
}

#[test]
#[ignore = "compiles `core` for the GPU, which needs rust-src and a minute or two"]
fn each_pitfall_shows_in_the_ptx() {
    let folder = Path::new("../../target/guide-ptx");
    // `cargo ptx` builds there too, so `core` is compiled once for both.
    CudaBuilder::new(".").compile_into(folder, Path::new("../../target/nvptx")).unwrap();
    let ptx = |kernel| fs::read_to_string(folder.join(format!("portable/{kernel}.ptx"))).unwrap();
    for (sign, with, without) in [
        ("trap;", "checked_division", "proven_division"),
        ("mul.rn.f32", "unfused", "fused"),
        ("fma.rn.f32", "fused", "unfused"),
        ("ld.b32", "through_pointer", "through_input"),
        ("ld.global.b32", "through_output", "through_input"),
        ("ld.global.nc.b32", "through_input", "through_output"),
        (".local", "variable_index", "constant_indices"),
        ("bar.warp.sync", "syncs_warp", "assumes_lockstep"),
    ] {
        assert!(ptx(with).contains(sign), "{with} has no {sign}");
        assert!(!ptx(without).contains(sign), "{without} has {sign}");
    }
    for kernel in ["barrier_between_branches", "guard_twice"] {
        assert_eq!(ptx(kernel).matches("bar.sync").count(), 1, "{kernel}");
    }
}
