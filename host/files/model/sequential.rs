//! A model whose layers follow one another, as a list says.

use std::collections::HashMap;

use super::weights::{Weights, numbers_in};
use crate::files::{Parsed, refuse, some_of, words_of};
use crate::nn::{Model, Node, Shape};

pub fn read(weights: &mut Weights, input: Shape, layers: &str) -> Parsed<Model> {
    let mut model = Model::sequential(input, layers)?;
    model.is_f64 = weights.is_f64;
    let by_position = weights.modules_with("weight").iter().all(|key| key.parse::<u32>().is_ok());
    let mut named = NamedModules::of(weights);
    for (index, node) in
        model.nodes.iter_mut().enumerate().filter(|(_, node)| node.weight_shape.is_some())
    {
        let mut read = || -> Parsed<()> {
            let module = if by_position { node.key.clone() } else { named.take_for(node)? };
            weights.fill(node, &module)
        };
        read().map_err(|cause| format!("layer {index} (`{}`): {cause}", node.layer))?;
    }
    weights.check_all_taken(model.output_shape().elements())?;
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
            // A batch norm goes by its statistics.
            names.retain(|name| {
                tensor != "weight" || weights.shape(&format!("{name}.running_mean")).is_none()
            });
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
        let tensor = if node.running.is_some() { "running_mean" } else { "weight" };
        let shape = node.weight_shape.clone().unwrap_or_default();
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
