//! Goes through a graph's nodes, and builds a model from those that depend on the samples.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::constant::{self, Constant};
use super::proto::{Node, Tensor};
use super::view::{Axis, View};
use super::{operators, tensor};
use crate::files::{Parsed, excerpt, refuse};
use crate::nn::{Layer, MAX_PARAMETERS, Model};

/// The most values by which all computed constants together may pass those that they are made from.
const MAX_GROWTH: usize = 1 << 24;

pub struct Importer<'a> {
    pub model: Model,
    /// What stands for the batch's size in arithmetic on shapes.
    pub batch: usize,
    pub views: HashMap<&'a str, View>,
    pub constants: Constants<'a>,
    /// How often each tensor is used.
    pub uses: HashMap<&'a str, usize>,
}

pub struct Constants<'a> {
    path: &'a Path,
    stored: HashMap<&'a str, &'a Tensor>,
    computed: HashMap<String, Constant>,
    /// Those that only rename a stored one, as an exporter does with equal parameters.
    renamed: HashSet<String>,
    /// The values that may yet be read. Many nodes could otherwise each copy one large tensor.
    allowance: Cell<usize>,
    grown: usize,
}

impl<'a> Constants<'a> {
    pub fn new(path: &'a Path, initializers: &'a [Tensor]) -> Self {
        let stored = initializers.iter().map(|tensor| (&tensor.name[..], tensor)).collect();
        Self {
            path,
            stored,
            computed: HashMap::new(),
            renamed: HashSet::new(),
            allowance: Cell::new(3 * MAX_PARAMETERS),
            grown: 0,
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.stored.contains_key(name) || self.computed.contains_key(name)
    }

    /// Whether the file stores it, and does not work it out.
    pub fn is_named(&self, name: &str) -> bool {
        self.stored.contains_key(name) || self.renamed.contains(name)
    }

    /// The elements of a constant, without reading it.
    pub fn len_of(&self, name: &str) -> Option<usize> {
        let stored = self.stored.get(name).map(|tensor| tensor.len());
        self.computed.get(name).map(|one| one.values.len()).or(stored)
    }

    /// `None` for an input that is left out.
    pub fn optional(&self, name: &str) -> Parsed<Option<Constant>> {
        let left = self.allowance.get().checked_sub(self.len_of(name).unwrap_or(0));
        self.allowance.set(left.ok_or_else(|| {
            format!("its constants are past the limit of {MAX_PARAMETERS} weights")
        })?);
        match (self.computed.get(name), self.stored.get(name)) {
            _ if name.is_empty() => Ok(None),
            (Some(computed), _) => Ok(Some(computed.clone())),
            (None, Some(stored)) => tensor::read(stored, self.path).map(Some),
            (None, None) => refuse!("its input `{}` must be a constant", excerpt(name.as_bytes())),
        }
    }

    pub fn get(&self, name: &str) -> Parsed<Constant> {
        Ok(self.optional(name)?.ok_or("it lacks an input")?)
    }

    /// The inputs of a node from number `first` on.
    pub fn inputs(&self, node: &Node, first: usize) -> Parsed<Vec<Option<Constant>>> {
        node.inputs.iter().skip(first).map(|name| self.optional(name)).collect()
    }

    /// Whether a `Cast` or a `CastLike` makes whole numbers. What comes from the samples has none.
    pub fn casts_to_integer(&self, node: &Node) -> Parsed<bool> {
        Ok(match node.operator() {
            "CastLike" => self.contains(node.input(1)) && self.get(node.input(1))?.is_integer,
            _ => !tensor::FLOATS.contains(&node.int("to", 0)),
        })
    }

    /// Works out a node's output, if its inputs are all constants, and says whether they are.
    pub fn fold(&mut self, node: &Node) -> Parsed<bool> {
        if self.computed.contains_key(node.output()) {
            return Ok(true);
        }
        if !constant::is_known(node.operator())
            || !node.inputs.iter().all(|name| name.is_empty() || self.contains(name))
        {
            return Ok(false);
        }
        let value = node.attribute("value").and_then(|attribute| attribute.tensor.as_ref());
        let value = value.map(|value| tensor::read(value, self.path)).transpose()?;
        let scalar = |value, is_integer| Constant { dims: vec![], values: vec![value], is_integer };
        let result = match (node.operator(), node.attributes.first()) {
            ("Constant", Some(only)) => match &only.name[..] {
                "value_int" => scalar(only.int as f64, true),
                "value_float" => scalar(only.float.into(), false),
                "value_ints" => Constant::list(only.ints.iter().map(|&n| n as f64).collect(), true),
                "value_floats" => {
                    Constant::list(only.floats.iter().map(|&x| x.into()).collect(), false)
                }
                _ => value.ok_or("its value is not a tensor of numbers")?,
            },
            ("Cast" | "CastLike", _) => self.get(node.input(0))?.cast(self.casts_to_integer(node)?),
            _ => constant::evaluate(node, self.inputs(node, 0)?, value)?,
        };
        if node.operator() == "Identity" && self.is_named(node.input(0)) {
            self.renamed.insert(node.output().into());
        }
        self.insert(node, result)?;
        Ok(true)
    }

    fn insert(&mut self, node: &Node, constant: Constant) -> Parsed<()> {
        let largest = node.inputs.iter().filter_map(|name| self.len_of(name)).max();
        self.grown += constant.values.len().saturating_sub(largest.unwrap_or(usize::MAX));
        if self.grown > MAX_GROWTH {
            refuse!("the arithmetic on shapes is past the limit of {MAX_GROWTH} values");
        }
        self.computed.insert(node.output().into(), constant);
        Ok(())
    }
}

impl<'a> Importer<'a> {
    pub fn import(&mut self, node: &'a Node) -> Parsed<()> {
        if self.constants.fold(node)? {
            return Ok(());
        }
        if node.operator() == "Shape" {
            let dims = match self.views.get(node.input(0)) {
                Some(_) => self.view(node.input(0))?.dims(self.batch),
                None => self.constants.get(node.input(0))?.dims,
            };
            let rank = dims.len() as i64;
            let [start, end] = [node.int("start", 0), node.int("end", rank)]
                .map(|at| if at < 0 { at + rank } else { at }.clamp(0, rank) as usize);
            let sizes = dims[start..end.max(start)].iter().map(|&size| size as f64).collect();
            return self.constants.insert(node, Constant::list(sizes, true));
        }
        if node.operator() == "CastLike" && self.constants.contains(node.input(0)) {
            self.padded_view(node.input(1))?;
            return self.constants.insert(node, self.constants.get(node.input(0))?.cast(false));
        }
        let operator = operators::named(node.operator()).ok_or("its inputs must be constants")?;
        let mut view = operator(self, node)?;
        view.is_private &= self.uses.get(node.output()) == Some(&1);
        self.views.insert(node.output(), view);
        Ok(())
    }

    /// A tensor that depends on the samples, with any zeros that a `Pad` has asked for.
    pub fn padded_view(&self, name: &str) -> Parsed<View> {
        let unknown =
            || format!("its input `{}` must come from the samples", excerpt(name.as_bytes()));
        Ok(self.views.get(name).cloned().ok_or_else(unknown)?)
    }

    pub fn view(&self, name: &str) -> Parsed<View> {
        let view = self.padded_view(name)?;
        if view.zeros != [[0; 2]; 2] {
            refuse!("only a Conv or an AveragePool can follow a Pad");
        }
        Ok(view)
    }

    /// Adds a layer for a node, and shows its result along `axes`.
    pub fn push(
        &mut self,
        node: &Node,
        layer: Layer,
        inputs: &[&View],
        axes: &[Option<Axis>],
    ) -> Parsed<View> {
        let key = self.model.unused_key(&key_for(node, layer));
        let value =
            self.model.push(key, layer, &Vec::from_iter(inputs.iter().map(|view| view.value)))?;
        Ok(View {
            is_private: true,
            ..View::new(value, self.model.shape(value), axes.iter().copied())
        })
    }

    /// The node of the model that gives a view's value.
    pub fn maker(&mut self, view: &View) -> &mut crate::nn::Node {
        &mut self.model.nodes[view.value - 1]
    }
}

/// PyTorch's name for a node's module, as far as the export tells it: by the weight's name, or by
/// one such as `/layer1/layer1.0/conv1/Conv`.
fn key_for(node: &Node, layer: Layer) -> String {
    let has_weight = matches!(
        layer,
        Layer::Conv(_) | Layer::Dense(_) | Layer::BatchNorm(_) | Layer::LayerNorm(_)
    );
    let path = Vec::from_iter(node.name.split('/').filter(|part| !part.is_empty()));
    let repeats =
        |pair: &&[&str]| pair[1].strip_prefix(pair[0]).is_some_and(|rest| rest.starts_with('.'));
    let mut parts =
        Vec::from_iter(path.windows(2).filter(|pair| !repeats(pair)).map(|pair| pair[0]));
    if !has_weight || parts.is_empty() {
        parts.push(layer.op().name());
    }
    let key = node
        .input(1)
        .strip_suffix(".weight")
        .filter(|_| has_weight)
        .map_or(parts.join("."), String::from);
    key.chars().filter(|c| !c.is_control()).take(200).collect()
}
