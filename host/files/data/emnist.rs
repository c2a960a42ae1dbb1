//! EMNIST's IDX and CSV files, which hold each picture column after column.

use std::path::Path;

use crate::files::{Parsed, name_of};
use crate::nn::{Dataset, Emnist, Reading, Samples, Shape, channels_first};

/// Stands the pictures upright, if the file's name is EMNIST's and the model takes them so.
pub fn oriented(
    mut data: Dataset,
    path: &Path,
    reading: &Reading,
    notes: &mut Vec<String>,
) -> Parsed<Dataset> {
    let is_emnist = name_of(path).to_lowercase().starts_with("emnist");
    let (Samples::Pixels(pixels), Some(Shape { channels: 1, height, width }), true) =
        (&mut data.samples, data.shape.as_picture(), is_emnist)
    else {
        return Ok(data);
    };
    match reading.emnist {
        Some(Emnist::Upright) if height == width => {
            for picture in pixels.chunks_exact_mut(height * width) {
                let upright = channels_first(picture, height, width, |pixel| pixel)?;
                picture.copy_from_slice(&upright);
            }
        }
        Some(_) => {}
        None => notes.push(
            "EMNIST's pictures are stored transposed, and stay so, since the model does not record \
             how it read them. If it learned from upright pictures, add --emnist upright"
                .into(),
        ),
    }
    Ok(data)
}
