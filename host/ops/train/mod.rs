//! What a training step needs beside the layers.

mod batch;
mod dropout;
mod head;
mod loss;
mod update;

pub use batch::{Batch, gather_pixels, gather_values};
pub use dropout::dropout;
pub use head::{head, suits_head};
pub use loss::cross_entropy;
pub use update::update;
