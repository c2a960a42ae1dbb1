//! What a training step needs beside the layers.
//!
//! A step is replayed as one graph, so its launches' parameters never change. What does change
//! follows from the *clock*, a count of steps in device memory that [`update`] advances.

pub mod augment;
pub mod batch;
pub mod dropout;
pub mod head;
pub mod loss;
pub mod loss_scale;
pub mod update;
