//! Rows of panels with their captions, as one PNG.

use std::io::{BufRead, Seek};

use font8x8::legacy::{BASIC_LEGACY, LATIN_LEGACY};
use image::{Rgb, RgbImage};
use unicode_normalization::UnicodeNormalization;

/// Panels are enlarged until their longer side is about this.
const PANEL_SIDE: u32 = 224;

/// A narrower panel gets this much room, for its caption's sake.
const NARROWEST: u32 = 160;
const GAP: u32 = 6;
const BACKDROP: u8 = 208;
const INK: Rgb<u8> = Rgb([24; 3]);

const GLYPH: u32 = 8;
const LINE: u32 = GLYPH + 3;

/// Below each row stand its title and the two lines of each caption.
const LINES: u32 = 3;

pub struct Row {
    pub title: String,
    /// Panels of one size, and the lines of the caption that they share.
    pub groups: Vec<(Vec<RgbImage>, Vec<String>)>,
}

/// The rows, which are all alike, with small panels enlarged pixel by pixel.
pub fn draw(rows: &[Row]) -> RgbImage {
    let (width, height) = rows[0].groups[0].0[0].dimensions();
    let zoom = (PANEL_SIDE / width.max(height)).max(1);
    let (across, down) = (NARROWEST.max(zoom * width) + GAP, zoom * height + LINES * LINE + GAP);
    let columns: u32 = rows[0].groups.iter().map(|(panels, _)| panels.len() as u32).sum();
    let (whole_width, whole_height) = (columns * across + GAP, rows.len() as u32 * down + GAP);
    let backdrop = vec![BACKDROP; 3 * whole_width as usize * whole_height as usize];
    let mut sheet = RgbImage::from_raw(whole_width, whole_height, backdrop)
        .expect("three bytes for each pixel");
    for (row, top) in rows.iter().zip((GAP..).step_by(down as usize)) {
        let line_at = |line: u32| top + zoom * height + line * LINE + (LINE - GLYPH);
        // The end of a path says more than its start.
        write(&mut sheet, [GAP, line_at(0)], &fitted(&row.title, columns * across - GAP, true));
        let mut left = GAP;
        for (panels, caption) in &row.groups {
            for (text, line) in caption.iter().zip(1..LINES) {
                let text = fitted(text, panels.len() as u32 * across - GAP, false);
                write(&mut sheet, [left, line_at(line)], &text);
            }
            for panel in panels {
                paste(&mut sheet, [left, top], panel, zoom as usize);
                left += across;
            }
        }
    }
    sheet
}

fn paste(sheet: &mut RgbImage, [left, top]: [u32; 2], panel: &RgbImage, zoom: usize) {
    let (sheet_width, width) = (sheet.width() as usize, panel.width() as usize);
    let (sheet, panel) = (sheet.as_chunks_mut::<3>().0, panel.as_chunks::<3>().0);
    let lines = panel.chunks_exact(width).flat_map(|line| std::iter::repeat_n(line, zoom));
    for (to, from) in sheet.chunks_exact_mut(sheet_width).skip(top as usize).zip(lines) {
        to[left as usize..].chunks_exact_mut(zoom).zip(from).for_each(|(to, &from)| to.fill(from));
    }
}

/// A row of bits for each line of a character, if the font has it.
fn glyph(character: char) -> Option<[u8; 8]> {
    match character as usize {
        code @ 0x20..0x7f => Some(BASIC_LEGACY[code]),
        code @ 0xa0..=0xff => Some(LATIN_LEGACY[code - 0xa0]),
        _ => None,
    }
}

/// The text with a code for each character that the font lacks, and cut to so many pixels.
fn fitted(text: &str, room: u32, keeps_end: bool) -> Vec<char> {
    let spelled = |c: char| if glyph(c).is_some() { vec![c] } else { c.escape_unicode().collect() };
    let (mut text, most) = (Vec::from_iter(text.nfc().flat_map(spelled)), (room / GLYPH) as usize);
    if text.len() > most {
        let cut = if keeps_end { 0..text.len() - most + 3 } else { most - 3..text.len() };
        text.splice(cut, ['.'; 3]);
    }
    text
}

fn write(sheet: &mut RgbImage, [left, top]: [u32; 2], text: &[char]) {
    for (&character, left) in text.iter().zip((left..).step_by(GLYPH as usize)) {
        for (bits, y) in glyph(character).into_iter().flatten().zip(top..) {
            (0..GLYPH).filter(|x| bits >> x & 1 == 1).for_each(|x| sheet[(left + x, y)] = INK);
        }
    }
}

/// Whether a file is a PNG with the frame that every sheet has.
pub fn is_sheet(file: impl BufRead + Seek) -> bool {
    let has_frame = || {
        let mut reader = png::Decoder::new(file).read_info().ok()?;
        let is_backdrop = |bytes: &[u8]| bytes.iter().all(|&byte| byte == BACKDROP);
        for _ in 0..GAP {
            is_backdrop(reader.next_row().ok()??.data()).then_some(())?;
        }
        let row = reader.next_row().ok()??;
        Some(is_backdrop(row.data().get(..3 * GAP as usize)?) && !is_backdrop(row.data()))
    };
    has_frame().unwrap_or(false)
}

pub fn png(picture: &RgbImage) -> Vec<u8> {
    let mut bytes = vec![];
    let mut encoder = png::Encoder::new(&mut bytes, picture.width(), picture.height());
    encoder.set_color(png::ColorType::Rgb);
    encoder.set_compression(png::Compression::Fast);
    let written = encoder.write_header().and_then(|mut writer| writer.write_image_data(picture));
    written.expect("a picture that is not empty can be written to memory");
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn captions_are_cut_to_their_room_and_spell_out_what_the_font_lacks() {
        let fitted = |text, keeps_end| String::from_iter(fitted(text, 10 * GLYPH, keeps_end));
        assert_eq!(fitted("photos/bees/3.jpg", true), "...s/3.jpg");
        assert_eq!(fitted("epsilon-plus", false), "epsilon...");
        assert_eq!(fitted("e\u{301}猫", false), "é\\u{732b}");
    }
}
