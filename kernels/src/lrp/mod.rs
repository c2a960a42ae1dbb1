//! The parts of Layer-wise Relevance Propagation that are not GEMMs. The rules' divisions and
//! multiplications are mostly the GEMMs' epilogues; see [`crate::epilogue`].

pub mod seed;
pub mod shares;
