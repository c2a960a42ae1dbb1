//! The flags that choose rules and targets.

use clap::Args;

use crate::cli::output;
use crate::error::require;
use crate::explain::{Aim, Composite, Rule, Settings};
use crate::files::data::{Wanted, composed};
use crate::files::model::lists::parse_numbers;
use crate::nn::Model;
use crate::{Error, Result};

/// A page shows these beside its main rule, unless the flags name several.
const COMPARED: [&str; 5] =
    ["epsilon-plus-flat", "epsilon-gamma-box", "epsilon-alpha2-beta1", "epsilon", "gradient"];

#[derive(Args)]
#[command(next_help_heading = "What to explain, and how")]
pub struct RuleFlags {
    /// A class's index or name, `label` or `predicted`; repeat it for several [default: predicted]
    #[arg(long, value_name = "K", allow_negative_numbers = true)]
    target: Vec<String>,
    /// A rule (lrp0, epsilon, gamma, zplus, alpha-beta, flat, wsquare, spread), a composite
    /// (gradient, epsilon-plus, epsilon-plus-flat, epsilon-gamma-box, epsilon-alpha2-beta1,
    /// epsilon-plus-flat-spread), or rules by layer (conv=gamma,first=box); repeat it to compare
    /// [default: chosen for the model]
    #[arg(long, value_name = "R")]
    rule: Vec<String>,
    /// What the epsilon rule adds to its denominators
    #[arg(long, default_value_t = Settings::default().epsilon, allow_negative_numbers = true)]
    epsilon: f64,
    /// How much the gamma rule favours contributions that agree with their sum
    #[arg(long, default_value_t = Settings::default().gamma, allow_negative_numbers = true)]
    gamma: f64,
    /// The alpha-beta rule's weight for positive contributions; beta is one less
    #[arg(long, default_value_t = Settings::default().alpha, allow_negative_numbers = true)]
    alpha: f64,
    /// The box rule's lower bound on the normalised input, for all channels or each [default: black]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    low: Option<String>,
    /// Its upper bound [default: white]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    high: Option<String>,
}

impl RuleFlags {
    /// The rules with their names, each checked against the model.
    pub fn rules(&self, model: &Model, compare: bool) -> Result<Vec<(String, Composite)>> {
        let Self { epsilon, gamma, alpha, .. } = *self;
        for rule in [Rule::Epsilon(epsilon), Rule::Gamma(gamma), Rule::AlphaBeta(alpha)] {
            rule.check()?;
        }
        let bound = |flag: &Option<String>| parse_numbers(flag.as_deref().unwrap_or_default());
        let (low, high) = (bound(&self.low)?, bound(&self.high)?);
        let mut names: Vec<&str> = self.rule.iter().map(String::as_str).collect();
        if names.is_empty() {
            names.push(Composite::suited_to(model));
        }
        let asked = names.len();
        if compare && asked == 1 {
            names.extend(COMPARED);
        }
        let (mut rules, mut assignments) = (vec![], vec![]);
        for name in names {
            let composite = Composite::parse(name, Settings { epsilon, gamma, alpha })?;
            let composite = composite.with_bounds(&low, &high);
            composite.bounds(model)?;
            let assigned = composite.assign(model)?;
            if rules.len() < asked || !assignments.contains(&assigned) {
                assignments.push(assigned);
                rules.push((name.to_owned(), composite));
            }
        }
        self.note_idle_flags(&assignments.concat());
        Ok(rules)
    }

    /// `--gamma 1` alone does nothing to a ResNet, whose default has no gamma rule.
    fn note_idle_flags(&self, used: &[Option<Rule>]) {
        let usual = Settings::default();
        for (flag, is_set, rule) in [
            ("--epsilon", self.epsilon != usual.epsilon, Rule::Epsilon(self.epsilon)),
            ("--gamma", self.gamma != usual.gamma, Rule::Gamma(self.gamma)),
            ("--alpha", self.alpha != usual.alpha, Rule::AlphaBeta(self.alpha)),
            ("--low", self.low.is_some(), Rule::Box),
            ("--high", self.high.is_some(), Rule::Box),
        ] {
            if is_set && !used.contains(&Some(rule)) {
                output::note(format_args!("{flag} changes nothing: no layer has the rule {rule}"));
            }
        }
    }

    pub fn targets(&self, model: &Model) -> Result<Vec<Aim>> {
        let mut targets = vec![];
        for text in &self.target {
            // A name may have a comma in it; otherwise commas make a list.
            let is_one = class_named(model, text).is_some();
            for text in text.split(|character| character == ',' && !is_one) {
                targets.push(aim_of(model, text.trim())?);
            }
        }
        Ok(if targets.is_empty() { vec![Aim::Predicted] } else { targets })
    }
}

fn loosely(name: &str) -> String {
    composed(name).to_lowercase().replace('_', " ")
}

fn class_named(model: &Model, text: &str) -> Option<usize> {
    let exact = model.classes.iter().position(|name| name == text);
    let loose = || model.classes.iter().position(|name| loosely(name) == loosely(text));
    exact.or_else(loose).or_else(|| Some(Wanted::by(model).classes.finder()(text)? as usize))
}

fn aim_of(model: &Model, text: &str) -> Result<Aim> {
    let aim = match (class_named(model, text), loosely(text).as_str()) {
        (Some(1), _) if model.is_binary() => return Ok(Aim::Class(0)),
        (Some(class), _) => Aim::Class(class),
        (None, "label") => Aim::Label,
        (None, "predicted") => return Ok(Aim::Predicted),
        (None, _) => return index_of(model, text).map(Aim::Class),
    };
    require!(
        !model.is_binary() && (aim != Aim::Label || !model.has_one_logit()),
        "the model has one output, so leave --target out: red speaks for its second class, and blue \
         for its first"
    );
    Ok(aim)
}

fn index_of(model: &Model, text: &str) -> Result<usize> {
    let last = model.output_shape().elements() - 1;
    if let Ok(index) = text.parse::<i128>() {
        require!(
            (0..=last as i128).contains(&index),
            "the target {index} is out of range: classes are 0 to {last}"
        );
        return Ok(index as usize);
    }
    let mut names: Vec<&String> = model.classes.iter().collect();
    names.sort_by_key(|name| !loosely(name).contains(&loosely(text)));
    let advice = match &names[..] {
        [] => "its classes have no names".into(),
        names => format!("it has {}", crate::files::some_of(names)),
    };
    Err(Error::Invalid(format!(
        "the target `{text}` is not a class of this model: {advice}; or give an index from 0 to {last}"
    )))
}
