//! Explanations as one HTML page that needs no other file and runs no script.

use std::fmt::{self, Display, Formatter};

use base64::prelude::{BASE64_STANDARD, Engine};
use image::RgbImage;

use super::flipping::{Curve, REMOVED};
use super::heatmap::{Painter, SCALE};
use super::sheet::png;
use super::{Account, Case, Target};
use crate::nn::{Model, ranking};

/// What every page starts with.
pub const START: &str = r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Why "#;

const TOP_CLASSES: usize = 5;

/// Pictures narrower than this are enlarged without smoothing.
const COARSE: u32 = 100;

pub struct Page<'a> {
    pub title: &'a str,
    pub model: &'a Model,
    /// The name of each of a target's maps.
    pub rules: &'a [String],
    pub cases: &'a [Case],
    pub curves: &'a [Curve],
}

/// A user's text, which stays text in an element or an attribute.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", character as u32),
            _ => write!(f, "{character}"),
        })
    }
}

fn write_image(f: &mut Formatter, picture: &RgbImage, kind: &str) -> fmt::Result {
    let data = BASE64_STANDARD.encode(png(picture));
    write!(f, r#"<img class="{kind}" alt="{kind}" src="data:image/png;base64,{data}">"#)
}

/// A number, and a bar for its share of `full`.
fn write_bar(f: &mut Formatter, text: fmt::Arguments, value: f64, full: f64) -> fmt::Result {
    let width = if value.is_normal() { 100.0 * value.abs() / full } else { 0.0 };
    let sign = if value < 0.0 { " negative" } else { "" };
    write!(f, r#"<td class="number">{text}</td>"#)?;
    write!(f, r#"<td class="track"><div class="bar{sign}" style="width:{width:.1}%"></div></td>"#)
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (title, style) = (Text(self.title), include_str!("page.css"));
        let stops = SCALE.map(|[red, green, blue]| format!("rgb({red} {green} {blue})")).join(",");
        write!(
            f,
            r#"{START}{title} answered as it did</title>
<style>{style}</style></head><body>
<h1>Why {title} answered as it did</h1>
<p>Against the class <span class="scale" style="background:linear-gradient(90deg,{stops})"></span>
for the class. Each map has its own scale, centred on zero.</p>
<input type="checkbox" id="overlay"> <label for="overlay">Lay the maps over the input</label>
"#
        )?;
        let painter = Painter::new(self.model);
        self.cases.iter().try_for_each(|case| self.write_case(f, case, &painter))?;
        if !self.curves.is_empty() {
            self.write_curves(f)?;
        }
        writeln!(f, "</body></html>")
    }
}

impl Page<'_> {
    fn write_case(&self, f: &mut Formatter, case: &Case, painter: &Painter) -> fmt::Result {
        write!(f, "<section><h2>{}</h2>", Text(&case.name))?;
        if case.label.is_some() {
            write!(f, "<p>{}</p>", Text(&case.verdict(self.model).join(", ")))?;
        }
        writeln!(f, "<table>")?;
        for class in ranking(&case.logits, TOP_CLASSES) {
            let Some(probability) = case.probability(class) else { continue };
            write!(f, "<tr><td>{}</td>", Text(&self.model.class_name(class)))?;
            write_bar(f, format_args!("{:.1}%", 100.0 * probability), probability, 1.0)?;
            writeln!(f, "</tr>")?;
        }
        writeln!(f, "</table>")?;
        for target in &case.targets {
            let (name, logit) = (self.model.output_name(target.class), case.logits[target.class]);
            let score = match case.probability(target.class) {
                Some(probability) => format!("{:.1}%, logit {logit:.3}", 100.0 * probability),
                None => format!("output {logit:.3}"),
            };
            writeln!(f, "<h3>Why “{}”? <small>{score}</small></h3>", Text(&name))?;
            self.write_maps(f, &painter.input(&case.x), target, painter)?;
            if !target.accounts.is_empty() {
                self.write_accounts(f, logit, &target.accounts)?;
            }
        }
        writeln!(f, "</section>")
    }

    fn write_maps(
        &self,
        f: &mut Formatter,
        input: &RgbImage,
        target: &Target,
        painter: &Painter,
    ) -> fmt::Result {
        let coarse = if input.width() < COARSE { " coarse" } else { "" };
        write!(f, r#"<div class="maps{coarse}"><figure>"#)?;
        write_image(f, input, "input")?;
        writeln!(f, "<figcaption>input</figcaption></figure>")?;
        for ((rule, map), total) in self.rules.iter().zip(&target.maps).zip(&target.totals) {
            let heat = painter.heat(map);
            write!(f, "<figure>")?;
            write_image(f, &painter.heatmap(&heat), "heatmap")?;
            write_image(f, &painter.overlay(input, &heat), "overlay")?;
            let (rule, limit) = (Text(rule), heat.limit);
            write!(f, "<figcaption>{rule}<small>sum {total:.3}, scale ±{limit:.1e}</small>")?;
            writeln!(f, "</figcaption></figure>")?;
        }
        writeln!(f, "</div>")
    }

    fn write_accounts(&self, f: &mut Formatter, logit: f64, accounts: &[Account]) -> fmt::Result {
        let sizes =
            accounts.iter().flat_map(|account| [account.kept.abs(), account.absorbed.abs()]);
        let full = sizes.fold(logit.abs(), f64::max);
        let open = if self.cases.len() == 1 { " open" } else { "" };
        writeln!(
            f,
            r#"<details{open}><summary>Relevance from the logit back to the input, under {}.
<small>Biases and the stabiliser absorb what a layer does not keep.</small></summary>
<table><tr><th>key</th><th>layer</th><th>rule</th><th class="number">keeps</th><th></th>
<th class="number">absorbs</th><th></th></tr><tr><td></td><td>logit</td><td></td>"#,
            Text(&self.rules[0])
        )?;
        write_bar(f, format_args!("{logit:.3}"), logit, full)?;
        for Account { key, layer, rule, absorbed, kept } in accounts {
            let rule = rule.map(|rule| rule.to_string()).unwrap_or_default();
            write!(f, "</tr>\n<tr><td>{}</td><td>{layer}</td><td>{rule}</td>", Text(key))?;
            for value in [kept, absorbed] {
                // Rounding first keeps a speck from showing as −0.000.
                let shown = (value * 1e3).round() / 1e3 + 0.0;
                write_bar(f, format_args!("{shown:.3}"), *value, full)?;
            }
        }
        writeln!(f, "</tr></table></details>")
    }

    fn write_curves(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(
            f,
            "<section><h2>Are the maps any good?</h2><p>The target's mean probability as pixels \
             are removed, the most relevant first. The smaller the area, the better.</p>\
             <table><tr><th>order</th>"
        )?;
        for share in REMOVED {
            write!(f, r#"<th class="number">{:.0}%</th>"#, 100.0 * share)?;
        }
        write!(f, r#"<th class="number">area</th>"#)?;
        for curve in self.curves {
            write!(f, "</tr>\n<tr><td>{}</td>", Text(&curve.order))?;
            for probability in curve.probabilities() {
                write!(f, r#"<td class="number">{probability:.3}</td>"#)?;
            }
            write_bar(f, format_args!("{:.3}", curve.area()), curve.area(), 1.0)?;
        }
        writeln!(f, "</tr></table></section>")
    }
}
