//! A model whose layers follow one another, as a list says.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::weights::{Norm, Weights};
use crate::files::{Parsed, refuse, some_of};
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
    weights.check_all_taken()?;
    let count = model.nodes.len();
    for (index, norm) in norms {
        let removed = count - model.nodes.len();
        fold(&mut model, index - removed, &norm)?;
    }
    Ok(model)
}

/// The modules of a file that names them `conv1`, `fc2` and so on. The file does not keep their
/// order, so shapes must tell them apart, or else the numbers in their names.
struct NamedModules(HashMap<(&'static str, Vec<usize>), Alike>);

/// Modules whose `weight`, or whose `running_mean`, has one shape.
#[derive(Default)]
struct Alike {
    /// The next to be taken is the last.
    names: Vec<String>,
    /// Whether the names differ in more than their numbers.
    is_ambiguous: bool,
}

impl NamedModules {
    fn of(weights: &Weights) -> Self {
        let mut groups = HashMap::<_, Alike>::new();
        for tensor in ["weight", "running_mean"] {
            for module in weights.modules_with(tensor).into_iter().rev() {
                let shape = weights.shape(&format!("{module}.{tensor}")).unwrap_or_default();
                groups.entry((tensor, shape.to_vec())).or_default().names.push(module);
            }
        }
        let stem = |module: &String| module.replace(char::is_numeric, "");
        let numbers = |module: &String| -> Vec<u64> {
            module.split(|c: char| !c.is_numeric()).filter_map(|part| part.parse().ok()).collect()
        };
        for Alike { names, is_ambiguous } in groups.values_mut() {
            names.sort_by_cached_key(|module| Reverse(numbers(module)));
            *is_ambiguous = names.iter().any(|module| stem(module) != stem(&names[0]));
        }
        Self(groups)
    }

    fn take_for(&mut self, node: &Node) -> Parsed<String> {
        let (tensor, shape) = match &node.weight_shape {
            Some(shape) => ("weight", shape.clone()),
            None => ("running_mean", vec![node.output.channels]),
        };
        let missing = format!("a `{tensor}` of the shape {shape:?} is missing");
        let Some(alike) = self.0.get_mut(&(tensor, shape)) else { refuse!("{missing}") };
        if alike.is_ambiguous {
            alike.names.sort_unstable();
            let names = some_of(&alike.names);
            refuse!("it may be any of {names}; export the network as an nn.Sequential");
        }
        Ok(alike.names.pop().ok_or(missing)?)
    }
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
