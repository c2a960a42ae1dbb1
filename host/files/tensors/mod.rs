//! Safetensors files: named tensors of any number type, and text metadata.

mod reader;
mod stream;
mod writer;

pub use self::reader::{Stored, TensorFile};
pub use self::stream::TensorStream;
pub use self::writer::TensorWriter;
