//! How an ONNX tensor shows one of a model's values. Transposes and most reshapes change only that.

use crate::files::{Parsed, refuse};
use crate::nn::{Shape, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub enum Axis {
    Channels,
    Height,
    Width,
    /// The height and the width as one.
    Pixels,
}

pub const IMAGE: [Axis; 3] = [Axis::Channels, Axis::Height, Axis::Width];

#[derive(Clone)]
pub struct View {
    pub value: Value,
    pub shape: Shape,
    /// What each axis after the batch runs along; `None` if it has one element.
    pub axes: Vec<Option<Axis>>,
    /// The zeros of a `Pad`, before and after the height and the width, for the next layer to add.
    pub zeros: [[usize; 2]; 2],
    /// Whether nothing else shows the value, or ever will, so that its layer may still change.
    pub is_private: bool,
}

impl Axis {
    fn size(self, shape: Shape) -> usize {
        [shape.channels, shape.height, shape.width, shape.pixels()][self as usize]
    }
}

impl View {
    pub fn new(value: Value, shape: Shape, axes: impl IntoIterator<Item = Option<Axis>>) -> Self {
        let axes = axes.into_iter().map(|axis| axis.filter(|axis| axis.size(shape) > 1)).collect();
        Self { value, shape, axes, zeros: [[0; 2]; 2], is_private: false }
    }

    /// With the batch's axis.
    pub fn rank(&self) -> usize {
        self.axes.len() + 1
    }

    pub fn dims(&self, batch: usize) -> Vec<usize> {
        let sizes = self.axes.iter().map(|axis| axis.map_or(1, |axis| axis.size(self.shape)));
        [batch].into_iter().chain(sizes).collect()
    }

    pub fn require(&self, axes: &[Axis]) -> Parsed<()> {
        let wanted = Self::new(self.value, self.shape, axes.iter().copied().map(Some));
        if self.axes != wanted.axes {
            refuse!("its input's axes must be the batch and then {axes:?}");
        }
        Ok(())
    }

    /// Whether the values are in PyTorch's order.
    pub fn is_ordered(&self) -> bool {
        self.axes.iter().flatten().is_sorted()
    }

    /// The axes with `Channels` at this position, which counts the batch's, if they are or could
    /// be.
    pub fn with_channels_at(&self, position: usize) -> Parsed<Vec<Option<Axis>>> {
        let (mut axes, own) =
            (self.axes.clone(), (self.shape.channels > 1).then_some(Axis::Channels));
        match position.checked_sub(1).and_then(|index| axes.get_mut(index)) {
            Some(axis) if *axis == own => *axis = Some(Axis::Channels),
            _ => refuse!("it is supported only along the channels"),
        }
        Ok(axes)
    }

    /// The same axes, if `sizes` only adds and removes some of one element.
    pub fn resized(&self, sizes: &[usize]) -> Option<Vec<Option<Axis>>> {
        let mut own = self.axes.iter().flatten().copied();
        let next = |&size: &usize| match size {
            1 => Some(None),
            _ => own.next().filter(|axis| axis.size(self.shape) == size).map(Some),
        };
        sizes.iter().map(next).collect()
    }
}
