//! Neural-network GPU kernels written in Rust, with the host code to train and explain image
//! classifiers.
//!
//! Everything runs on a [`Device`]: a GPU, the emulator or the CPU.
//!
//! | To | Use |
//! |---|---|
//! | run one operation, forward and backward | [`tensor`] |
//! | build, load or save layers and their weights | [`Model`], and for branches [`ModelBuilder`] |
//! | predict, or score on a [`Dataset`] | [`Network`] |
//! | train by a [`Recipe`] | [`Trainer`] |
//! | train in a loop of your own | [`Network::accumulate`] and [`Optimizer`] |
//! | see which inputs spoke for a class | [`Explainer`] |
//!
//! ```
//! use warpsmith::{Dataset, Device, DeviceKind, Error, Init, Model, Network, Recipe, Samples};
//! use warpsmith::{Shape, Trainer};
//!
//! let device = match Device::open(DeviceKind::Cuda(0), None) {
//!     Err(Error::Unavailable(_)) => Device::cpu(),
//!     opened => opened?,
//! };
//! // Exclusive or.
//! let points = vec![-1.0, -1.0, -1.0, 1.0, 1.0, -1.0, 1.0, 1.0];
//! let data = Dataset::new(Shape::flat(2), Samples::F32(points), Some(vec![0, 1, 1, 0]))?;
//! let mut model = Model::sequential(data.shape(), "dense:16,relu,dense:2")?;
//! model.initialize(Init::He, 1)?;
//!
//! let mut recipe = Recipe::for_samples(data.sample_count());
//! recipe.rate = 0.05;
//! let mut trainer = Trainer::<f32>::new(&device, &model, data, &recipe)?;
//! for _ in 0..recipe.epochs {
//!     trainer.run_epoch()?;
//! }
//!
//! let trained = trainer.network().to_model()?;
//! let logits = Network::new(&device, &trained, 1)?.logits(&[1.0_f32, -1.0])?;
//! assert!(logits[1] > logits[0]);
//! # Ok::<(), Error>(())
//! ```
//!
//! Only borrowing another library's stream or memory needs `unsafe`, and every type is `Send` and
//! `Sync`. Bad input is an [`Error`], after which the next call works.

#![warn(missing_docs, missing_debug_implementations)]

#[doc(hidden)]
pub mod cli;
mod cpu;
mod device;
mod device_options;
mod epilogue;
mod error;
mod explain;
mod files;
mod geometry;
mod memory;
mod nn;
mod operands;
mod ops;
mod real;
pub mod tensor;

pub use device::{Device, Replay, Score};
pub use device_options::{DeviceKind, Precision, Tier};
pub use error::{Error, Result};
pub use explain::{Composite, Explainer, Explanation, Illustrator, Layers, Rule};
pub use files::data::Part;
pub use files::model::Overrides;
pub use nn::{
    BatchNormMode, Dataset, Freeze, Init, Method, Model, ModelBuilder, Network, Optimizer, Recipe,
    Samples, Schedule, Shape, Trainer, ValueId,
};
pub use real::Real;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;
