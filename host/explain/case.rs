//! Everything that was found out about one input.

use image::RgbImage;

use super::Account;
use super::heatmap::Painter;
use crate::nn::class_probabilities;

pub struct Case {
    pub name: String,
    /// Normalised, in PyTorch's layout.
    pub x: Vec<f64>,
    pub logits: Vec<f64>,
    pub targets: Vec<Target>,
}

/// One class that was explained.
pub struct Target {
    pub class: usize,
    /// One for each rule, shaped as the input.
    pub maps: Vec<Vec<f64>>,
    /// Under the first rule, if they were asked for.
    pub accounts: Vec<Account>,
}

impl Case {
    pub fn probability(&self, class: usize) -> Option<f64> {
        class_probabilities(&self.logits).map(|shares| shares[class])
    }

    /// A row for each target: the input, then each rule's heatmap and overlay.
    pub fn panels(&self, painter: &Painter) -> Vec<Vec<RgbImage>> {
        let input = painter.input(&self.x);
        let row = |target: &Target| {
            let heats = target.maps.iter().map(|map| painter.heat(map));
            let pairs =
                heats.flat_map(|heat| [painter.heatmap(&heat), painter.overlay(&input, &heat)]);
            [input.clone()].into_iter().chain(pairs).collect()
        };
        self.targets.iter().map(row).collect()
    }
}
