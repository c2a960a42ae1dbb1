//! Tables with all of a sample's pixels in one cell, as FER2013's: `3,70 80 82 …,Training`.

use csv::{ByteRecord, ReaderBuilder};

use super::rows::{SEPARATORS, number};

/// Fewer numbers in a cell may be a date or a remark.
const FEWEST: usize = 4;

/// How many rows must agree, if there are so many.
const WITNESSES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub struct Packed {
    pub separator: u8,
    /// The cells in a row, before the pixels are spread out.
    cells: usize,
    /// The cell with the pixels, and how many it has.
    column: usize,
    pixels: usize,
}

/// The words of `70 80 82` or of `[70, 80, 82]`.
fn words(cell: &[u8]) -> impl Iterator<Item = &[u8]> {
    cell.split(|byte| byte.is_ascii_whitespace() || b",[]\"".contains(byte))
        .filter(|word| !word.is_empty())
}

impl Packed {
    /// Judges by the last rows of `head`, which is the whole file or ends within a row.
    pub fn find(head: &[u8], is_whole: bool) -> Option<Self> {
        let lines = head.rsplit(|byte| b"\r\n".contains(byte)).skip(usize::from(!is_whole));
        let is_sample = |line: &&[u8]| {
            !line.starts_with(b"# ") && words(line).filter_map(number).nth(1).is_some()
        };
        let lines = Vec::from_iter(lines.take(100).filter(is_sample).take(WITNESSES));
        SEPARATORS.into_iter().filter(|&separator| separator != b' ').find_map(|separator| {
            let mut found = lines.iter().map(|line| Self::of_row(line, separator));
            let first = found.next()??;
            let agrees = |other: Self| (other.cells, other.column) == (first.cells, first.column);
            found.all(|other| other.is_some_and(agrees)).then_some(first)
        })
    }

    fn of_row(line: &[u8], separator: u8) -> Option<Self> {
        let mut reader =
            ReaderBuilder::new().has_headers(false).delimiter(separator).from_reader(line);
        let row = reader.byte_records().next()?.ok()?;
        let counts = row
            .iter()
            .map(|cell| words(cell).try_fold(0, |count, word| number(word).map(|_| count + 1)));
        let counts = Vec::from_iter(counts.map(Option::unwrap_or_default).enumerate());
        // Between spaces, a decimal comma would leave further cells of several numbers.
        let mut lists = counts.iter().filter(|&&(_, count)| count > 1);
        let (&(column, pixels), None) = (lists.next()?, lists.next()) else { return None };
        let cells = row.len();
        let stands_apart = cells > 1 || line.starts_with(b"\"") && !line.contains(&b',');
        (stands_apart && pixels >= FEWEST.max(cells)).then_some(Self {
            separator,
            cells,
            column,
            pixels,
        })
    }

    /// The row with a cell for each pixel. A header gets a name for each.
    pub fn spread(self, row: &ByteRecord) -> Option<ByteRecord> {
        let cell = row.get(self.column).filter(|_| row.len() >= self.cells)?;
        let mut spread = ByteRecord::with_capacity(row.as_slice().len(), row.len() + self.pixels);
        spread.extend(row.iter().take(self.column));
        match words(cell).next()? {
            first if number(first).is_some() => spread.extend(words(cell)),
            _ if row.iter().any(|cell| number(cell.trim_ascii()).is_some()) => return None,
            _ => spread.extend(self.pixel_names()),
        }
        spread.extend(row.iter().skip(self.column + 1));
        Some(spread)
    }

    /// Names for a table that has no header, which set the pixels apart from the other columns.
    pub fn header(self, width: usize) -> Vec<String> {
        let before = std::iter::repeat_n("before the pixels".into(), self.column);
        let after = std::iter::repeat("after the pixels".into());
        before.chain(self.pixel_names()).chain(after).take(width).collect()
    }

    fn pixel_names(self) -> impl Iterator<Item = String> {
        (0..self.pixels).map(|pixel| format!("pixel{pixel}"))
    }
}
