//! What convolutions need beside a [GEMM](crate::gemm).

pub mod direct;
pub mod merge_groups;
pub mod patches;
pub mod reverse;
pub mod short_filter;
pub mod single_channel;
pub mod unread;
pub mod widen;
