//! Batch norm and layer norm. Their sums are in `f64` and in a fixed order.

pub mod batch;
pub mod layer;
pub mod normalize;
pub mod pooled;
