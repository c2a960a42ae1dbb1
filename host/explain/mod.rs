//! Layer-wise Relevance Propagation: why a network answered as it did.
//!
//! A [`Composite`] gives each layer a [`Rule`]. An [`Explainer`] prepares each step of a network
//! for its rule once, and then passes relevance from a logit back to the input.

mod batch_explainer;
mod case;
mod composite;
mod explainer;
pub mod flipping;
mod flow;
pub mod heatmap;
mod illustrator;
pub mod page;
mod propagate;
mod rule;
pub mod sheet;
mod spares;
mod stage;

pub use batch_explainer::{Aim, BatchExplainer, Findings, Questions};
pub use case::{Case, Target};
pub use composite::{Composite, Layers};
pub use explainer::{Account, Explainer, Explanation};
pub use illustrator::Illustrator;
pub use rule::{Rule, Settings};
pub use spares::Spares;
