//! Tests that run the `warpsmith` program as a user does.

mod check;
mod classic_mlp;
mod demo;
mod doctor;
mod explain;
mod fine_tuning;
mod flags;
#[cfg(unix)]
mod full_disk;
mod halves;
#[cfg(target_os = "linux")]
mod limits;
#[path = "../common/locate.rs"]
mod locate;
mod lost_work;
#[path = "../common/mutate.rs"]
mod mutate;
#[cfg(target_os = "linux")]
mod mutations;
mod not_finite;
mod op;
mod pipes;
mod program;
mod reading;
mod tour;
mod train;
mod versions;
mod workplace;
