//! Layers, networks and training.
//!
//! A [`Model`] is a graph of [`Layer`]s as files hold it. One pass folds its batch norms, and a
//! [`Plan`] fuses its layers into steps. A [`Network`] runs those on a device, and a [`Trainer`]
//! drives that with an [`Optimizer`].

mod allocator;
mod backward;
mod builder;
mod dataset;
mod fine_tuning;
mod fixed_step;
mod fold;
mod init;
mod layer_list;
mod layout;
mod logits;
mod model;
mod network;
mod op;
mod optimizer;
mod packing;
mod parameters;
mod plan;
mod presets;
mod reading;
mod recipe;
mod resident;
pub mod resnet;
mod shape;
mod snapshot;
mod storage;
mod trainer;
mod walk;
mod window;

pub use builder::{ModelBuilder, ValueId};
pub use dataset::{Dataset, MAX_CLASSES, Samples};
pub use fine_tuning::Freeze;
pub use fixed_step::{FixedStep, with_random_batch};
pub use fold::ChannelMap;
pub use init::Init;
pub use layer_list::{parse_layer, parse_layers};
pub use layout::{channels_first, channels_last};
pub use logits::{class_probabilities, probabilities, ranking};
pub use model::{INPUT, MAX_LAYERS, MAX_PARAMETERS, Model, Node, Role, Value};
pub use network::{BatchNormMode, Network, Pass};
pub use op::{
    BatchNorm, ChannelSlice, Convolution, Extent, Layer, LayerNorm, Nonlinearity, Pooling,
    Relevance, Scale, Sign,
};
pub use optimizer::{Method, Optimizer};
pub use packing::Tensors;
pub use plan::{Plan, Step, TensorId};
pub use presets::{PRESETS, preset_named};
pub use reading::{CropMode, Emnist, Fit, Interpolation, PixelOrder, Reading};
pub use recipe::{Recipe, Schedule};
pub use resident::{Exam, Resident};
pub use shape::Shape;
pub use snapshot::Snapshot;
pub use storage::Deltas;
pub use trainer::{Progress, Trainer};
pub use walk::{Arrival, Flowing, Visit};
pub use window::{Padding, Window};
