//! General matrix multiplies (GEMMs), `C[i][j] = Σₖ A[i][k] · B[j][k]`, which dense layers,
//! convolutions and relevance rules all are.
//!
//! There is one main loop for each kind of multiply. What differs between operations is where A
//! comes from (a [`Source`] or an [`sm90::Loader`]) and what becomes of C (a
//! [`GemmEpilogue`]).

pub mod gemv;
pub mod outer;
pub mod simt;
pub mod sm80;
pub mod sm90;

mod compensation;
mod matrix;
mod moments;
mod nan_fixup;
mod residual;
mod scheduler;
mod store;
mod write_back;

pub use matrix::{Matrix, Source, pad_rows};
pub use moments::MOMENT_ROWS;
pub use nan_fixup::{NanFixup, weight_or_gap};
pub use scheduler::{TileScheduler, WorkTile};
pub use store::{FastEpilogue, GemmEpilogue, Store};
