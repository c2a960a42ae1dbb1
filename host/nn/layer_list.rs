//! Layers as text: `conv:32:k5:p2,relu,maxpool:2,flatten,dense:10`.

use std::fmt;

use super::model::MAX_LAYERS;
use super::op::SYNTAX;
use super::{Layer, Padding, Window};
use crate::error::require;
use crate::{Error, Result};

fn known() -> String {
    format!("the layers are {}", SYNTAX.map(|(syntax, _)| syntax).join(", "))
}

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
            parse_layer(entry)
                .map_err(|cause| Error::Invalid(format!("layer {index} (`{entry:.60}`): {cause}")))
        })
        .collect::<Result<_>>()?;
    require!(!layers.is_empty(), "the layer list is empty; {}", known());
    Ok(layers)
}

pub fn parse_layer(entry: &str) -> Result<Layer> {
    let entry = entry.to_lowercase();
    let fields: Vec<&str> = entry.split(':').map(str::trim).collect();
    let layer = SYNTAX.iter().find_map(|(_, parse)| parse(&fields).transpose());
    layer.unwrap_or_else(|| Err(Error::Invalid(format!("not a layer; {}", known()))))
}

pub(super) fn number(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| Error::Invalid(format!("`{text:.30}` is not a number")))
}

pub(super) fn whole(text: &str) -> Result<usize> {
    let text = text.trim();
    text.parse().map_err(|_| Error::Invalid(format!("`{text:.30}` is not a whole number in range")))
}

/// `N` or `HxW`.
pub(super) fn pair(text: &str) -> Result<[usize; 2]> {
    let (height, width) = text.split_once('x').unwrap_or((text, text));
    Ok([whole(height)?, whole(width)?])
}

/// As [`pair`], where each may be `BEFORE+AFTER`.
fn padding(text: &str) -> Result<Padding> {
    let sides = |text: &str| {
        let parts = text.split_once('+').filter(|(before, _)| !before.trim().is_empty());
        let (before, after) = parts.unwrap_or((text, text));
        Ok::<_, Error>([whole(before)?, whole(after)?])
    };
    let (height, width) = text.split_once('x').unwrap_or((text, text));
    Ok(Padding::of([sides(height)?, sides(width)?]))
}

/// Fields such as `k3`, `s1x2` and `ceil`, in any order.
pub(super) struct Options<'a>(&'a [&'a str]);

impl<'a> Options<'a> {
    /// Each field is one of `words`, none of which starts with one of `letters`, or starts so.
    pub fn parse(fields: &'a [&'a str], letters: &str, words: &[&str]) -> Result<Self> {
        for (index, field) in fields.iter().enumerate().filter(|(_, field)| !words.contains(field))
        {
            let Some(letter) = letters.chars().find(|&letter| field.starts_with(letter)) else {
                let known =
                    letters.chars().map(String::from).chain(words.iter().map(|&word| word.into()));
                let known = Vec::from_iter(known).join(", ");
                return Err(Error::Invalid(format!("`{field:.30}` starts with none of {known}")));
            };
            require!(Self(&fields[..index]).get(letter).is_none(), "`{letter}` is given twice");
        }
        Ok(Self(fields))
    }

    pub fn get(&self, letter: char) -> Option<&'a str> {
        self.0.iter().find_map(|field| field.strip_prefix(letter)).map(str::trim)
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(&word)
    }

    pub fn filter(&self) -> Result<Window> {
        let missing = || Error::Invalid("the filter's size is missing; add one such as :k3".into());
        self.window(pair(self.get('k').ok_or_else(missing)?)?, [1; 2])
    }

    pub fn pool(&self, size: &str) -> Result<Window> {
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
                text => padding(text.unwrap_or("0"))?,
            },
        })
    }
}

pub(super) fn write_pair(
    f: &mut fmt::Formatter,
    prefix: &str,
    [height, width]: [usize; 2],
) -> fmt::Result {
    write!(f, ":{prefix}{height}")?;
    if width != height { write!(f, "x{width}") } else { Ok(()) }
}

pub(super) fn write_window(f: &mut fmt::Formatter, window: &Window, is_pool: bool) -> fmt::Result {
    write_pair(f, if is_pool { "" } else { "k" }, window.size)?;
    if window.stride != if is_pool { window.size } else { [1; 2] } {
        write_pair(f, "s", window.stride)?;
    }
    match window.padding {
        Padding::Each([0, 0]) => {}
        Padding::Each(padding) => write_pair(f, "p", padding)?,
        Padding::Uneven([[top, bottom], [left, right]]) => {
            write!(f, ":p{top}+{bottom}x{left}+{right}")?
        }
        Padding::Same => f.write_str(":psame")?,
        Padding::SameUpper => f.write_str(":psame-upper")?,
    }
    if window.dilation != [1; 2] { write_pair(f, "d", window.dilation) } else { Ok(()) }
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
                    avgpool:2x1:psame-upper,sigmoid,globalavgpool,flatten,dropout:0.25,dense:10,\
                    conv:2:k3:p0+1x2+2:nobias,avgpool:3:ceil:exclude-pad,adaptiveavgpool:2x3,\
                    batchnorm:e1e-3:m0.01,layernorm:e1e-6,leakyrelu:0.2,gelu-tanh,slice:1:3,scale";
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
            ("relu,mish", "layer 1 (`mish`): not a layer"),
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
