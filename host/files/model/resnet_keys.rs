//! Finds a ResNet's parts by their structure, and gives them torchvision's keys.

use super::weights::{LEAVING_OUT, Weights, numbers_in};
use crate::files::{Parsed, refuse, some_of};

const STAGES: usize = 4;

/// Returns the key of the head, or `None` if the tensors are not those of a ResNet.
pub fn standardize(weights: &mut Weights) -> Parsed<Option<String>> {
    weights.rename(from_transformers);
    let mut stages = weights.modules_with("0.conv1.weight");
    stages.sort_by_cached_key(|stage| numbers_in(stage));
    if stages.len() > STAGES && stages.len().is_multiple_of(STAGES) {
        let mut roots = Vec::from_iter(stages.iter().filter_map(|stage| stage.split('.').next()));
        roots.sort_unstable();
        roots.dedup();
        refuse!("holds several networks; choose one with --modules: {}", some_of(&roots));
    }
    if stages.len() == STAGES {
        let moves = stages.into_iter().zip(1..).map(|(stage, n)| (stage, format!("layer{n}")));
        weights.move_modules(&Vec::from_iter(moves));
    } else if !stages.iter().any(|stage| stage == "layer1") {
        return Ok(None);
    }
    let is_outer =
        |module: &String| !(1..=STAGES).any(|n| module.starts_with(&format!("layer{n}.")));
    let outer = |tensor: &str, dimensions: usize| {
        let fits = |module: &String| {
            weights.shape(&format!("{module}.{tensor}")).is_some_and(|all| all.len() == dimensions)
        };
        Vec::from_iter(weights.modules_with(tensor).into_iter().filter(is_outer).filter(fits))
    };
    let (convs, norms, heads) = (outer("weight", 4), outer("running_mean", 1), outer("weight", 2));
    const CAUSE: &str = "is not a whole, plain ResNet";
    if convs.len() > 1 {
        refuse!("{CAUSE}: it has several convolutions outside its stages: {}", some_of(&convs));
    }
    let head = match &heads[..] {
        // A head such as `Sequential(Dropout, Linear)` keeps its key.
        [only] if only.starts_with("fc.") => only.clone(),
        [] | [_] => "fc".into(),
        _ => refuse!(
            "{CAUSE}: its head has several layers ({}), and keys do not tell what is between \
             them{LEAVING_OUT}",
            some_of(&heads)
        ),
    };
    let sole = |(found, key): (Vec<String>, &str)| {
        <[String; 1]>::try_from(found).ok().map(|[only]| (only, key.to_owned()))
    };
    let parts = [(convs, "conv1"), (norms, "bn1"), (heads, &head[..])];
    weights.move_modules(&Vec::from_iter(parts.into_iter().filter_map(sole)));
    Ok(Some(head))
}

/// `stages.0.layers.1.layer.2.convolution.weight` becomes `stages.0.1.conv3.weight`.
fn from_transformers(key: &str) -> Option<String> {
    let (stage, rest) =
        key.split_once(".layers.").filter(|(stage, _)| stage.contains("stages."))?;
    let (block, module, tensor) = match Vec::from_iter(rest.split('.'))[..] {
        [block, "shortcut", "convolution", tensor] => (block, "downsample.0".into(), tensor),
        [block, "shortcut", "normalization", tensor] => (block, "downsample.1".into(), tensor),
        [block, "layer", index, kind @ ("convolution" | "normalization"), tensor] => {
            let kind = if kind == "convolution" { "conv" } else { "bn" };
            (block, format!("{kind}{}", u16::from(index.parse::<u8>().ok()?) + 1), tensor)
        }
        _ => return None,
    };
    Some(format!("{stage}.{block}.{module}.{tensor}"))
}
