//! Lists of numbers and of class names, as flags, metadata and files hold them.

use std::io;
use std::path::Path;

use crate::files::{excerpt, unpack};
use crate::{Error, Result};

/// Reads `0.5,0.4,0.3`, with or without Python's brackets.
pub fn parse_numbers(list: &str) -> Result<Vec<f64>> {
    let entries = list.split([',', ' ', '[', ']', '(', ')']).filter(|entry| !entry.is_empty());
    let no_list = |_| {
        let list = excerpt(list.as_bytes());
        Error::Invalid(format!("`{list}` is not a list of numbers, such as 0.5,0.4,0.3"))
    };
    entries.map(str::parse).collect::<Result<_, _>>().map_err(no_list)
}

/// Reads `cat,dog`, a JSON list, or a list as Python prints it or a spreadsheet saves it.
pub fn parse_names(list: &str) -> Vec<String> {
    serde_json::from_str(list).unwrap_or_else(|_| {
        let list = list.trim();
        let list = inside(list, '[', ']').unwrap_or(list);
        let separator = [',', '\t', ';'].into_iter().find(|&one| list.contains(one));
        list.split_terminator(separator.unwrap_or(',')).map(bare).collect()
    })
}

/// Reads a file with a name on each line, or with one list.
pub fn read_names(path: &Path) -> Result<Vec<String>> {
    let read = || io::read_to_string(unpack::text(unpack::open(path)?));
    let text = read().map_err(|error| Error::file(path, error))?;
    let is_blank = |line: &str| line.chars().all(|c| c.is_whitespace() || ",;".contains(c));
    let lines = Vec::from_iter(text.split(['\r', '\n']).filter(|line| !is_blank(line)));
    match lines[..] {
        [] => Err(Error::file(path, "has no class names")),
        [only] => Ok(parse_names(only)),
        _ if inside(text.trim(), '[', ']').is_some() => Ok(parse_names(&text)),
        _ => Ok(lines.into_iter().map(bare).collect()),
    }
}

fn inside(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.strip_prefix(open)?.strip_suffix(close)?.trim())
}

/// A name without the spaces and quotes around it.
fn bare(name: &str) -> String {
    let name = name.trim();
    inside(name, '"', '"').or(inside(name, '\'', '\'')).unwrap_or(name).into()
}
