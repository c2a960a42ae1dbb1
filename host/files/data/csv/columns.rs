//! Where a table's samples start, and which columns hold the label and the pixels.

use super::order;
use super::rows::{Rows, number};
use crate::files::data::Wanted;
use crate::files::{Parsed, excerpt, refuse};
use crate::nn::Shape;

/// The most rows of titles and headers.
const MAX_PREAMBLE: usize = 100;

/// Room for a colour picture of 512×512.
const MAX_COLUMNS: usize = 1_000_000;

const LABEL_NAMES: [&str; 8] =
    ["label", "labels", "class", "target", "digit", "category", "y", "class_id"];

/// Columns that count the rows, as pandas, R and Kaggle write them.
const INDEX_NAMES: [&str; 8] = ["", "#", "unnamed: 0", "index", "id", "imageid", "image_id", "row"];

/// Columns that say which part of a data set a row is in.
const PART_NAMES: [&str; 2] = ["usage", "split"];

/// What stands for a missing number. A first sample full of these must not pass for a header.
const GAPS: [&str; 8] = ["nan", "inf", "-inf", "na", "n/a", "#n/a", "null", "none"];

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The pixel at this place in a sample.
    Pixel(usize),
    Label,
    Unused,
}

pub struct Columns {
    pub roles: Vec<Role>,
    /// The header's cells; empty if there is none.
    header: Vec<String>,
    /// The line of the first sample.
    pub first_line: u64,
    /// Whether the label's column is only where labels usually are.
    pub label_is_assumed: bool,
}

/// The row's cells in lower case, up to the last that is not empty.
fn names_in(rows: &Rows) -> Vec<String> {
    let name = |cell| match String::from_utf8_lossy(cell) {
        name if name == "#" => name.into(),
        name => name.trim_start_matches(['#', ' ']).to_lowercase(),
    };
    let mut names: Vec<String> = rows.cells().map(name).collect();
    // NumPy writes `# ` before a header, which makes a cell if spaces separate them.
    if rows.starts_with_hash() && rows.is_spaced() {
        names.remove(0);
    }
    names.truncate(names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1));
    names
}

fn is_label(name: &str) -> bool {
    LABEL_NAMES.contains(&name)
}

/// Whether the current row is a sample, rather than a title or a header.
fn is_sample(rows: &Rows, has_header: bool) -> Parsed<bool> {
    let (mut numbers, mut words, mut counts_up, mut previous) = (0, 0, true, None);
    let mut names_label = false;
    for cell in rows.cells().filter(|cell| !cell.is_empty()) {
        if let Some(value) = number(cell) {
            counts_up &= previous.map_or(value == 0.0 || value == 1.0, |last| value == last + 1.0);
            (numbers, previous) = (numbers + 1, Some(value));
            continue;
        }
        let word = String::from_utf8_lossy(cell).to_lowercase();
        names_label |= is_label(&word);
        if GAPS.contains(&word.as_str()) {
            (numbers, counts_up) = (numbers + 1, false);
        } else {
            words += 1;
        }
    }
    // pandas names columns 0, 1, 2 and so on.
    if counts_up && numbers > 1 && !has_header {
        if names_label || numbers > 256 || rows.cells().next() == Some(b"") {
            return Ok(false);
        }
        let is_marked = rows.starts_with_hash() && !rows.is_comment();
        if (numbers > 32 && words == 0) || (numbers > 3 && is_marked) {
            let line = rows.line();
            refuse!(
                "line {line} counts up, so it may be a header or a sample; name the label column \
                 `label` in a header"
            );
        }
    }

    let starts_with_number = rows.cells().next().and_then(number).is_some();
    Ok(!rows.is_comment() && numbers > 1 && (starts_with_number || numbers > 2 * words))
}

impl Columns {
    /// Reads up to the first sample, which it leaves as the current row.
    pub fn find(rows: &mut Rows, wanted: Wanted) -> Parsed<Self> {
        const EXPECTED: &str = "each row should be a label, then pixels from 0 to 255";
        let mut header: Vec<String> = vec![];
        // The width and line of a comment that is all numbers.
        let mut doubtful = None;
        for _ in 0..=MAX_PREAMBLE {
            if !rows.advance()? {
                refuse!("has no samples: {EXPECTED}");
            }
            if rows.cells().nth(MAX_COLUMNS).is_some() {
                refuse!("line {} is past the limit of {MAX_COLUMNS} columns", rows.line());
            }
            let has_label = header.len() > 2 && header.iter().any(|name| is_label(name));
            let mut names = names_in(rows);
            if is_sample(rows, header.len() == names.len())? {
                if let Some((_, line)) = doubtful.filter(|&(width, _)| width == names.len()) {
                    refuse!("line {line} may be a comment or have the label `#`; use commas");
                }
                // Cells that the header names count even if they are empty.
                if (names.len()..=rows.cells().count()).contains(&header.len()) {
                    names.resize(header.len(), String::new());
                }
                if let Some(packed) = rows.packed.filter(|_| header.len() != names.len()) {
                    header = packed.header(names.len());
                }
                return Self::of(header, &names, rows.line(), wanted);
            }
            let is_marked = rows.is_spaced() && rows.starts_with_hash();
            if is_marked && rows.cells().skip(1).all(|cell| number(cell).is_some()) {
                doubtful = Some((rows.cells().count(), rows.line()));
            }
            if names.len() > header.len() || (names.len() == header.len() && !has_label) {
                header = names;
            }
        }
        refuse!("has no samples within the limit of {MAX_PREAMBLE} rows of titles: {EXPECTED}")
    }

    fn of(mut header: Vec<String>, sample: &[String], line: u64, wanted: Wanted) -> Parsed<Self> {
        let width = sample.len();
        if header.len() != width {
            if 2 * header.len() > width && header.iter().any(|name| is_label(name)) {
                refuse!("line {line} has {width} values, but the header {} names", header.len());
            }
            // It was a title.
            header.clear();
        }
        let unused = if header.is_empty() {
            sample.iter().take_while(|cell| cell.is_empty()).count()
        } else {
            header.iter().take_while(|name| INDEX_NAMES.contains(&name.as_str())).count()
        };
        let (mut roles, mut pixels) = (vec![Role::Unused; width], Vec::from_iter(unused..width));
        let stated = stated_label_column(&header, sample, unused, wanted)?;
        let is_flagged = wanted.reading.is_flagged("label_column");
        let label = match stated {
            _ if is_flagged => stated,
            Some(column) if header.get(column) == wanted.reading.label_column.as_ref() => stated,
            _ => label_column(&header, sample, unused, stated.unwrap_or(unused), wanted)?,
        };
        let is_named = label.and_then(|label| header.get(label)).is_some_and(|name| is_label(name));
        let label_is_assumed = !is_flagged && !is_named && label == Some(stated.unwrap_or(unused));
        if let Some(label) = label {
            let has_rival = !is_flagged && rivals(&header, unused).is_some();
            roles[label] = if has_rival && label != stated.unwrap_or(width) {
                Role::Unused
            } else {
                Role::Label
            };
            pixels.retain(|&column| column != label);
        } else if wanted.needs_labels {
            refuse!(
                "has no label column: the {} values on line {line} are all pixels",
                pixels.len()
            );
        }
        if !header.is_empty() {
            follow_header(&mut pixels, &header);
        }
        for (place, column) in pixels.into_iter().enumerate() {
            roles[column] = Role::Pixel(place);
        }
        Ok(Self { roles, header, first_line: line, label_is_assumed })
    }

    pub fn pixels(&self) -> usize {
        self.roles.iter().filter(|role| matches!(role, Role::Pixel(_))).count()
    }

    /// Whether no pixel stands after the label.
    pub fn label_is_last(&self) -> bool {
        matches!(self.roles.iter().rfind(|role| !matches!(role, Role::Unused)), Some(Role::Label))
    }

    /// The header's name for a column that tells training rows from test rows.
    pub fn part_column(&self) -> Option<&String> {
        self.header.iter().find(|name| PART_NAMES.contains(&name.as_str()))
    }

    /// Where each pixel's column goes in a row that is channel after channel, if the header names
    /// their colours.
    pub fn roles_by_colour(&self) -> Option<Vec<Role>> {
        let is_pixel = |&column: &usize| matches!(self.roles[column], Role::Pixel(_));
        let coloured = |column: usize| {
            let name = self.header.get(column)?;
            // Of two numbers, either may be the row, so then the columns keep their order.
            let number = name.trim_matches(|c: char| !c.is_numeric()).parse::<u64>().ok();
            Some((order::channel_of(name)?, number, column))
        };
        let pixels = (0..self.roles.len()).filter(is_pixel).map(coloured);
        let mut pixels: Vec<_> = pixels.collect::<Option<_>>()?;
        pixels.sort_unstable();
        let (mut roles, plane) = (self.roles.clone(), pixels.len() / 3);
        for (place, &(channel, _, column)) in pixels.iter().enumerate() {
            (place.checked_div(plane)? == channel).then_some(())?;
            roles[column] = Role::Pixel(place);
        }
        Some(roles)
    }

    /// Whether the header has one name without a number, among such as `pixel7`.
    pub fn header_sets_one_apart(&self) -> bool {
        let used =
            self.header.iter().zip(&self.roles).filter(|(_, role)| !matches!(role, Role::Unused));
        used.filter(|(name, _)| !is_numbered(name)).count() == 1
    }

    /// Whether the current row is a comment, or the header again, as in files that were joined.
    pub fn is_aside(&self, rows: &Rows) -> bool {
        let is_short =
            || 2 * rows.cells().filter(|cell| !cell.is_empty()).count() <= self.roles.len();
        rows.is_comment()
            || (rows.starts_with_hash() && is_short())
            || (!self.header.is_empty() && names_in(rows) == self.header)
    }
}

/// Among names such as `pixel7`, one without a number is not a pixel, and the numbers give the order.
fn follow_header(pixels: &mut Vec<usize>, header: &[String]) {
    let numbered =
        Vec::from_iter(pixels.iter().copied().filter(|&column| is_numbered(&header[column])));
    if 2 * numbered.len() <= pixels.len() {
        return;
    }
    *pixels = numbered;
    let stem = header[pixels[0]].trim_end_matches(char::is_numeric);
    let number = |&column: &usize| header[column].strip_prefix(stem)?.parse::<u64>().ok();
    if pixels.iter().all(|column| number(column).is_some()) {
        pixels.sort_by_cached_key(number);
    }
}

fn is_numbered(name: &str) -> bool {
    name.contains(char::is_numeric)
}

/// The column that `--label-column` or the model's record of it names, if this table has it.
fn stated_label_column(
    header: &[String],
    sample: &[String],
    first: usize,
    wanted: Wanted,
) -> Parsed<Option<usize>> {
    let Some(stated) = wanted.reading.label_column.as_deref() else { return Ok(None) };
    let column = match stated {
        "none" => return Ok(None),
        "first" => Some(first),
        "last" => sample.len().checked_sub(1),
        name => {
            (header.iter().position(|own| own == name).filter(|_| name.parse::<usize>().is_err()))
                .or_else(|| name.parse::<usize>().ok()?.checked_sub(1))
        }
    };
    let column = column.filter(|&column| column < sample.len());
    if column.is_none() && wanted.reading.is_flagged("label_column") {
        refuse!(
            "has no column `{stated:.40}`; --label-column takes first, last, none, a name in the \
             header, or a number from 1 to {}",
            sample.len()
        );
    }
    Ok(column)
}

/// The first two columns from `first` on whose names pass the test.
fn first_two(names: &[String], first: usize, test: impl Fn(&str) -> bool) -> [Option<usize>; 2] {
    let mut found = (first..names.len()).filter(|&column| test(&names[column]));
    [found.next(), found.next()]
}

/// The columns that the header makes candidates for the labels: by their names, or as those
/// without a number among such as `pixel7`.
fn candidates(header: &[String], first: usize) -> [Option<usize>; 2] {
    if let named @ [Some(_), _] = first_two(header, first, is_label) {
        return named;
    }
    let mostly_numbered = 2 * header.iter().filter(|name| is_numbered(name)).count() > header.len();
    match first_two(header, first, |name| !is_numbered(name) && !PART_NAMES.contains(&name)) {
        [_, Some(_)] if !mostly_numbered => [None; 2],
        found => found,
    }
}

fn rivals(header: &[String], first: usize) -> Option<(usize, usize)> {
    let [one, other] = candidates(header, first);
    one.zip(other)
}

/// The column that the header or the `sample` shows to hold the labels, or else the `usual` one.
fn label_column(
    header: &[String],
    sample: &[String],
    first: usize,
    usual: usize,
    wanted: Wanted,
) -> Parsed<Option<usize>> {
    match candidates(header, first) {
        [Some(one), Some(other)] if wanted.needs_labels => {
            let [one, other] = [one, other].map(|column| excerpt(header[column].as_bytes()));
            refuse!(
                "both `{one}` and `{other}` may be the label column; choose with --label-column"
            )
        }
        [Some(column), _] => return Ok(Some(column)),
        [None, _] => {}
    }
    let is_word = |cell: &str| !cell.is_empty() && number(cell.as_bytes()).is_none();
    let parts = header.iter().filter(|name| PART_NAMES.contains(&name.as_str())).count();
    let values = (sample.len() - first).saturating_sub(parts);
    let all_pixels = match wanted.shape {
        Some(shape) => values == shape.elements(),
        None => {
            let is_image = |len| len >= 64 && Shape::square_image(len).is_some();
            is_image(values) && !is_image(values - 1)
        }
    };
    Ok(match first_two(sample, first, is_word) {
        _ if all_pixels || values == 0 => None,
        [Some(column), None] if column + 1 == sample.len() && parts == 0 => Some(column),
        _ => Some(usual),
    })
}
