//! Reading a file that may be gzipped, as a stream.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Take};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// A gzip stream may unpack to this many bytes, or to [`MAX_RATIO`] for each packed byte.
const ALLOWANCE: u64 = 48 << 20;

/// Three times what MNIST reaches in its most wasteful text form.
const MAX_RATIO: u64 = 150;

const BUFFER: usize = 1 << 16;

/// The contents of a file, unpacked if it is gzipped.
pub fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    unpacked(File::open(path)?)
}

pub fn unpacked(source: impl Read + 'static) -> io::Result<Box<dyn BufRead>> {
    let mut source = BufReader::with_capacity(BUFFER, source);
    if !source.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
        return Ok(Box::new(source));
    }
    let decoder = MultiGzDecoder::new(source.take(u64::MAX));
    let gzip = Gzip { decoder, unpacked: 0, ahead: Cursor::default() };
    Ok(Box::new(BufReader::with_capacity(BUFFER, gzip)))
}

/// A text without its byte-order mark, and as UTF-8 if the mark said UTF-16.
pub fn text(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

struct Gzip<R> {
    /// The `Take` only counts the packed bytes.
    decoder: MultiGzDecoder<Take<R>>,
    unpacked: u64,
    /// What has been unpacked, but not yet read.
    ahead: Cursor<Vec<u8>>,
}

impl<R: BufRead> Gzip<R> {
    fn is_past_ratio(&self) -> bool {
        let packed = u64::MAX - self.decoder.get_ref().limit();
        self.unpacked > MAX_RATIO * packed
    }

    fn unpack(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.decoder.read(buffer).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::other("is cut off: its gzip stream ends early"),
            _ => io::Error::other(format!("cannot be unpacked: {error}")),
        })?;
        self.unpacked += count as u64;
        if self.unpacked > ALLOWANCE && self.is_past_ratio() {
            return Err(io::Error::other(format!(
                "unpacks to more than {MAX_RATIO} times its size, which is the limit; if it is \
                 real data, gunzip it first"
            )));
        }
        Ok(count)
    }

    /// Unpacking is far quicker than parsing, so a stream that heads for the limit is followed
    /// there first.
    fn look_ahead(&mut self) -> io::Result<Vec<u8>> {
        let mut ahead = vec![];
        while self.is_past_ratio() {
            let mut buffer = [0; BUFFER];
            match self.unpack(&mut buffer)? {
                0 => break,
                count => ahead.extend_from_slice(&buffer[..count]),
            }
        }
        Ok(ahead)
    }
}

impl<R: BufRead> Read for Gzip<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.fill_buf()?.is_empty() {
            self.ahead = Cursor::new(self.look_ahead()?);
        }
        match self.ahead.read(buffer)? {
            0 => self.unpack(buffer),
            count => Ok(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::tests::gzip;

    #[test]
    fn a_sparse_stream_within_the_allowance_comes_back_whole() {
        let bytes = [vec![0; 1 << 20], (0..=255).collect(), vec![7; 1 << 20]].concat();
        let mut found = vec![];
        unpacked(Cursor::new(gzip(&bytes))).unwrap().read_to_end(&mut found).unwrap();
        assert!(found == bytes);
    }

    #[test]
    fn a_stream_past_the_limit_is_refused_before_much_of_it_is_read() {
        let mut source = unpacked(Cursor::new(gzip(&[0; 1 << 20]).repeat(4000))).unwrap();
        let mut found = vec![];
        let message = source.read_to_end(&mut found).unwrap_err().to_string();
        assert!(message.contains("150 times its size") && found.len() < 1 << 20, "{message}");
    }
}
