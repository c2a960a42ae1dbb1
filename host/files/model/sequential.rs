//! A model whose layers follow one another, as a list says.

use std::collections::HashMap;

use super::weights::{Norm, Weights, numbers_in};
use crate::files::{Parsed, refuse, some_of, words_of};
use crate::nn::{Layer, Model, Node, Shape, Window};

pub fn read(weights: &mut Weights, input: Shape, layers: &str) -> Parsed<Model> {
    let mut model = Model::sequential(input, layers)?;
    model.is_f64 = weights.is_f64;
    let by_position = weights.modules_with("weight").iter().all(|key| key.parse::<u32>().is_ok());
    let (mut named, mut norms) = (NamedModules::of(weights), vec![]);
    for (index, node) in model.nodes.iter_mut().enumerate() {
        let is_norm = node.layer == Layer::BatchNorm;
        if !is_norm && node.weight_shape.is_none() {
            continue;
        }
        let mut read = || -> Parsed<()> {
            let module = if by_position { node.key.clone() } else { named.take_for(node)? };
            if is_norm {
                norms.push((index, weights.norm(&module, node.output.channels)?));
                return Ok(());
            }
            weights.fill(node, &module)
        };
        read().map_err(|cause| format!("layer {index} (`{}`): {cause}", node.layer))?;
    }
    weights.check_all_taken(model.output_shape().elements())?;
    let count = model.nodes.len();
    for (index, norm) in norms {
        let removed = count - model.nodes.len();
        fold(&mut model, index - removed, &norm)?;
    }
    Ok(model)
}

/// The customary names of a network's parts, from the input to the output.
const PARTS: [&[&str]; 3] =
    [&["stem"], &["body", "backbone", "trunk", "features"], &["head", "classifier"]];

/// The modules of a file that names them `conv1`, `fc2` and so on. The file does not keep their
/// order, so shapes must tell them apart, or else their names.
struct NamedModules {
    /// By the shape of their `weight` or their `running_mean`, in the order of their numbers.
    alike: HashMap<(&'static str, Vec<usize>), Vec<Module>>,
    last_taken: String,
}

struct Module {
    name: String,
    /// Its place in `--modules`.
    chosen: Option<usize>,
}

impl Module {
    fn part(&self) -> Option<usize> {
        let first_word = words_of(&self.name).next()?;
        PARTS.iter().position(|names| names.contains(&first_word))
    }
}

impl NamedModules {
    fn of(weights: &Weights) -> Self {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for tensor in ["weight", "running_mean"] {
            let mut names = weights.modules_with(tensor);
            names.sort_by_cached_key(|name| numbers_in(name));
            for name in names {
                let key = format!("{name}.{tensor}");
                let shape = weights.shape(&key).unwrap_or_default().to_vec();
                let module = Module { name, chosen: weights.chosen_place(&key) };
                alike.entry((tensor, shape)).or_default().push(module);
            }
        }
        Self { alike, last_taken: String::new() }
    }

    fn take_for(&mut self, node: &Node) -> Parsed<String> {
        let (tensor, shape) = match &node.weight_shape {
            Some(shape) => ("weight", shape.clone()),
            None => ("running_mean", vec![node.output.channels]),
        };
        let missing = format!("a `{tensor}` of the shape {shape:?} is missing");
        let alike = self.alike.get_mut(&(tensor, shape)).filter(|alike| !alike.is_empty());
        let alike = alike.ok_or(missing)?;
        let mut next = Vec::from_iter(alike.iter());
        let parent = |name: &str| name.rsplit_once('.').map(|(parent, _)| parent.to_owned());
        let last_parent = parent(&self.last_taken);
        keep_first(&mut next, |module| module.chosen);
        if !differ_only_in_numbers(&next) {
            // A container's modules follow one another.
            keep_first(&mut next, |module| {
                Some(usize::from(parent(&module.name) != Some(last_parent.clone()?)))
            });
            keep_first(&mut next, Module::part);
        }
        if !differ_only_in_numbers(&next) {
            let mut names = Vec::from_iter(next.iter().map(|module| &module.name));
            names.sort_unstable();
            refuse!(
                "it may be any of {}; list the network's modules in order with --modules",
                some_of(&names)
            );
        }
        self.last_taken = next[0].name.clone();
        alike.retain(|module| module.name != self.last_taken);
        Ok(self.last_taken.clone())
    }
}

/// Keeps the modules with the lowest place, if they all have one.
fn keep_first(modules: &mut Vec<&Module>, place: impl Fn(&Module) -> Option<usize>) {
    if let Some(first @ Some(_)) = modules.iter().map(|module| place(module)).min() {
        modules.retain(|module| place(module) == first);
    }
}

fn differ_only_in_numbers(modules: &[&Module]) -> bool {
    let letters = |at: usize| modules[at].name.chars().filter(|c| !c.is_numeric());
    (1..modules.len()).all(|at| letters(at).eq(letters(0)))
}

/// What shows that no layer list fits these tensors, if anything does.
pub fn obstacle(weights: &Weights) -> Option<String> {
    const BRANCHES: [&str; 10] = [
        "squeeze",
        "downsample",
        "shortcut",
        "skip",
        "residual",
        "branch",
        "denselayer",
        "se",
        "attn",
        "attention",
    ];
    weights
        .keys()
        .find_map(|key| {
            let (module, tensor) = key.rsplit_once('.')?;
            let what = match (tensor, weights.shape(key)?.len()) {
                _ if words_of(module).any(|word| BRANCHES.contains(&word)) => "a branch",
                ("weight", 1) if weights.shape(&format!("{module}.running_mean")).is_some() => {
                    return None;
                }
                ("weight", 2 | 4) | ("bias" | "running_mean" | "running_var", _) => return None,
                _ => "a kind of layer that is not supported",
            };
            Some(format!("`{key:.80}` belongs to {what}"))
        })
        .or_else(|| bottleneck(weights))
}

/// A block that changes the width with a 1×1 filter and restores it with another has a shortcut,
/// as in MobileNetV2, which leaves no tensor of its own.
fn bottleneck(weights: &Weights) -> Option<String> {
    let mut widths = HashMap::new();
    weights.keys().find_map(|key| {
        let &[outputs, inputs, 1, 1] = weights.shape(key)? else { return None };
        let block = &key[..key.match_indices('.').nth(1)?.0];
        widths.insert((block, outputs, inputs), key);
        let other = widths.get(&(block, inputs, outputs)).filter(|_| inputs != outputs)?;
        Some(format!("`{other:.80}` and `{key:.80}` belong to a residual block"))
    })
}

/// Takes out the batch norm at `index`, keeping the function that the model computes.
fn fold(model: &mut Model, index: usize, norm: &Norm) -> Parsed<()> {
    let (before, after) = model.nodes.split_at_mut(index);
    let (node, after) = after.split_first_mut().expect("the norm is at this index");
    let passes_on = |node: &&mut Node| matches!(node.layer, Layer::Dropout(_) | Layer::Flatten);
    if let Some(previous) = before.last_mut().filter(|node| node.weight_shape.is_some()) {
        norm.fold_after(previous);
    } else if let Some(next) = after.iter_mut().find(|node| !passes_on(node))
        && matches!(next.layer, Layer::Dense { .. })
    {
        norm.fold_before(next);
    } else if before.iter().any(|node| matches!(node.layer, Layer::Flatten | Layer::Dense { .. })) {
        refuse!("layer {}: a batchnorm of a vector must stand next to a dense layer", node.key);
    } else {
        // Padding would spoil a fold into the next convolution; a 1×1 filter per channel is exact.
        node.layer = Layer::Depthwise(Window::square(1, 1, 0));
        node.weight_shape = node.layer.weight_shape(node.output)?;
        (node.weight, node.bias) = (norm.scale.clone(), Some(norm.shift.clone()));
        return Ok(());
    }
    model.remove(index);
    Ok(())
}
