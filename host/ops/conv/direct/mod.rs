//! Plans and launches the direct convolutions, which take all groups of a layer at once.

mod cut;
mod forward;
mod weight_gradient;
mod window;

pub use forward::{convolve, on_tensor_cores};
pub use weight_gradient::weight_gradient;
pub use window::Layer;
