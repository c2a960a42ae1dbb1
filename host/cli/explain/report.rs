//! What `explain` prints, once its files are written.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::preview;
use crate::cli::output::{self, printable};
use crate::explain::flipping::{Curve, REMOVED};
use crate::explain::heatmap::Painter;
use crate::explain::{Case, Questions};
use crate::files::path_text;
use crate::nn::Model;

/// How many maps are drawn in the terminal.
const PREVIEWS: usize = 3;

pub struct Report<'a> {
    model: &'a Model,
    rules: Vec<String>,
    /// The cases that are to fill these must bring their maps.
    pub previews_left: usize,
    colour: bool,
    entries: Vec<Value>,
    text: String,
}

impl<'a> Report<'a> {
    pub fn new(model: &'a Model, questions: &Questions, preview: bool, json: bool) -> Self {
        Self {
            model,
            rules: questions.rules.iter().map(|(name, _)| name.clone()).collect(),
            previews_left: if (preview || stdout().is_terminal()) && !json { PREVIEWS } else { 0 },
            colour: output::has_colour(),
            entries: vec![],
            text: String::new(),
        }
    }

    /// Adds a case, whose picture may have a `file` of its own.
    pub fn add(&mut self, case: &Case, file: Option<&PathBuf>) {
        let verdict =
            String::from_iter(case.verdict(self.model).iter().map(|part| format!("; {part}")));
        for target in &case.targets {
            let (class, logit) = (self.model.output_name(target.class), case.logits[target.class]);
            let probability = case.probability(target.class);
            let totals = &target.totals;
            let answer = match probability {
                Some(share) => format!("{class} ({:.1}%), logit {logit:.3}", 100.0 * share),
                None => format!("output {logit:.3}"),
            };
            let line = format!(
                "{}: {answer}; relevance {:.3} by {}{verdict}",
                case.name, totals[0], self.rules[0]
            );
            self.text += &(printable(&line) + "\n");
            self.entries.extend(self.rules.iter().zip(totals).map(|(rule, total)| {
                json!({
                    "input": case.name,
                    "target": target.class,
                    "class": class,
                    "logit": logit,
                    "probability": probability,
                    "rule": rule,
                    "relevance": total,
                    "predicted": self.model.predicted_class(&case.logits),
                    "label": case.label,
                    "label_name": case.label.map(|label| self.model.class_name(label)),
                    "file": file.map(|file| path_text(file)),
                })
            }));
            if self.previews_left > 0 {
                self.previews_left -= 1;
                let painter = Painter::new(self.model);
                let heatmap = painter.heatmap(&painter.heat(&target.maps[0]));
                self.text += &preview::draw(&painter.input(&case.x), &heatmap, self.colour);
            }
        }
    }

    /// The result as JSON and as text.
    pub fn finish(self, curves: &[Curve], written: Option<&Path>) -> (Value, String) {
        let out = written.map(path_text);
        let (mut json, mut text) = (json!({ "maps": self.entries, "out": out }), self.text);
        if !curves.is_empty() {
            let entry = |curve: &Curve| {
                json!({
                    "order": curve.order,
                    "removed": REMOVED,
                    "probability": curve.probabilities(),
                    "logit": curve.logits(),
                    "area": curve.area(),
                })
            };
            json["evaluation"] = curves.iter().map(entry).collect();
            text += &table(curves);
        }
        text.extend(out.map(|out| format!("Wrote {out}")));
        (json, text.trim_end_matches('\n').to_owned())
    }
}

fn table(curves: &[Curve]) -> String {
    let width = curves.iter().map(|curve| curve.order.len()).max().unwrap_or(0);
    let shares = REMOVED.map(|share| format!("{:>6.0}%", 100.0 * share)).concat();
    let mut text = format!(
        "\nThe target's mean probability as pixels are removed; a smaller area is better\n\
         {:width$}{shares}    area\n",
        "order"
    );
    for curve in curves {
        let heights = curve.probabilities().map(|height| format!("{height:>7.3}")).concat();
        text += &format!("{:width$}{heights}{:>8.3}\n", curve.order, curve.area());
    }
    text
}
