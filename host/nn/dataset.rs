//! Samples and their labels, on the host.

use std::collections::HashSet;
use std::ops::Range;

use rayon::prelude::*;

use super::{Model, Shape, channels_first, channels_last};
use crate::error::require;
use crate::geometry::MAX_ELEMENTS;
use crate::{Real, Result, memory};

/// The most classes that labels may name.
pub const MAX_CLASSES: usize = 1_000_000;

/// The most values in a data set.
const MAX_VALUES: usize = 256_000_000_000;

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
        let elements = Self::checked_len(&[samples.elements()])?;
        require!(elements > 0, "the data set has no samples");
        require!(
            elements.is_multiple_of(shape.elements()),
            "{elements} values do not make whole samples of shape {shape}"
        );
        let data = Self { shape, samples, labels, classes: vec![] };
        require!(
            data.sample_count() <= MAX_ELEMENTS,
            "the data set is past the limit of {MAX_ELEMENTS} samples"
        );
        if let Some(labels) = &data.labels {
            let (labels, samples) = (labels.len(), data.sample_count());
            require!(labels == samples, "there are {labels} labels for {samples} samples");
        }
        let classes = data.class_count();
        require!(classes <= MAX_CLASSES, "{classes} classes are past the limit of {MAX_CLASSES}");
        Ok(data)
    }

    /// The values in a data set of this shape, unless they are too many.
    pub(crate) fn checked_len(sizes: &[usize]) -> Result<usize> {
        let len = sizes.iter().fold(1_usize, |len, &size| len.saturating_mul(size));
        require!(
            len <= MAX_VALUES,
            "a data set of shape {sizes:?} is past the limit of {MAX_VALUES} values"
        );
        Ok(len)
    }

    /// Names the classes, in the order of their labels.
    pub fn with_classes(mut self, classes: Vec<String>) -> Result<Self> {
        self.classes.clear();
        let (names, needed) = (classes.len(), self.class_count());
        require!(names >= needed, "{names} class names are too few for the label {}", needed - 1);
        Ok(Self { classes, ..self })
    }

    /// The classes that some sample belongs to.
    pub(crate) fn classes_present(&self) -> HashSet<u32> {
        self.labels.iter().flatten().copied().collect()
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

    /// A copy of these samples.
    pub(crate) fn unlabelled_selection(&self, samples: &[usize]) -> Result<Self> {
        fn copy<T: Copy>(values: &[T], samples: &[usize], len: usize) -> Result<Vec<T>> {
            let mut copy = memory::with_capacity(samples.len() * len)?;
            samples
                .iter()
                .for_each(|sample| copy.extend_from_slice(&values[sample * len..][..len]));
            Ok(copy)
        }
        let len = self.shape.elements();
        let samples = match &self.samples {
            Samples::Pixels(values) => Samples::Pixels(copy(values, samples, len)?),
            Samples::F32(values) => Samples::F32(copy(values, samples, len)?),
            Samples::F64(values) => Samples::F64(copy(values, samples, len)?),
        };
        Self::new(self.shape, samples, None)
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

    /// An image and a vector stand for each other if they have the same values in PyTorch's order.
    fn require_shape(&self, input: Shape) -> Result<()> {
        let shape = self.shape;
        let has_vector = shape.pixels() == 1 || input.pixels() == 1;
        require!(
            shape == input || has_vector && shape.elements() == input.elements(),
            "the samples have the shape {shape}, but the model takes {input}"
        );
        Ok(())
    }

    /// The samples as a model with this `input` takes them.
    pub(crate) fn reshaped(self, input: Shape) -> Result<Self> {
        let shape = self.shape;
        if shape == input {
            return Ok(self);
        }
        self.require_shape(input)?;
        let samples = match self.samples {
            Samples::Pixels(values) => Samples::Pixels(reordered(values, shape, input)?),
            Samples::F32(values) => Samples::F32(reordered(values, shape, input)?),
            Samples::F64(values) => Samples::F64(reordered(values, shape, input)?),
        };
        Ok(Self { shape: input, samples, ..self })
    }

    /// Some samples as [`Network::logits`](crate::Network::logits), `accumulate` and `explain` take
    /// them: in PyTorch's order, with pixels normalised as `model` says.
    ///
    /// ```
    /// use warpsmith::{Dataset, Device, Init, Model, Network, Part};
    ///
    /// let data = Dataset::load("digits", Part::Training, None)?;
    /// let mut model = Model::sequential(data.shape(), "dense:10")?;
    /// model.set_normalization(&[0.13], &[0.31])?;
    /// model.initialize(Init::He, 1)?;
    ///
    /// let x: Vec<f32> = data.normalized(0..32, &model)?;
    /// let labels = &data.labels().expect("`load` reads labels")[0..32];
    /// Network::new(&Device::cpu(), &model, 32)?.accumulate(&x, labels)?;
    /// # Ok::<(), warpsmith::Error>(())
    /// ```
    pub fn normalized<T: Real>(&self, samples: Range<usize>, model: &Model) -> Result<Vec<T>> {
        self.require_shape(model.input)?;
        let count = self.sample_count();
        require!(
            !samples.is_empty() && samples.end <= count,
            "{samples:?} is empty or past the data set's {count} samples"
        );
        let mut values = memory::zeros(samples.len() * self.shape.elements())?;
        self.normalize_into(samples.start, model, &mut values);
        Ok(values)
    }

    /// Fills `values` with the samples from `first` on, as [`Dataset::normalized`] gives them.
    pub(crate) fn normalize_into<T: Real>(&self, first: usize, model: &Model, values: &mut [T]) {
        fn fill<S: Copy, T>(from: &[S], channels: usize, to: &mut [T], convert: impl Fn(S) -> T) {
            for (channel, plane) in to.chunks_exact_mut(to.len() / channels).enumerate() {
                let pairs = plane.iter_mut().zip(from.chunks_exact(channels));
                pairs.for_each(|(to, pixel)| *to = convert(pixel[channel]));
            }
        }
        let (len, channels, pairs) =
            (self.shape.elements(), self.shape.channels, model.normalization());
        values.par_chunks_mut(len).enumerate().for_each(|(sample, values)| {
            let start = (first + sample) * len;
            match &self.samples {
                Samples::F32(x) => fill(&x[start..], channels, values, |v| T::of(v.into())),
                Samples::F64(x) => fill(&x[start..], channels, values, T::of),
                Samples::Pixels(x) => {
                    fill(&x[start..], channels, values, |v| T::of(v.into()));
                    for (plane, (mean, std)) in values.chunks_mut(model.input.pixels()).zip(&pairs)
                    {
                        plane
                            .iter_mut()
                            .for_each(|v| *v = T::of((v.widened() / 255.0 - mean) / std));
                    }
                }
            }
        });
    }

    /// The class of each sample, if they have labels.
    pub fn labels(&self) -> Option<&[u32]> {
        self.labels.as_deref()
    }

    /// The name of each class; empty if the labels were numbers.
    pub fn classes(&self) -> &[String] {
        &self.classes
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalized_samples_are_in_pytorch_s_order() {
        let shape = Shape::new(2, 1, 2);
        let pixels = Samples::Pixels(vec![9, 9, 9, 9, 0, 255, 255, 0]);
        let data = Dataset::new(shape, pixels, None).unwrap();
        let mut model = Model::sequential(shape, "dense:2").unwrap();
        model.set_normalization(&[0.5, 0.25], &[0.25]).unwrap();
        assert_eq!(data.normalized::<f32>(1..2, &model).unwrap(), [-2.0, 2.0, 3.0, -1.0]);
        assert!(data.normalized::<f32>(1..3, &model).is_err());

        let taking = |input| data.normalized::<f64>(1..2, &Model::sequential(input, "dense:2")?);
        assert_eq!(taking(Shape::flat(4)).unwrap(), [0.0, 1.0, 1.0, 0.0]);
        assert!(taking(Shape::new(1, 2, 2)).is_err());
    }
}
