//! Layers as text: `conv:32:k5:p2,relu,maxpool:2,flatten,dense:10`.

use std::fmt;

use super::model::MAX_LAYERS;
use super::{Layer, Padding, Window};
use crate::error::require;
use crate::{Error, Result};

const KNOWN: &str = "conv:OUT:kK, depthwise:kK, dense:OUT, relu, sigmoid, dropout:P, maxpool:K, \
                     avgpool:K, globalavgpool, flatten, batchnorm";

/// Reads a list of layers separated by commas. Letter case and spaces do not matter.
pub fn parse_layers(list: &str) -> Result<Vec<Layer>> {
    let entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    require!(
        entries.clone().nth(MAX_LAYERS).is_none(),
        "the layer list is past the limit of {MAX_LAYERS} layers"
    );
    let layers: Vec<Layer> = entries
        .enumerate()
        .map(|(index, entry)| {
            parse_layer(&entry.to_lowercase())
                .map_err(|cause| Error::Invalid(format!("layer {index} (`{entry:.60}`): {cause}")))
        })
        .collect::<Result<_>>()?;
    require!(!layers.is_empty(), "the layer list is empty; the layers are {KNOWN}");
    Ok(layers)
}

fn parse_layer(entry: &str) -> Result<Layer> {
    let fields: Vec<&str> = entry.split(':').map(str::trim).collect();
    Ok(match fields[..] {
        ["relu"] => Layer::Relu,
        ["sigmoid"] => Layer::Sigmoid,
        ["flatten"] => Layer::Flatten,
        ["globalavgpool"] => Layer::GlobalAvgPool,
        ["batchnorm"] => Layer::BatchNorm,
        ["dense", outputs] => Layer::Dense { outputs: whole(outputs)? },
        ["dropout", share] => {
            let probability = share.parse().unwrap_or(f64::NAN);
            require!(
                (0.0..1.0).contains(&probability),
                "the share to drop must be at least 0 and below 1"
            );
            Layer::Dropout(probability)
        }
        ["conv", outputs, ref rest @ ..] => {
            let (outputs, options) = (whole(outputs)?, Options::parse(rest, "kspdg")?);
            let groups = options.get('g').map_or(Ok(1), whole)?;
            Layer::Conv { outputs, groups, window: options.filter()? }
        }
        ["depthwise", ref rest @ ..] => Layer::Depthwise(Options::parse(rest, "kspd")?.filter()?),
        ["maxpool", size, ref rest @ ..] => Layer::MaxPool(Options::parse(rest, "sp")?.pool(size)?),
        ["avgpool", size, ref rest @ ..] => Layer::AvgPool(Options::parse(rest, "sp")?.pool(size)?),
        _ => return Err(Error::Invalid(format!("not a layer; the layers are {KNOWN}"))),
    })
}

fn whole(text: &str) -> Result<usize> {
    let text = text.trim();
    text.parse().map_err(|_| Error::Invalid(format!("`{text:.30}` is not a whole number in range")))
}

/// `N` or `HxW`.
fn pair(text: &str) -> Result<[usize; 2]> {
    let (height, width) = text.split_once('x').unwrap_or((text, text));
    Ok([whole(height)?, whole(width)?])
}

/// Fields such as `k3` and `s1x2`, in any order.
struct Options<'a>(&'a [&'a str]);

impl<'a> Options<'a> {
    fn parse(fields: &'a [&'a str], letters: &str) -> Result<Self> {
        for (index, field) in fields.iter().enumerate() {
            let Some(letter) = letters.chars().find(|&letter| field.starts_with(letter)) else {
                let known: Vec<String> = letters.chars().map(String::from).collect();
                let known = known.join(", ");
                return Err(Error::Invalid(format!("`{field:.30}` starts with none of {known}")));
            };
            require!(Self(&fields[..index]).get(letter).is_none(), "`{letter}` is given twice");
        }
        Ok(Self(fields))
    }

    fn get(&self, letter: char) -> Option<&'a str> {
        self.0.iter().find_map(|field| field.strip_prefix(letter)).map(str::trim)
    }

    fn filter(&self) -> Result<Window> {
        let missing = || Error::Invalid("the filter's size is missing; add one such as :k3".into());
        self.window(pair(self.get('k').ok_or_else(missing)?)?, [1; 2])
    }

    fn pool(&self, size: &str) -> Result<Window> {
        let size = pair(size.strip_prefix('k').unwrap_or(size))?;
        self.window(size, size)
    }

    fn window(&self, size: [usize; 2], default_stride: [usize; 2]) -> Result<Window> {
        Ok(Window {
            size,
            stride: self.get('s').map_or(Ok(default_stride), pair)?,
            dilation: self.get('d').map_or(Ok([1; 2]), pair)?,
            padding: match self.get('p') {
                Some("same") => Padding::Same,
                Some("same-upper" | "same_upper") => Padding::SameUpper,
                padding => Padding::Each(padding.map_or(Ok([0; 2]), pair)?),
            },
        })
    }
}

fn write_pair(f: &mut fmt::Formatter, prefix: &str, [height, width]: [usize; 2]) -> fmt::Result {
    write!(f, ":{prefix}{height}")?;
    if width != height { write!(f, "x{width}") } else { Ok(()) }
}

fn write_window(f: &mut fmt::Formatter, window: &Window, is_pool: bool) -> fmt::Result {
    write_pair(f, if is_pool { "" } else { "k" }, window.size)?;
    if window.stride != if is_pool { window.size } else { [1; 2] } {
        write_pair(f, "s", window.stride)?;
    }
    match window.padding {
        Padding::Each([0, 0]) => {}
        Padding::Each(padding) => write_pair(f, "p", padding)?,
        Padding::Same => f.write_str(":psame")?,
        Padding::SameUpper => f.write_str(":psame-upper")?,
    }
    if window.dilation != [1; 2] { write_pair(f, "d", window.dilation) } else { Ok(()) }
}

impl Layer {
    /// The word that the layer's entry in a list starts with.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Conv { .. } => "conv",
            Self::Depthwise(_) => "depthwise",
            Self::Dense { .. } => "dense",
            Self::Relu => "relu",
            Self::Sigmoid => "sigmoid",
            Self::Dropout(_) => "dropout",
            Self::MaxPool(_) => "maxpool",
            Self::AvgPool(_) => "avgpool",
            Self::GlobalAvgPool => "globalavgpool",
            Self::Flatten => "flatten",
            Self::BatchNorm => "batchnorm",
            Self::Add => "add",
        }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())?;
        match self {
            Self::Conv { outputs, groups, window } => {
                write!(f, ":{outputs}")?;
                write_window(f, window, false)?;
                if *groups != 1 { write!(f, ":g{groups}") } else { Ok(()) }
            }
            Self::Depthwise(window) => write_window(f, window, false),
            Self::MaxPool(window) | Self::AvgPool(window) => write_window(f, window, true),
            Self::Dense { outputs } => write!(f, ":{outputs}"),
            Self::Dropout(probability) => write!(f, ":{probability}"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reprint(list: &str) -> String {
        parse_layers(list).unwrap().iter().map(Layer::to_string).collect::<Vec<_>>().join(",")
    }

    #[test]
    fn every_layer_prints_as_it_was_written() {
        let list = "conv:8:k3x5:s1x2:p1:d2:g2,batchnorm,relu,depthwise:k4:psame,maxpool:3:s2:p1,\
                    avgpool:2x1:psame-upper,sigmoid,globalavgpool,flatten,dropout:0.25,dense:10";
        assert_eq!(reprint(list), list);
    }

    #[test]
    fn case_spaces_order_and_defaults_do_not_matter() {
        assert_eq!(
            reprint(" Conv:8:P 1:s1:K3 X 3 , ReLU,maxpool:k2:s2,"),
            "conv:8:k3:p1,relu,maxpool:2"
        );
    }

    #[test]
    fn a_bad_entry_is_named_with_its_cause() {
        for (list, cause) in [
            ("relu,tanh", "layer 1 (`tanh`): not a layer"),
            ("conv:8", "size is missing"),
            ("conv:8:k3:k5", "`k` is given twice"),
            ("maxpool:2:d2", "`d2` starts with none of s, p"),
            ("dense:-1", "`-1` is not a whole number"),
            ("dropout:1", "below 1"),
            (" ,", "empty"),
        ] {
            let message = parse_layers(list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list}: {message}");
        }
    }
}
