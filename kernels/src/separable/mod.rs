//! Separable convolutions: a GEMM whose A is a depthwise convolution, computed as it is needed
//! and never stored.

pub mod simt;
pub mod sm90;
