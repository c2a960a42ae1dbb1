//! Each test body here runs on the CPU, and in each tier on the emulator and on the GPU.
//!
//! A module lists its bodies in `register`. `cargo test --test devices emulator-hopper` picks one
//! device, and `cargo test --test devices pool` one family.

mod allocator;
mod borrowing;
mod by_hand;
mod case;
mod choice;
mod commands;
mod compare;
mod conservation;
mod cuda_std;
mod driver;
mod error_bounds;
mod exhaustion;
mod fusion;
mod graphs;
mod guest;
mod halves;
mod in_place;
mod ladder;
mod large;
mod large_groups;
mod leaks;
#[path = "../common/locate.rs"]
mod locate;
mod mixed_precision;
mod mma_sync;
mod narrow;
mod network;
mod not_finite;
mod opening;
mod pytorch;
mod refusals;
mod relevance;
mod saved;
mod shapes;
mod sliced;
mod small;
mod suite;
mod threads;
mod training;

use std::process::ExitCode;

fn main() -> ExitCode {
    let mut suite = suite::Suite::new();
    borrowing::register(&mut suite);
    guest::register(&mut suite);
    driver::register(&mut suite);
    error_bounds::register(&mut suite);
    in_place::register(&mut suite);
    by_hand::register(&mut suite);
    commands::register(&mut suite);
    cuda_std::register(&mut suite);
    ladder::register(&mut suite);
    choice::register(&mut suite);
    large::register(&mut suite);
    opening::register(&mut suite);
    network::register(&mut suite);
    graphs::register(&mut suite);
    fusion::register(&mut suite);
    halves::register(&mut suite);
    training::register(&mut suite);
    pytorch::register(&mut suite);
    refusals::register(&mut suite);
    relevance::register(&mut suite);
    conservation::register(&mut suite);
    shapes::register(&mut suite);
    mixed_precision::register(&mut suite);
    mma_sync::register(&mut suite);
    sliced::register(&mut suite);
    narrow::register(&mut suite);
    large_groups::register(&mut suite);
    not_finite::register(&mut suite);
    threads::register(&mut suite);
    // Last, since the others must wait while one of these runs alone.
    exhaustion::register(&mut suite);
    leaks::register(&mut suite);
    suite.run()
}
