//! The names that the manual of a released version used. Each has a successor.

pub mod pointwise {
    #[doc(hidden)]
    #[deprecated = "renamed to `PointwiseShape`"]
    pub type Shape = crate::ladder::pointwise::PointwiseShape;
}

pub mod depthwise {
    #[doc(hidden)]
    #[deprecated = "renamed to `DepthwiseShape`"]
    pub type Shape = crate::ladder::depthwise::DepthwiseShape;
}

#[doc(hidden)]
pub mod finish {
    #[deprecated = "moved to `epilogue`"]
    pub use crate::epilogue::relu;
}
