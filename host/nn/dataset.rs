//! Samples and their labels, on the host.

use super::{Shape, channels_first, channels_last};
use crate::Result;
use crate::error::require;
use crate::geometry::element_count;

/// The most classes that labels may name.
pub const MAX_CLASSES: usize = 1_000_000;

/// Every sample of a data set, as `[sample][height][width][channel]`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Samples {
    /// Divided by 255 and normalised with the model's `mean` and `std` on their way in.
    Pixels(Vec<u8>),
    /// Used as they are.
    F32(Vec<f32>),
    /// Used as they are.
    F64(Vec<f64>),
}

impl Samples {
    fn elements(&self) -> usize {
        match self {
            Self::Pixels(values) => values.len(),
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
        }
    }
}

/// Samples of one shape, with or without labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Dataset {
    pub(crate) shape: Shape,
    pub(crate) samples: Samples,
    /// The class of each sample.
    pub(crate) labels: Option<Vec<u32>>,
    /// The name of each class; empty when the labels were numbers.
    pub(crate) classes: Vec<String>,
}

impl Dataset {
    /// Checks that `samples` holds whole samples of `shape`, with a label each if any has one.
    pub fn new(shape: Shape, samples: Samples, labels: Option<Vec<u32>>) -> Result<Self> {
        shape.check()?;
        let elements = element_count("the data set", &[samples.elements()])?;
        require!(elements > 0, "the data set has no samples");
        require!(
            elements.is_multiple_of(shape.elements()),
            "{elements} values do not make whole samples of shape {shape}"
        );
        let data = Self { shape, samples, labels, classes: vec![] };
        if let Some(labels) = &data.labels {
            let (labels, samples) = (labels.len(), data.sample_count());
            require!(labels == samples, "there are {labels} labels for {samples} samples");
        }
        let classes = data.class_count();
        require!(classes <= MAX_CLASSES, "{classes} classes are past the limit of {MAX_CLASSES}");
        Ok(data)
    }

    /// Names the classes, in the order of their labels.
    pub fn with_classes(mut self, classes: Vec<String>) -> Result<Self> {
        self.classes.clear();
        let (names, needed) = (classes.len(), self.class_count());
        require!(names >= needed, "{names} class names are too few for the label {}", needed - 1);
        Ok(Self { classes, ..self })
    }

    /// Keeps the first `samples` samples.
    pub(crate) fn truncate(&mut self, samples: usize) {
        let len = samples * self.shape.elements();
        match &mut self.samples {
            Samples::Pixels(values) => values.truncate(len),
            Samples::F32(values) => values.truncate(len),
            Samples::F64(values) => values.truncate(len),
        }
        self.labels.iter_mut().for_each(|labels| labels.truncate(samples));
    }

    /// The index of the first sample that holds NaN or infinity, if one does.
    pub(crate) fn sample_not_finite(&self) -> Option<usize> {
        let at = match &self.samples {
            Samples::Pixels(_) => None,
            Samples::F32(values) => values.iter().position(|value| !value.is_finite()),
            Samples::F64(values) => values.iter().position(|value| !value.is_finite()),
        };
        Some(at? / self.shape.elements())
    }

    /// Refuses a data set without labels, or whose labels mean other classes than a model's `names`.
    pub(super) fn require_labels(&self, names: &[String]) -> Result<()> {
        require!(self.labels.is_some(), "the data set has no labels");
        for (label, (own, name)) in self.classes.iter().zip(names).enumerate() {
            require!(
                own == name,
                "class {label} is `{own:.40}` in the data set, but `{name:.40}` in the model; pass \
                 the model to `Dataset::load` to match them by name"
            );
        }
        Ok(())
    }

    /// The samples as a model with this `input` takes them. An image and a vector stand for each
    /// other if they have the same values in PyTorch's order.
    pub(crate) fn reshaped(self, input: Shape) -> Result<Self> {
        let shape = self.shape;
        if shape == input {
            return Ok(self);
        }
        require!(
            shape.elements() == input.elements() && (shape.pixels() == 1 || input.pixels() == 1),
            "the samples have the shape {shape}, but the model takes {input}"
        );
        let samples = match self.samples {
            Samples::Pixels(values) => Samples::Pixels(reordered(values, shape, input)?),
            Samples::F32(values) => Samples::F32(reordered(values, shape, input)?),
            Samples::F64(values) => Samples::F64(reordered(values, shape, input)?),
        };
        Ok(Self { shape: input, samples, ..self })
    }

    /// The shape of one sample.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The number of samples, which is at least one.
    pub fn sample_count(&self) -> usize {
        self.samples.elements() / self.shape.elements()
    }

    /// The number of names or, without names, one more than the highest label.
    pub fn class_count(&self) -> usize {
        let highest = self.labels.iter().flatten().max();
        self.classes.len().max(highest.map_or(0, |&label| label as usize + 1))
    }
}

fn reordered<T: Copy>(values: Vec<T>, from: Shape, to: Shape) -> Result<Vec<T>> {
    if from.depends_on_layout() {
        channels_first(&values, from.channels, from.pixels(), |value| value)
    } else if to.depends_on_layout() {
        channels_last(&values, to.channels, to.pixels(), |value| value)
    } else {
        Ok(values)
    }
}
