//! A file's tensors, handed out by module so that none is missed or left over.

use std::collections::BTreeMap;

use crate::files::tensors::TensorFile;
use crate::files::{Parsed, refuse, some_of, words_of};
use crate::nn::{Model, Node, Role};

/// What `DataParallel`, `torch.compile`, FSDP and activation checkpointing put into keys.
const WRAPPERS: [&str; 4] =
    ["module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"];

/// Words in the names of modules that are saved with a network, but are seldom part of it.
const BYSTANDERS: [&str; 5] = ["loss", "losses", "criterion", "metric", "metrics"];

pub struct Weights<'a> {
    file: &'a TensorFile,
    /// The names in the file that no layer has taken yet, by key: without wrappers and prefix.
    unused: BTreeMap<String, String>,
    /// The modules that make up the network, in order, if the user named them.
    chosen: Vec<Chosen>,
    /// The tensors beside the network.
    pub left_over: Vec<String>,
    pub is_f64: bool,
}

impl<'a> Weights<'a> {
    /// A model's tensors under the very names that the file has.
    pub fn as_named(file: &'a TensorFile) -> Self {
        let mut names = file.names();
        names.retain(|name| !name.ends_with("num_batches_tracked"));
        names.retain(|name| !name.starts_with(super::TRAINING_PREFIX));
        let is_f64 = names.iter().any(|name| file.is_f64(name));
        let unused = names.into_iter().map(|name| (name.clone(), name)).collect();
        Self { file, unused, chosen: vec![], left_over: vec![], is_f64 }
    }

    /// Those of the `chosen` modules, or of all, without what tools put into their names.
    pub fn of(file: &'a TensorFile, chosen: &[String], with_bystanders: bool) -> Parsed<Self> {
        let mut weights = Self::as_named(file);
        let names = Vec::from_iter(weights.unused.keys().cloned());
        let chosen: Vec<_> =
            chosen.iter().map(|module| Chosen::find(module, &names)).collect::<Parsed<_>>()?;
        weights.chosen = chosen.clone();
        if !chosen.is_empty() {
            weights.keep(|key| place_among(&chosen, key).is_some());
        } else if !with_bystanders {
            weights.keep(|key| !is_bystander(key));
        }
        weights.rename(|key| {
            let plain = Vec::from_iter(key.split('.').filter(|part| !WRAPPERS.contains(part)));
            (plain.len() > 1).then(|| plain.join("."))
        });
        let prefix = weights.shared_prefix();
        weights.keep(|key| key.strip_prefix(&prefix).is_some_and(|rest| rest.contains('.')));
        weights.rename(|key| Some(key[prefix.len()..].into()));
        weights.is_f64 = weights.unused.values().any(|name| file.is_f64(name));
        Ok(weights)
    }

    /// What stands before the key of every tensor that is surely a layer's.
    fn shared_prefix(&self) -> String {
        let is_of_layer = |key: &&String| {
            key.ends_with(".weight") && self.shape(key).is_some_and(|shape| shape.len() > 1)
                || key.ends_with(".bias")
                || key.ends_with(".running_mean")
        };
        let keys = Vec::from_iter(self.unused.keys().filter(is_of_layer));
        let (Some(first), Some(last)) = (keys.first(), keys.last()) else { return String::new() };
        // The keys are sorted, and the last two parts of each are the module and the tensor.
        let room = keys.iter().map(|key| key.matches('.').count() - 1).min().unwrap_or(0);
        let parts = first.split_inclusive('.').zip(last.split_inclusive('.')).take(room);
        parts.take_while(|(one, other)| one == other).map(|(part, _)| part).collect()
    }

    fn keep(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.left_over
            .extend(self.unused.extract_if(.., |key, _| !is_kept(key)).map(|(_, name)| name));
    }

    /// Gives tensors other keys, unless two would then have the same.
    pub fn rename(&mut self, new_key: impl Fn(&str) -> Option<String>) {
        let entry =
            |(key, name): (&String, &String)| (new_key(key).unwrap_or(key.clone()), name.clone());
        let renamed = BTreeMap::from_iter(self.unused.iter().map(entry));
        if renamed.len() == self.unused.len() {
            self.unused = renamed;
        }
    }

    /// Renames each `(from, to)` module, with all under it.
    pub fn move_modules(&mut self, moves: &[(String, String)]) {
        self.rename(|key| {
            moves.iter().find_map(|(from, to)| {
                Some(format!("{to}.{}", key.strip_prefix(from)?.strip_prefix('.')?))
            })
        });
    }

    /// The keys of the tensors that have not been taken.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.unused.keys().map(String::as_str)
    }

    /// The shape of a tensor that has not been taken.
    pub fn shape(&self, key: &str) -> Option<&'a [usize]> {
        self.file.shape(self.unused.get(key)?).ok()
    }

    /// Where a tensor's module stands among those that the user named.
    pub fn chosen_place(&self, key: &str) -> Option<usize> {
        place_among(&self.chosen, self.unused.get(key)?)
    }

    /// The modules with an untaken tensor of this name.
    pub fn modules_with(&self, tensor: &str) -> Vec<String> {
        let module = |key: &String| Some(key.strip_suffix(tensor)?.strip_suffix('.')?.to_owned());
        self.unused.keys().filter_map(module).collect()
    }

    fn take(&mut self, key: &str, shape: &[usize]) -> Parsed<Vec<f64>> {
        let name =
            self.unused.remove(key).ok_or_else(|| format!("the tensor `{key}` is missing"))?;
        let found = self.file.shape(&name)?;
        if found != shape {
            refuse!("`{name}` has the shape {found:?}, but its layer needs {shape:?}");
        }
        Ok(self.file.reals(&name)?.values)
    }

    /// Gives a node its tensors. A bias may be absent, and so may a batch norm's weight with it.
    pub fn fill(&mut self, node: &mut Node, module: &str) -> Parsed<()> {
        let key = |role: Role| format!("{module}.{}", role.name());
        let is_absent = |role| self.shape(&key(role)).is_none();
        let (is_norm, has_bias) = (node.running.is_some(), !is_absent(Role::Bias));
        let is_plain_norm = is_norm && !has_bias && is_absent(Role::Weight);
        for role in Role::ALL {
            let Some(shape) = node.tensor_shape(role) else { continue };
            let values = match role {
                Role::Weight if is_plain_norm => vec![1.0; shape[0]],
                Role::Bias if is_plain_norm => vec![0.0; shape[0]],
                Role::Bias if !is_norm && !has_bias => continue,
                _ => self.take(&key(role), shape)?,
            };
            node.set(role, values);
        }
        Ok(())
    }

    /// Gives each of a model's nodes the tensors under its own key, which must be all that there are.
    pub fn fill_all(&mut self, model: &mut Model) -> Parsed<()> {
        for node in &mut model.nodes {
            let key = node.key.clone();
            self.fill(node, &key)?;
        }
        model.is_f64 = self.is_f64;
        self.check_all_taken(model.output_shape().elements())
    }

    /// Leaves out a loss's weights for the `classes` and a stored normalisation, and refuses other
    /// tensors that no layer took: the file is of another network than the one built.
    pub fn check_all_taken(&mut self, classes: usize) -> Parsed<()> {
        let is_outer = |key: &str| !key.contains(char::is_numeric);
        // A PReLU or an RMS norm, too, has nothing but a vector of weights.
        let may_be_layer =
            |key: &str| ["relu", "act", "norm"].iter().any(|word| key.contains(word));
        let is_stray = |key: &&str| match key.rsplit('.').next() {
            Some("mean" | "std" | "pos_weight") => true,
            Some("weight") => {
                classes > 1 && self.shape(key) == Some(&[classes]) && !may_be_layer(key)
            }
            _ => false,
        };
        let strays = self.keys().filter(|key| is_outer(key)).filter(is_stray);
        let strays = Vec::from_iter(strays.map(String::from));
        self.keep(|key| !strays.iter().any(|stray| stray == key));
        if !self.unused.is_empty() {
            let advice = if self.keys().all(is_outer) { LEAVING_OUT } else { "" };
            refuse!("no layer takes the tensors {}{advice}", some_of(&Vec::from_iter(self.keys())));
        }
        Ok(())
    }
}

/// Ends a message about modules that may be no part of the network.
pub const LEAVING_OUT: &str = "; to leave a module out, list the others with --modules";

pub fn is_bystander(name: &str) -> bool {
    words_of(name).any(|word| BYSTANDERS.contains(&word.to_lowercase().as_str()))
}

/// A module that the user named.
#[derive(Clone)]
struct Chosen {
    /// With a dot on either side.
    name: String,
    /// Whether names start with it. Then `model` does not also mean `ema.model`.
    is_root: bool,
}

impl Chosen {
    fn find(module: &str, names: &[String]) -> Parsed<Self> {
        let name = format!(".{}.", module.trim_matches('.'));
        let meanings = [true, false].map(|is_root| Self { name: name.clone(), is_root });
        let found = meanings.into_iter().find(|one| names.iter().any(|name| one.holds(name)));
        let absent = || format!("has no module `{module:.40}`; its tensors are {}", some_of(names));
        Ok(found.ok_or_else(absent)?)
    }

    fn holds(&self, tensor: &str) -> bool {
        format!(".{tensor}").find(&self.name).is_some_and(|at| at == 0 || !self.is_root)
    }
}

fn place_among(chosen: &[Chosen], tensor: &str) -> Option<usize> {
    chosen.iter().position(|module| module.holds(tensor))
}

/// The numbers in a module's name, which sort `fc2` before `fc10`.
pub fn numbers_in(module: &str) -> Vec<u64> {
    module.split(|c: char| !c.is_numeric()).filter_map(|part| part.parse().ok()).collect()
}
