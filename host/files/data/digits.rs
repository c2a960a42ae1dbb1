//! 5,000 digits from MNIST, inside the program. `digits/README.md` has the credit and licence.

use super::{Part, Wanted, idx};
use crate::files::Parsed;
use crate::files::unpack::unpacked;
use crate::nn::Dataset;

pub fn read(part: Part, wanted: Wanted) -> Parsed<Dataset> {
    let (images, labels): (&[u8], &[u8]) = match part {
        Part::Training => (
            include_bytes!("digits/train-images-idx3-ubyte.gz"),
            include_bytes!("digits/train-labels-idx1-ubyte.gz"),
        ),
        Part::Test => (
            include_bytes!("digits/test-images-idx3-ubyte.gz"),
            include_bytes!("digits/test-labels-idx1-ubyte.gz"),
        ),
    };
    let mut data = idx::read_images(unpacked(images)?)?;
    data.labels =
        wanted.settle(idx::read_labels(unpacked(labels)?, data.sample_count(), wanted.classes))?;
    Ok(data)
}
