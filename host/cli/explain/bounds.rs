//! Points out tensors that lie outside the box rule's bounds, where that rule means nothing.

use crate::cli::output::{self, printable};
use crate::explain::{Questions, Rule};
use crate::files::inputs::Input;
use crate::nn::{Model, Shape};
use crate::{Real, Result};

/// Rounding may put a black or white pixel this share of the range outside it.
const SLACK: f64 = 1e-3;

pub struct BoundsWatch {
    /// Each channel's low and high bound, while there is something to say.
    bounds: Option<[Vec<f64>; 2]>,
    input: Shape,
}

impl BoundsWatch {
    pub fn new(model: &Model, questions: &Questions) -> Result<Self> {
        let mut bounds = None;
        for (_, composite) in &questions.rules {
            if composite.assign(model)?.contains(&Some(Rule::Box)) {
                bounds = Some(composite.bounds(model)?);
            }
        }
        Ok(Self { bounds, input: model.input })
    }

    /// Prints a note for the first input that is out of bounds.
    pub fn look_at<T: Real>(&mut self, inputs: &[&Input], x: &[T]) {
        let Some([low, high]) = &self.bounds else { return };
        let outside = x.chunks_exact(self.input.pixels()).enumerate().find_map(|(index, plane)| {
            let (sample, channel) = (index / self.input.channels, index % self.input.channels);
            let (low, high) = (low[channel], high[channel]);
            let slack = SLACK * (high - low);
            let mut values = plane.iter().map(|value| value.widened());
            let value = values.find(|&value| value < low - slack || value > high + slack)?;
            Some((printable(&inputs[sample].name), value, low, high))
        });
        if let Some((name, value, low, high)) = outside {
            output::note(format_args!(
                "{name} holds {value:.3}, outside the box rule's bounds of {low:.3} and {high:.3}, \
                 so its map may mislead; give the inputs' range with --low and --high, or another \
                 --rule"
            ));
            self.bounds = None;
        }
    }
}
