//! Layers, networks and training.
//!
//! A [`Model`] is a network as files hold it. A [`Plan`] fuses its layers into steps, a
//! [`Network`] runs those on a device, and a [`Trainer`] drives that with an [`Optimizer`].

mod backward;
mod dataset;
mod fixed_step;
mod init;
mod layer;
mod layer_list;
mod layout;
mod logits;
mod model;
mod network;
mod optimizer;
mod plan;
mod presets;
mod reading;
mod recipe;
mod resident;
mod shape;
mod trainer;

pub use dataset::{Dataset, MAX_CLASSES, Samples};
pub use fixed_step::FixedStep;
pub use init::Init;
pub use layer::{Layer, Padding, Window};
pub use layer_list::parse_layers;
pub use layout::{channels_first, channels_last};
pub use logits::{class_probabilities, probabilities, ranking};
pub use model::{INPUT, Model, Node, Value};
pub use network::{Network, Pass};
pub use optimizer::{Method, Optimizer};
pub use plan::{Linear, Operation, Plan, Step, TensorId};
pub use presets::preset;
pub use reading::{CropMode, Emnist, Fit, Interpolation, PixelOrder, Reading};
pub use recipe::{Recipe, Schedule};
pub use resident::{Exam, Resident};
pub use shape::Shape;
pub use trainer::{Progress, Trainer};
