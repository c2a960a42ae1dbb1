//! TIFFs of bytes with a palette. The decoder refuses them, but reads their indices as grey.

use std::io::{Read, Seek, SeekFrom};

use image::{GrayImage, Rgb, RgbImage};

const PHOTOMETRIC: u16 = 262;
const COLOUR_MAP: u16 = 320;

/// Values of [`PHOTOMETRIC`].
const GREY: u8 = 1;
const INDEXED: u32 = 3;

const COLOURS: usize = 256;
const ENTRY_BYTES: u64 = 12;

pub struct Palette([[u8; 3]; COLOURS]);

impl Palette {
    /// The palette, if the first picture has one, and up to `most` bytes of the file with that
    /// picture marked as grey.
    pub fn take(file: &mut (impl Read + Seek), most: u64) -> Option<(Self, Vec<u8>)> {
        let mut read = |at: u64, bytes: &mut [u8]| {
            file.seek(SeekFrom::Start(at)).and_then(|_| file.read_exact(bytes)).ok()
        };
        let mut header = [0; 8];
        read(0, &mut header)?;
        let is_little = header.starts_with(b"II");
        let number = |bytes: &[u8]| {
            let push = |number: u32, &byte: &u8| number << 8 | u32::from(byte);
            if is_little { bytes.iter().rfold(0, push) } else { bytes.iter().fold(0, push) }
        };
        (number(&header[2..4]) == 42).then_some(())?;
        let (directory, mut count) = (u64::from(number(&header[4..])), [0; 2]);
        read(directory, &mut count)?;
        let mut entries = vec![0; number(&count) as usize * ENTRY_BYTES as usize];
        read(directory + 2, &mut entries)?;
        // Each has a tag, a type, a count, and the value or where it lies.
        let entry = |tag: u16| {
            let mut entries = (0..).zip(entries.chunks_exact(ENTRY_BYTES as usize));
            entries.find(|(_, entry)| number(&entry[..2]) == u32::from(tag))
        };
        let ((index, kind), (_, map)) = (entry(PHOTOMETRIC)?, entry(COLOUR_MAP)?);
        (number(&kind[8..10]) == INDEXED && number(&map[4..8]) as usize == 3 * COLOURS)
            .then_some(())?;
        // All reds, then greens, then blues, with 16 bits each.
        let mut shades = [0; 6 * COLOURS];
        read(number(&map[8..]).into(), &mut shades)?;
        let high_byte = |at: usize| shades[2 * at + usize::from(is_little)];
        let colour = |at| [0, 1, 2].map(|channel| high_byte(channel * COLOURS + at));

        let mut bytes = vec![];
        file.rewind().and_then(|()| file.take(most).read_to_end(&mut bytes)).ok()?;
        let value = directory + 2 + index * ENTRY_BYTES + 8 + u64::from(!is_little);
        *bytes.get_mut(value as usize)? = GREY;
        Some((Self(std::array::from_fn(colour)), bytes))
    }

    pub fn applied(&self, indices: GrayImage) -> RgbImage {
        let colour = |x, y| Rgb(self.0[usize::from(indices[(x, y)][0])]);
        RgbImage::from_fn(indices.width(), indices.height(), colour)
    }
}
