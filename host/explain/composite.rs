//! Which rule applies to which layer.

use std::str::FromStr;

use super::rule::{RULE_NAMES, Rule, Settings, plain};
use crate::error::require;
use crate::nn::{Convolution, Layer, Model, Node};
use crate::{Error, Result};

/// Named composites, spelled out. Every layer that an entry leaves alone gets `epsilon`.
const COMPOSITES: [(&str, &str); 5] = [
    ("epsilon-plus", "conv=zplus"),
    ("epsilon-plus-flat", "conv=zplus,first=flat"),
    ("epsilon-gamma-box", "conv=gamma,first-conv=box"),
    ("epsilon-alpha2-beta1", "conv=alpha-beta"),
    ("epsilon-plus-flat-spread", "conv=zplus,shortcuts=spread,first=flat,norms=epsilon"),
];

/// Some of a model's layers with weights.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layers {
    /// Every one.
    All,
    /// The convolutions, depthwise ones too.
    Convolutions,
    /// The convolutions that have a group for each input channel.
    Depthwise,
    /// The 1×1 convolutions with a stride, as in a ResNet's shortcuts.
    Shortcuts,
    /// The dense layers.
    Dense,
    /// The batch norms and scales that could not be folded, as in a DenseNet. They take only
    /// [`Rule::Epsilon`], and do so unasked if every other layer does. Otherwise they pass
    /// relevance unchanged.
    Norms,
    /// The first layer with weights.
    First,
    /// The first layer with weights, if it is a convolution.
    FirstConvolution,
    /// The layer with this PyTorch key, such as `3`, or those under it, as with `layer4`.
    Key(String),
}

impl Layers {
    fn parse(text: &str) -> Self {
        match plain(text).as_str() {
            "all" => Self::All,
            "conv" => Self::Convolutions,
            "depthwise" => Self::Depthwise,
            "shortcuts" => Self::Shortcuts,
            "dense" => Self::Dense,
            "norms" => Self::Norms,
            "first" => Self::First,
            "firstconv" => Self::FirstConvolution,
            _ => Self::Key(text.trim().into()),
        }
    }

    fn include(&self, node: &Node, is_first: bool) -> bool {
        let is_dense = matches!(node.layer, Layer::Dense(_));
        match self {
            Self::All => true,
            Self::Convolutions => !is_dense,
            Self::Depthwise => match (node.layer, node.weight_shape.as_deref()) {
                (
                    Layer::Conv(Convolution { outputs: Some(_), groups, .. }),
                    Some([_, inputs, ..]),
                ) => groups > 1 && *inputs == 1,
                _ => !is_dense,
            },
            Self::Shortcuts => {
                matches!(node.layer, Layer::Conv(Convolution { outputs: Some(_), window, .. }) if window.size == [1; 2] && window.stride != [1; 2])
            }
            Self::Dense => is_dense,
            Self::Norms => false,
            Self::First => is_first,
            Self::FirstConvolution => is_first && !is_dense,
            Self::Key(key) => node.is_under(key),
        }
    }
}

/// A [`Rule`] for every convolution and dense layer, or else the plain gradient.
///
/// Under any rules, activations pass relevance unchanged, a max-pool gives all to its winner and a
/// gate all to its signal, and average pools, residual sums and layer norms share it in proportion
/// to their terms. Batch norms are folded, or else are [`Layers::Norms`].
///
/// ```
/// use warpsmith::{Composite, Layers, Rule};
///
/// let own = Composite::uniform(Rule::Epsilon(1e-6)).with(Layers::Convolutions, Rule::ZPlus);
/// assert_eq!(own, "epsilon-plus".parse()?);
/// # Ok::<(), warpsmith::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Composite {
    /// Later entries win. The first is for all layers; with none, this is the gradient.
    rules: Vec<(Layers, Rule)>,
    /// Empty for the model's own.
    low: Vec<f64>,
    high: Vec<f64>,
}

impl Composite {
    /// Backpropagation, from the target's logit: `logit · ∂logit/∂x`.
    pub fn gradient() -> Self {
        Self { rules: vec![], low: vec![], high: vec![] }
    }

    /// One rule for every layer.
    pub fn uniform(rule: Rule) -> Self {
        Self { rules: vec![(Layers::All, rule)], ..Self::gradient() }
    }

    /// Gives some layers another rule. It turns [`Composite::gradient`] into LRP-0 first.
    pub fn with(mut self, layers: Layers, rule: Rule) -> Self {
        if layers == Layers::All {
            self.rules.clear();
        } else if self.is_gradient() {
            self.rules.push((Layers::All, Rule::Epsilon(0.0)));
        }
        self.rules.push((layers, rule));
        self
    }

    /// Sets the box rule's bounds on the normalised input: one value, or one for each channel. An
    /// empty list leaves its bound at pixel 0 or 255, normalised as the model says.
    pub fn with_bounds(self, low: &[f64], high: &[f64]) -> Self {
        Self { low: low.into(), high: high.into(), ..self }
    }

    /// The text of a composite that gives a telling picture for this kind of model.
    pub fn suited_to(model: &Model) -> &'static str {
        let mut weighted = model.nodes.iter().filter(|node| node.layer.is_linear());
        // After a layer norm half of all sums are negative, and `zplus` has no regard for that.
        let has_layer_norm =
            model.nodes.iter().any(|node| matches!(node.layer, Layer::LayerNorm(_)));
        if !has_layer_norm && model.nodes.iter().any(|node| node.inputs.len() > 1) {
            "epsilon-plus-flat-spread"
        } else if weighted.all(|node| matches!(node.layer, Layer::Dense(_))) {
            "epsilon"
        } else {
            "epsilon-gamma-box"
        }
    }

    pub(crate) fn parse(text: &str, settings: Settings) -> Result<Self> {
        if plain(text) == "gradient" {
            return Ok(Self::gradient());
        }
        require!(!text.trim_matches([',', ' ']).is_empty(), "{}", unknown(text));
        Self::uniform(Rule::Epsilon(settings.epsilon)).extended(text, settings)
    }

    fn extended(mut self, text: &str, settings: Settings) -> Result<Self> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        for (index, entry) in entries.enumerate() {
            let (layers, rule) = entry.split_once('=').unwrap_or(("all", entry));
            require!(
                index == 0 || entry.contains('='),
                "`{entry}` would replace all before it; write LAYERS={entry}, or compare rules \
                 with one --rule for each"
            );
            self = match COMPOSITES.iter().find(|(name, _)| plain(name) == plain(entry)) {
                Some((_, spelled_out)) => self.extended(spelled_out, settings)?,
                None => {
                    let rule = Rule::parse(rule, settings)?.ok_or_else(|| unknown(rule))?;
                    rule.check()?;
                    self.with(Layers::parse(layers), rule)
                }
            };
        }
        Ok(self)
    }

    pub(crate) fn is_gradient(&self) -> bool {
        self.rules.is_empty()
    }

    /// The rule of each node that has one.
    pub(crate) fn assign(&self, model: &Model) -> Result<Vec<Option<Rule>>> {
        let weighted = || model.nodes.iter().enumerate().filter(|(_, n)| n.layer.is_linear());
        let first = weighted().next().map(|(index, _)| index);
        let (mut assigned, mut for_norms) = (vec![None; model.nodes.len()], None);
        for (layers, rule) in &self.rules {
            rule.check()?;
            if *layers == Layers::Norms {
                require!(
                    matches!(rule, Rule::Epsilon(_)),
                    "norms take epsilon or lrp0, not {rule}"
                );
                for_norms = Some(*rule);
            }
            let mut chosen =
                weighted().filter(|&(i, n)| layers.include(n, Some(i) == first)).peekable();
            if let (Layers::Key(key), None) = (layers, chosen.peek()) {
                let keys: Vec<&str> = weighted().map(|(_, node)| node.key.as_str()).collect();
                return Err(Error::Invalid(format!(
                    "`{key}` names no layer with weights; use all, conv, depthwise, shortcuts, \
                     dense, norms, first, first-conv, or a key: {}",
                    keys.join(", ")
                )));
            }
            chosen.for_each(|(index, _)| assigned[index] = Some(*rule));
        }
        for (index, node) in weighted() {
            require!(
                assigned[index] != Some(Rule::Box) || Some(index) == first,
                "layer {} cannot take the box rule, which needs the input's bounds; write first=box",
                node.key
            );
        }
        // Epsilon divides by sums that a norm has since shifted. Unless the norm takes it too,
        // nothing cancels a sum near zero, and a DenseNet's relevance overflows.
        if self.rules.iter().all(|(_, rule)| matches!(rule, Rule::Epsilon(_))) {
            for_norms = for_norms.or(self.rules.first().map(|&(_, rule)| rule));
        }
        let nodes = assigned.iter_mut().zip(&model.nodes);
        nodes.filter(|(_, node)| node.layer.is_foldable()).for_each(|(own, _)| *own = for_norms);
        Ok(assigned)
    }

    /// The box rule's low and high bound for each input channel.
    pub(crate) fn bounds(&self, model: &Model) -> Result<[Vec<f64>; 2]> {
        let channels = model.input.channels;
        let bound = |given: &[f64], pixel: f64| {
            let count = given.len();
            require!(
                count <= 1 || count == channels,
                "a bound has {count} values for an input with {channels} channels"
            );
            let own = model.normalization().into_iter().map(|(mean, std)| (pixel - mean) / std);
            let given = given.iter().copied().cycle().take(channels);
            Ok(if count == 0 { own.collect::<Vec<_>>() } else { given.collect() })
        };
        let (low, high) = (bound(&self.low, 0.0)?, bound(&self.high, 1.0)?);
        require!(
            low.iter().zip(&high).all(|(low, high)| low < high && (high - low).is_finite()),
            "the box's low bound must be below its high bound, and both finite"
        );
        Ok([low, high])
    }
}

fn unknown(name: &str) -> Error {
    let composites = COMPOSITES.map(|(name, _)| name).join(", ");
    Error::Invalid(format!(
        "unknown rule `{}`. The rules are {RULE_NAMES}; the composites are gradient, {composites}; \
         or choose by layer, as in conv=gamma,first=box",
        name.trim()
    ))
}

/// A rule such as `zplus` or `gamma:0.5`, a composite such as `epsilon-plus-flat`, or a list such
/// as `epsilon,conv=gamma,first=box`.
impl FromStr for Composite {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, Settings::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::model::resnet18;
    use crate::nn::Shape;

    fn rules(text: &str, model: &Model) -> Result<Vec<String>> {
        let assigned = text.parse::<Composite>()?.assign(model)?;
        Ok(assigned.iter().flatten().map(Rule::to_string).collect())
    }

    fn small() -> Model {
        Model::sequential(Shape::new(2, 6, 6), "conv:4:k3,relu,depthwise:k3,flatten,dense:3")
            .unwrap()
    }

    #[test]
    fn later_entries_win() {
        for (text, expected) in [
            ("EpsilonGammaBox", ["box", "gamma:0.25", "epsilon"]),
            ("epsilon-plus-flat, 4=LRP-0", ["flat", "zplus", "lrp0"]),
            ("zplus,depthwise=alpha-beta:3,first=w2", ["wsquare", "alpha-beta:3", "zplus"]),
            ("dense=epsilon:0.1", ["epsilon", "epsilon", "epsilon:0.1"]),
        ] {
            assert_eq!(rules(text, &small()).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_key_covers_the_layers_under_it() {
        let rules = rules("layer4=flat,conv1=flat", &resnet18().unwrap()).unwrap();
        assert_eq!(rules.iter().filter(|rule| *rule == "flat").count(), 5 + 1);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("deep-taylor", "unknown rule `deep-taylor`. The rules are lrp0, epsilon"),
            ("", "unknown rule"),
            ("conv=gradient", "unknown rule `gradient`"),
            ("1=flat", "`1` names no layer with weights"),
            ("box", "layer 2 cannot take the box rule"),
            ("gamma:-1", "gamma must be from 0"),
            ("alpha-beta:nan", "alpha must be from 1"),
            ("norms=zplus", "norms take epsilon or lrp0"),
            ("zplus,flat", "`flat` would replace all before it"),
        ] {
            let message = rules(text, &small()).unwrap_err().to_string();
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
