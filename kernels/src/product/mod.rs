//! Matrix products, `C[i][j] = Σₖ A[i][k] · B[j][k]`, which dense layers, convolutions and
//! relevance rules all are.
//!
//! There is one main loop for each kind of multiply. What differs between operations is where A
//! comes from (a [`Source`], or on Hopper a [`hopper::Loader`]) and what becomes of C (an
//! [`Epilogue`]).

pub mod hopper;
pub mod tiled;

mod jobs;
mod matrix;
mod mend;
mod store;

pub use jobs::{Job, Jobs};
pub use matrix::{Matrix, Source, pad_rows};
pub use mend::{Mender, weight_or_gap};
pub use store::{Epilogue, Simple, Store};
