//! The rows of a table, whatever separates its cells.

use std::io::{Cursor, Read, Take};

use csv::{ByteRecord, Reader, ReaderBuilder, Terminator};

use super::packed::Packed;
use crate::files::{Parsed, refuse, unpack};

/// The longest row, in bytes.
const MAX_ROW: u64 = 8 << 20;

/// Far enough into a file to be past the header of the widest table.
const HEAD: u64 = 4 << 20;

/// In order of preference, where two would do.
pub const SEPARATORS: [u8; 5] = *b",;\t| ";

pub struct Rows {
    reader: Reader<Take<Box<dyn Read>>>,
    record: ByteRecord,
    separator: u8,
    line_end: u8,
    records: u64,
    /// The cell that holds all of a row's pixels, if one does. Rows come with it spread out.
    pub packed: Option<Packed>,
}

/// The number in a cell. A comma that did not separate cells is a decimal comma.
pub fn number(cell: &[u8]) -> Option<f64> {
    let text = str::from_utf8(cell).ok()?;
    let value: f64 = text.parse().or_else(|_| text.replace(',', ".").parse()).ok()?;
    value.is_finite().then_some(value)
}

impl Rows {
    pub fn new(source: impl Read + 'static) -> Parsed<Self> {
        let (mut source, mut head) = (unpack::text(source), vec![]);
        source.by_ref().take(HEAD).read_to_end(&mut head)?;
        if head.iter().take(1024).any(|&byte| byte == 0) {
            refuse!("is not a data set: it is neither text, IDX nor safetensors");
        }
        let packed = Packed::find(&head, (head.len() as u64) < HEAD);
        let tail = &head[head.len().saturating_sub(1 << 16)..];
        let separator = packed.map_or_else(|| separator_of(tail), |packed| packed.separator);
        let end = if head.contains(&b'\r') && !head.contains(&b'\n') { b'\r' } else { b'\n' };
        let whole: Box<dyn Read> =
            Box::new(Cursor::new(head).chain(source).chain(Cursor::new([end])));
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .terminator(Terminator::Any(end))
            .buffer_capacity(1 << 16)
            .from_reader(whole.take(MAX_ROW));
        Ok(Self { reader, record: ByteRecord::new(), separator, line_end: end, records: 0, packed })
    }

    /// Moves to the next row that is not blank, if there is one.
    pub fn advance(&mut self) -> Parsed<bool> {
        loop {
            self.reader.get_mut().set_limit(MAX_ROW);
            let found = self.reader.read_byte_record(&mut self.record)?;
            self.records += 1;
            if self.reader.get_ref().limit() == 0 {
                refuse!("has a row that is past the limit of {MAX_ROW} bytes");
            }
            if found && self.has_stray_quote() {
                let text = self.record.as_slice();
                let inner = text.strip_suffix(b"\n").unwrap_or(text);
                let line = self.line() - inner.iter().filter(|&&byte| byte == b'\n').count() as u64;
                refuse!("line {line}: a `\"` is left open, and hides the rows below; close it");
            }
            if !found || self.cells().any(|cell| !cell.is_empty()) {
                if let Some(spread) = self.packed.and_then(|packed| packed.spread(&self.record)) {
                    self.record = spread;
                }
                return Ok(found);
            }
        }
    }

    /// Whether a quote takes in later rows, as opposed to the further lines of a note or a title.
    fn has_stray_quote(&self) -> bool {
        let is_sample = |line: &[u8]| {
            let cells = line.split(|&byte| byte == self.separator).map(bare);
            let cells = cells.filter(|cell| !cell.is_empty());
            let numbers = cells.clone().filter_map(number).count();
            numbers > 1 && 2 * numbers >= cells.count()
        };
        let holds_sample =
            |cell: &[u8]| cell.split(|&byte| byte == self.line_end).skip(1).any(is_sample);
        // A comment is one line, whatever follows it.
        let is_marked = || self.starts_with_hash() || self.is_comment();
        self.record.as_slice().trim_ascii_end().contains(&self.line_end)
            && (is_marked() || self.record.iter().any(holds_sample))
    }

    /// The number of the current row's line, from 1.
    pub fn line(&self) -> u64 {
        self.records.max(self.reader.position().line() - 1)
    }

    /// Whether the row starts with `# `. A spreadsheet's `#N/A` does not, nor the label in `#,0,7`.
    pub fn is_comment(&self) -> bool {
        if self.starts_with_hash() {
            return self.is_spaced() || self.cells().all(|cell| number(cell).is_none());
        }
        self.cells().next().is_some_and(|cell| cell.starts_with(b"# "))
    }

    /// Whether the first cell is `#` alone: a comment's mark, a label or a column's name.
    pub fn starts_with_hash(&self) -> bool {
        self.cells().next() == Some(b"#")
    }

    pub fn is_spaced(&self) -> bool {
        self.separator == b' '
    }

    pub fn cells(&self) -> impl Iterator<Item = &[u8]> {
        // Spaces may be repeated, to line the columns up.
        let keeps_empty = !self.is_spaced();
        self.record.iter().map(bare).filter(move |cell| keeps_empty || !cell.is_empty())
    }
}

/// A cell without the spaces and stray quotes around it.
fn bare(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] | [b'\'', inner @ .., b'\''] => inner.trim_ascii(),
        cell => cell,
    }
}

/// The separator that splits this text into the most numbers.
fn separator_of(text: &[u8]) -> u8 {
    let numbers = |separator: &u8| {
        let cells = text.split(|byte| [*separator, b'\n', b'\r'].contains(byte));
        cells.filter(|cell| number(bare(cell)).is_some()).count()
    };
    SEPARATORS.into_iter().rev().max_by_key(numbers).unwrap_or(b',')
}
