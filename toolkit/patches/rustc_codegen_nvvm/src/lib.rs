//! `cuda_builder` calls nothing in this crate. Its build script installs the back end.
