//! Neural-network GPU kernels written in Rust, with the host code to train and explain image
//! classifiers.

mod choices;
#[doc(hidden)]
pub mod cli;
mod cpu;
mod device;
mod error;
mod explain;
mod files;
mod finish;
mod geometry;
mod memory;
mod nn;
mod operands;
mod ops;
mod real;
pub mod tensor;

pub use choices::{DeviceKind, Precision, Tier};
pub use device::{Device, Score};
pub use error::{Error, Result};
pub use explain::{Composite, Explainer, Explanation, Layers, Rule};
pub use files::data::Part;
pub use files::model::Overrides;
pub use nn::{
    Dataset, Init, Method, Model, Network, Optimizer, Recipe, Samples, Schedule, Shape, Trainer,
};
pub use real::Real;
