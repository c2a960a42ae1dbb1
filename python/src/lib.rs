//! `warpsmith._native`, which only the package's own Python calls. It knows nothing of PyTorch or
//! NumPy: an array comes as an address and a shape, for which that Python vouches.

mod call;
mod device;
mod explainer;
mod layers;
mod memory;
mod model;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::Device;
    #[pymodule_export]
    use crate::explainer::{Explainer, Illustrator};
    #[pymodule_export]
    use crate::layers::Launcher;
    #[pymodule_export]
    use crate::model::Model;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
