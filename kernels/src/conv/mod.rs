//! What convolutions need beside a [`product`](crate::product).

pub mod depthwise;
pub mod direct;
pub mod grey;
pub mod reverse;
pub mod widen;

mod filters;
