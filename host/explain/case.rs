//! Everything that was found out about one input.

use super::Account;
use super::heatmap::Painter;
use super::sheet::Row;
use crate::nn::{Model, class_probabilities};

pub struct Case {
    pub name: String,
    pub label: Option<usize>,
    /// Normalised, in PyTorch's layout; empty, as are the maps, if the case is not drawn.
    pub x: Vec<f64>,
    pub logits: Vec<f64>,
    pub targets: Vec<Target>,
}

/// One class that was explained.
pub struct Target {
    pub class: usize,
    /// One for each rule, shaped as the input.
    pub maps: Vec<Vec<f64>>,
    /// The sum of each map.
    pub totals: Vec<f64>,
    /// Under the first rule, if they were asked for.
    pub accounts: Vec<Account>,
}

impl Case {
    pub fn probability(&self, class: usize) -> Option<f64> {
        class_probabilities(&self.logits).map(|shares| shares[class])
    }

    pub fn is_finite(&self) -> bool {
        let totals = self.targets.iter().flat_map(|target| &target.totals);
        totals.chain(&self.logits).all(|value| value.is_finite())
    }

    /// `label ants`, and after a mistake `predicted bees`.
    pub fn verdict(&self, model: &Model) -> Vec<String> {
        let Some(label) = self.label else { return vec![] };
        let mistake =
            Some(model.predicted_class(&self.logits)).filter(|&predicted| predicted != label);
        let mistake = mistake.map(|class| format!("predicted {}", model.class_name(class)));
        [format!("label {}", model.class_name(label))].into_iter().chain(mistake).collect()
    }

    /// A row for each target: the input, then each rule's heatmap and overlay.
    pub fn rows(&self, model: &Model, rules: &[String]) -> Vec<Row> {
        let painter = Painter::new(model);
        let input = painter.input(&self.x);
        let row = |target: &Target| {
            let class = match self.probability(target.class) {
                Some(share) => format!("{:.1}% {}", 100.0 * share, model.class_name(target.class)),
                None => format!("output {:.3}", self.logits[0]),
            };
            let mut groups = vec![(vec![input.clone()], self.verdict(model))];
            groups.extend(target.maps.iter().zip(rules).map(|(map, rule)| {
                let heat = painter.heat(map);
                let panels = vec![painter.heatmap(&heat), painter.overlay(&input, &heat)];
                (panels, vec![class.clone(), rule.clone()])
            }));
            Row { title: self.name.clone(), groups }
        };
        self.targets.iter().map(row).collect()
    }
}
