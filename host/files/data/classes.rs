//! From the labels that a file has, numbers or names, to a model's classes.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use crate::files::{Parsed, excerpt, some_of};
use crate::nn::MAX_CLASSES;

/// The WordNet ids of the ImageNet challenge's classes, in order. They name its folders.
const IMAGENET_SYNSETS: &str = include_str!("imagenet-synsets.txt");

/// The classes that labels may name.
#[derive(Clone, Copy)]
pub enum Classes<'a> {
    /// Whichever the data has.
    Any,
    /// A model's, which may have no names.
    Known { count: usize, names: &'a [String] },
}

/// The classes for the distinct names in a data set.
pub struct Naming {
    /// The class of each name, in the order in which they were given.
    pub classes: Vec<u32>,
    /// The name of every class; empty if the model has none.
    pub names: Vec<String>,
}

impl Classes<'_> {
    /// What gives the class of a label that is a number. That is the number itself, unless all
    /// the classes have numbers for names.
    pub(super) fn numbering(self) -> impl Fn(f64) -> Result<u32, String> {
        let (count, names) = match self {
            Self::Known { count, names } => (count, names),
            Self::Any => (MAX_CLASSES, &[][..]),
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

    /// What finds the class that a model has under a name, however that is spelled.
    pub fn finder(self) -> impl Fn(&str) -> Option<u32> {
        let (count, names) = match self {
            Self::Known { count, names } => (count, names),
            Self::Any => (0, &[][..]),
        };
        let is_imagenet = count == IMAGENET_SYNSETS.lines().count()
            && names.first().is_none_or(|first| first.starts_with("tench"));
        // ImageNet's names come with and without synonyms: `great_white_shark, man-eater`.
        let first_synonym = |name: &str| {
            name.split(',').take(1).collect::<String>().replace('_', " ").to_lowercase()
        };
        let spellings: [fn(&str) -> String; 4] =
            [str::to_owned, composed, |name| composed(name).to_lowercase(), first_synonym];
        let index = |spell: &fn(&str) -> String| -> HashMap<String, u32> {
            names.iter().zip(0..).map(|(name, class)| (spell(name), class)).collect()
        };
        let indices =
            Vec::from_iter(spellings[..if is_imagenet { 4 } else { 3 }].iter().map(index));
        let synsets = IMAGENET_SYNSETS.lines().zip(0..).filter(|_| is_imagenet);
        let synsets: HashMap<&str, u32> = synsets.collect();
        move |name| {
            let named =
                indices.iter().zip(spellings).find_map(|(all, spell)| all.get(&spell(name)));
            let first_word = name.split(|c: char| !c.is_alphanumeric()).next()?;
            named.or(synsets.get(first_word)).copied()
        }
    }

    /// Matches distinct names to classes. An error has the index of the name at fault.
    pub fn of_names(self, found: &[String]) -> Result<Naming, (usize, String)> {
        let numbers: Option<Vec<i64>> = found.iter().map(|name| name.parse().ok()).collect();
        let Self::Known { count, names } = self else {
            return Ok(sorted(found, numbers.as_deref(), composed));
        };
        let (class_of_name, class_of_number) = (self.finder(), self.numbering());
        let class = |(at, name): (usize, &String)| {
            let class = match (class_of_name(name), name.parse::<i64>().ok()) {
                (Some(class), _) => Ok(class),
                (None, Some(number)) if numbers.is_some() || !names.is_empty() => {
                    class_of_number(number as f64)
                }
                (None, _) if names.is_empty() => Err(format!(
                    "the class `{}` cannot be matched, since the model's {count} classes have no \
                     names; give them in order with --classes",
                    excerpt(name.as_bytes())
                )),
                (None, _) => Err(format!(
                    "the class `{}` is none of the model's: {}. --classes renames them, in order",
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
                Ok(sorted(found, numbers.as_deref(), str::to_owned))
            }
            Err(fault) => Err(fault),
        }
    }
}

/// macOS stores an accent apart from its letter, and other systems store the two as one.
pub fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// Classes in alphabetical order, or in numerical order if every name is a number.
fn sorted(found: &[String], numbers: Option<&[i64]>, spell: fn(&str) -> String) -> Naming {
    let mut order: Vec<usize> = (0..found.len()).collect();
    order.sort_by_cached_key(|&at| (numbers.map(|numbers| numbers[at]), spell(&found[at])));
    let (mut classes, mut names) = (vec![0; found.len()], vec![]);
    for at in order {
        names.extend(Some(spell(&found[at])).filter(|name| names.last() != Some(name)));
        classes[at] = names.len() as u32 - 1;
    }
    Naming { classes, names }
}
