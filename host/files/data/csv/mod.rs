//! Tables with a sample in each row: a label, and pixels from 0 to 255.

mod columns;
mod order;
mod packed;
mod rows;

use std::collections::HashMap;
use std::io::Read;

use self::columns::{Columns, Role};
use self::rows::{Rows, number};
use super::{Classes, Wanted, reserve};
use crate::files::{Parsed, excerpt, refuse};
use crate::nn::{Dataset, MAX_CLASSES, PixelOrder, Samples, Shape};

pub fn read(
    source: impl Read + 'static,
    wanted: Wanted,
    notes: &mut Vec<String>,
) -> Parsed<Dataset> {
    let mut rows = Rows::new(source)?;
    let mut columns = Columns::find(&mut rows, wanted)?;
    let len = columns.pixels();
    let shape = wanted.shape.or(Shape::square_image(len)).unwrap_or(Shape::flat(len));
    if shape.elements() != len {
        let (line, needed) = (columns.first_line, shape.elements());
        refuse!("line {line} has {len} pixels, but the model's input, {shape}, has {needed}");
    }
    let is_colour = shape.channels == 3 && shape.pixels() > 1;
    let by_colour = columns
        .roles_by_colour()
        .filter(|_| is_colour && !wanted.reading.is_flagged("pixel_order"));
    let header_gives_order = by_colour.is_some();
    match by_colour.filter(|roles| *roles != columns.roles) {
        Some(_) if wanted.reading.predates_record => notes.push(order::older_model_note()),
        Some(roles) => columns.roles = roles,
        None => {}
    }
    if let Some(name) = columns.part_column() {
        notes.push(format!("Reading every row, whichever part the column `{name}` gives it"));
    }
    let (mut pixels, mut labels) = (Pixels::default(), Some(Labels::default()));
    loop {
        reserve(&mut pixels.values, &[len])?;
        let start = pixels.values.len();
        pixels.values.resize(start + len, 0);
        let read = pixels.read_row(&rows, &columns, start);
        // Only a row that is not plainly a sample is worth a second look.
        let is_label = |cell: &[u8]| cell == b"#" || number(cell).is_some();
        let is_plain = read.as_ref().is_ok_and(|label| label.is_none_or(is_label));
        if !is_plain && columns.is_aside(&rows) {
            pixels.values.truncate(start);
        } else {
            let line = rows.line();
            let at_line = |cause| format!("line {line}: {cause}");
            labels = match (read.map_err(at_line)?, labels) {
                (Some(label), Some(mut labels)) => {
                    wanted.settle(labels.push(label, line)).map_err(at_line)?.map(|()| labels)
                }
                _ => None,
            };
        }
        if !rows.advance()? {
            break;
        }
    }
    let pixels = pixels.finish(notes)?;
    if let Some(labels) = labels.as_ref().filter(|_| columns.label_is_assumed && !wanted.resumes) {
        if wanted.needs_labels {
            labels.refuse_row_numbers(wanted.classes)?;
        }
        if !columns.header_sets_one_apart() {
            labels.refuse_corner_pixels(&pixels, len, columns.label_is_last(), wanted.classes)?;
        }
    }
    let order = match is_colour && !header_gives_order {
        true => order::of_rows(&pixels, shape, wanted.reading, notes)?,
        false => PixelOrder::Planar,
    };
    let stored = if order == PixelOrder::Planar { Shape::flat(len) } else { shape };
    let mut data = Dataset::new(stored, Samples::Pixels(pixels), None)?;
    let labels = labels.map(|labels| wanted.settle(labels.finish(wanted.classes))).transpose()?;
    if let Some((labels, names)) = labels.flatten() {
        (data.labels, data.classes) = (Some(labels), names);
    }
    Ok(data.reshaped(shape)?)
}

#[derive(Default)]
struct Pixels {
    values: Vec<u8>,
    /// The line and value of the first pixel that had to be rounded.
    first_fraction: Option<(u64, f64)>,
}

impl Pixels {
    /// Stores the pixels of the current row from `start` on, and returns its label.
    fn read_row<'a>(
        &mut self,
        rows: &'a Rows,
        columns: &Columns,
        start: usize,
    ) -> Parsed<Option<&'a [u8]>> {
        let (mut cells, mut label, mut seen) = (rows.cells(), None, 0);
        for (role, cell) in columns.roles.iter().zip(&mut cells) {
            seen += 1;
            match role {
                Role::Pixel(place) => {
                    self.values[start + place] = match small_whole_number(cell) {
                        Some(value) => value,
                        None => self.spelled_out(cell, rows.line(), seen)?,
                    };
                }
                Role::Label => label = Some(cell),
                Role::Unused => {}
            }
        }
        let (found, width) =
            (seen + cells.filter(|cell| !cell.is_empty()).count(), columns.roles.len());
        if found != width {
            refuse!("it has {found} values, but line {} has {width}", columns.first_line);
        }
        Ok(label)
    }

    fn spelled_out(&mut self, cell: &[u8], line: u64, column: usize) -> Parsed<u8> {
        let Some(value) = number(cell).filter(|value| (0.0..=255.0).contains(value)) else {
            if cell.is_empty() {
                refuse!("column {column} is empty");
            }
            refuse!("`{}` in column {column} is not a pixel from 0 to 255", excerpt(cell));
        };
        if value.fract() != 0.0 {
            self.first_fraction.get_or_insert((line, value));
        }
        Ok(value.round() as u8)
    }

    fn finish(self, notes: &mut Vec<String>) -> Parsed<Vec<u8>> {
        if let Some((line, value)) = self.first_fraction {
            if self.values.iter().all(|&pixel| pixel <= 1) {
                refuse!(
                    "line {line}: the pixel {value}, and all others, seem to go from 0 to 1; \
                     multiply them by 255, or save them as safetensors"
                );
            }
            notes.push(format!("Pixels such as {value} on line {line} were rounded"));
        }
        Ok(self.values)
    }
}

/// The usual cell, read without the cost of a float.
fn small_whole_number(cell: &[u8]) -> Option<u8> {
    let digits = cell.strip_suffix(b".0").unwrap_or(cell);
    let next = |value: u8, digit: &u8| {
        value.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?)
    };
    digits.first().and(digits.iter().try_fold(0, next))
}

#[derive(Default)]
struct Labels {
    /// For each sample, an index into `distinct`.
    samples: Vec<u32>,
    /// Each spelling of a label, and the first line that has it.
    distinct: Vec<(String, u64)>,
    index: HashMap<Vec<u8>, u32>,
}

impl Labels {
    fn push(&mut self, cell: &[u8], line: u64) -> Parsed<()> {
        if !self.index.contains_key(cell) {
            if cell.is_empty() {
                refuse!("the label is empty");
            }
            if self.distinct.len() == MAX_CLASSES {
                refuse!("the labels are past the limit of {MAX_CLASSES} classes");
            }
            let Ok(name) = String::from_utf8(cell.to_vec()) else {
                refuse!("the label `{}` is not UTF-8; save the file as UTF-8", excerpt(cell));
            };
            self.index.insert(cell.to_vec(), self.distinct.len() as u32);
            self.distinct.push((name, line));
        }
        self.samples.push(self.index[cell]);
        Ok(())
    }

    /// The distinct labels, if they are all numbers.
    fn numbers(&self) -> Option<Vec<f64>> {
        self.distinct.iter().map(|(name, _)| number(name.as_bytes())).collect()
    }

    fn refuse_row_numbers(&self, classes: Classes) -> Parsed<()> {
        let Some(numbers) = self.numbers() else { return Ok(()) };
        let rows = self.samples.len();
        // One sample of each class counts up, too.
        let one_of_each = if let Classes::Known { count, .. } = classes { count } else { 10 };
        let counts_up = numbers.windows(2).all(|pair| pair[1] == pair[0] + 1.0);
        if rows > one_of_each.max(10) && numbers.len() == rows && counts_up {
            refuse!(
                "the first column counts the rows; add a header that says `label` above the labels, \
                 and `id` above any row numbers, or give --label-column"
            );
        }
        Ok(())
    }

    /// Refuses labels that are a corner's pixels, while the row's other end holds the real ones.
    fn refuse_corner_pixels(
        &self,
        pixels: &[u8],
        len: usize,
        are_last: bool,
        classes: Classes,
    ) -> Parsed<()> {
        let Some(numbers) = self.numbers() else { return Ok(()) };
        let (rows, largest) = (self.samples.len(), numbers.iter().copied().fold(0.0, f64::max));
        let (own_end, other_end, at) =
            if are_last { ("last", "first", 0) } else { ("first", "last", len - 1) };
        let others = || pixels.chunks_exact(len).map(|sample| usize::from(sample[at]));
        let differing =
            |blank| self.samples.iter().filter(|&&at| numbers[at as usize] != blank).count();
        let lit_own = differing(0.0).min(differing(255.0));
        let lit_other = others().filter(|&pixel| pixel != 0).count();
        // A drawing's corner is nearly always black or white, and a photo's has any value.
        let is_blank = 20 * lit_own <= rows && lit_other > 4 * lit_own;
        let is_varied = (99.0..=255.0).contains(&largest)
            && numbers.len() >= (rows / 2).clamp(20, 100)
            && 4 * lit_other > rows;
        let by_looks = rows >= 5 && (is_blank || is_varied) && others().all(|pixel| pixel < 100);
        // A model's classes tell even from one row.
        let class_of = classes.numbering();
        let is_class = |label: f64| class_of(label).is_ok();
        let by_classes = matches!(classes, Classes::Known { count: ..100, .. })
            && largest <= 255.0
            && (is_blank && len >= 64 || lit_other > 0 && !numbers.iter().copied().all(is_class))
            && others().all(|pixel| is_class(pixel as f64));
        if by_looks || by_classes {
            refuse!(
                "the {own_end} column looks like pixels, as if the labels are the {other_end} column; \
                 say which with --label-column {other_end} or --label-column {own_end}"
            );
        }
        Ok(())
    }

    /// The class of each sample, and the names of the classes.
    fn finish(mut self, classes: Classes) -> Parsed<(Vec<u32>, Vec<String>)> {
        let (found, lines): (Vec<String>, Vec<u64>) = self.distinct.into_iter().unzip();
        let numbers: Vec<Option<f64>> = found.iter().map(|name| number(name.as_bytes())).collect();
        let at_line = |(at, cause): (usize, String)| format!("line {}: {cause}", lines[at]);
        let has_names = matches!(classes, Classes::Known { names: [_, ..], .. });
        let odd_one = numbers.iter().position(|other| other.is_some() != numbers[0].is_some());
        let (class_of, names) = if numbers.iter().all(Option::is_some) {
            let class_of = classes.numbering();
            let class = |(at, &label)| class_of(label).map_err(|cause| at_line((at, cause)));
            (numbers.iter().flatten().enumerate().map(class).collect::<Result<_, _>>()?, vec![])
        } else if let Some(at) = odd_one.filter(|_| !has_names) {
            let (odd, first) = (excerpt(found[at].as_bytes()), excerpt(found[0].as_bytes()));
            refuse!(
                "line {}: the label is `{odd}`, but on line {} it is `{first}`; labels must be all \
                 numbers or all names",
                lines[at],
                lines[0]
            );
        } else {
            let naming = classes.of_names(&found).map_err(at_line)?;
            (naming.classes, naming.names)
        };
        self.samples.iter_mut().for_each(|label| *label = class_of[*label as usize]);
        Ok((self.samples, names))
    }
}
