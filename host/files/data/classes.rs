//! From the labels that a file has, numbers or names, to a model's classes.

use std::collections::HashMap;

use crate::files::{Parsed, excerpt, some_of};
use crate::nn::MAX_CLASSES;

/// The classes that labels may name.
#[derive(Clone, Copy, Default)]
pub enum Classes<'a> {
    /// Whichever the data has.
    #[default]
    Any,
    /// A model's, which may have no names.
    Known { count: usize, names: &'a [String] },
    /// Labels may be absent, and are not read.
    Ignored,
}

/// The classes for the distinct names in a data set.
pub struct Naming {
    /// The class of each name, in the order in which they were given.
    pub classes: Vec<u32>,
    /// The name of every class; empty if the model has none.
    pub names: Vec<String>,
}

impl Classes<'_> {
    pub fn are_ignored(self) -> bool {
        matches!(self, Self::Ignored)
    }

    /// What gives the class of a label that is a number. That is the number itself, unless all
    /// the classes have numbers for names.
    pub(super) fn numbering(self) -> impl Fn(f64) -> Result<u32, String> {
        let (count, names) = match self {
            Self::Known { count, names } => (count, names),
            Self::Any | Self::Ignored => (MAX_CLASSES, &[][..]),
        };
        let numbered = names.iter().zip(0..).map(|(name, class)| Some((name.parse().ok()?, class)));
        let by_name: HashMap<i64, u32> = numbered.collect::<Option<_>>().unwrap_or_default();
        move |label| {
            if label.fract() != 0.0 {
                Err(format!("the label {label} is not a whole number"))
            } else if !by_name.is_empty() {
                let unknown = || format!("the label {label} is none of {}", some_of(names));
                by_name.get(&(label as i64)).copied().ok_or_else(unknown)
            } else if (0.0..count as f64).contains(&label) {
                Ok(label as u32)
            } else {
                Err(format!("the label {label} is out of range: classes are 0 to {}", count - 1))
            }
        }
    }

    /// A note, if the numbers that gave these classes by name would give others as indices.
    pub(super) fn numbering_doubt(self, classes: &[u32]) -> Option<String> {
        let Self::Known { count, names } = self else { return None };
        let numbers: Vec<i64> =
            names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
        let mut doubt = None;
        for &class in classes {
            let label = *numbers.get(class as usize).filter(|n| (0..count as i64).contains(n))?;
            doubt = doubt.or((label != i64::from(class)).then_some((label, class)));
        }
        doubt.map(|(label, class)| {
            format!(
                "The classes have numbers for names, so the label {label} is taken as the name of \
                 class {class}. If the labels are indices, give --classes names that are not numbers"
            )
        })
    }

    pub(super) fn of_numbers(self, labels: impl Iterator<Item = f64>) -> Parsed<Vec<u32>> {
        let class_of = self.numbering();
        let class =
            |(index, label)| class_of(label).map_err(|why| format!("sample {index}: {why}"));
        Ok((1..).zip(labels).map(class).collect::<Result<_, _>>()?)
    }

    /// Matches distinct names to classes. An error has the index of the name at fault.
    pub(super) fn of_names(self, found: &[String]) -> Result<Naming, (usize, String)> {
        let numbers: Option<Vec<i64>> = found.iter().map(|name| name.parse().ok()).collect();
        let Self::Known { count, names } = self else {
            return Ok(sorted(found, numbers.as_deref()));
        };
        let index = |key: fn(&str) -> String| -> HashMap<String, u32> {
            names.iter().zip(0..).map(|(name, class)| (key(name), class)).collect()
        };
        let (exact, loose) = (index(str::to_owned), index(str::to_lowercase));
        let class_of_number = self.numbering();
        let class = |(at, name): (usize, &String)| {
            let named = exact.get(name).or_else(|| loose.get(&name.to_lowercase()));
            let class = match (named, name.parse::<i64>().ok()) {
                (Some(&class), _) => Ok(class),
                (None, Some(number)) if numbers.is_some() || !names.is_empty() => {
                    class_of_number(number as f64)
                }
                (None, _) if names.is_empty() => Err(format!(
                    "the class `{}` cannot be matched, since the model's {count} classes have no \
                     names; give them in order with --classes",
                    excerpt(name.as_bytes())
                )),
                (None, _) => Err(format!(
                    "the class `{}` is none of the model's: {}",
                    excerpt(name.as_bytes()),
                    some_of(names)
                )),
            };
            class.map_err(|why| (at, why))
        };
        match found.iter().enumerate().map(class).collect() {
            Ok(classes) => Ok(Naming { classes, names: names.to_vec() }),
            // PyTorch numbers a full set of class folders in alphabetical order, too.
            Err(_) if names.is_empty() && found.len() == count => {
                Ok(sorted(found, numbers.as_deref()))
            }
            Err(fault) => Err(fault),
        }
    }
}

/// Classes in alphabetical order, or in numerical order if every name is a number.
fn sorted(found: &[String], numbers: Option<&[i64]>) -> Naming {
    let mut order: Vec<usize> = (0..found.len()).collect();
    order.sort_by_key(|&at| (numbers.map(|numbers| numbers[at]), &found[at]));
    let mut classes = vec![0; found.len()];
    for (&at, class) in order.iter().zip(0..) {
        classes[at] = class;
    }
    Naming { classes, names: order.iter().map(|&at| found[at].clone()).collect() }
}
