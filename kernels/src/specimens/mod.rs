//! Small kernels that test the toolkit itself. They live in this crate to share its build, and no
//! operation launches them.

pub mod atomics;
pub mod faulty;
pub mod numbers;
pub mod parameters;
pub mod slow;
pub mod sound;
