//! The names that released programs know. Each has a successor, which the documentation shows.

#[doc(hidden)]
#[deprecated = "renamed to `TensorMapLayout`"]
pub type Layout = crate::TensorMapLayout;
