//! Tests that run the `warpsmith` program as a user does.

mod classic_mlp;
mod demo;
mod doctor;
mod explain;
mod flags;
#[path = "../common/locate.rs"]
mod locate;
mod op;
mod pipes;
mod program;
mod tour;
mod train;
mod workplace;
