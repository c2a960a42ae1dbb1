//! Calls into the library: without the GIL, and with every failure as a Python exception.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use warpsmith::{Error, Result};

/// Does `work` on this thread.
pub fn detached<R: Send>(py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    match py.detach(|| catch_unwind(AssertUnwindSafe(work))) {
        Ok(outcome) => outcome.map_err(exception),
        // PyO3's own exception for a panic would pass through `except Exception`.
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
            Err(PyRuntimeError::new_err(format!("a bug in warpsmith: {text}")))
        }
    }
}

/// Does `work`, which may compute on the host's cores.
pub fn in_parallel<R: Send>(py: Python, work: impl FnOnce() -> Result<R> + Send) -> PyResult<R> {
    let pool = thread_pool(py)?;
    detached(py, || pool.install(work))
}

/// A forked child, such as a `DataLoader`'s worker, would wait for ever for the threads of rayon's
/// global pool. So each process has its own. The GIL keeps a fork from finding the lock taken.
fn thread_pool(_: Python) -> PyResult<Arc<ThreadPool>> {
    static POOL: Mutex<Option<(u32, Arc<ThreadPool>)>> = Mutex::new(None);
    let (mut slot, process) =
        (POOL.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    if let Some((_, pool)) = slot.as_ref().filter(|(owner, _)| *owner == process) {
        return Ok(pool.clone());
    }
    let pool = ThreadPoolBuilder::new().build().map(Arc::new);
    let pool = pool.map_err(|cause| PyRuntimeError::new_err(cause.to_string()))?;
    // Dropping the parent's pool would take locks that its threads may hold.
    std::mem::forget(slot.replace((process, pool.clone())));
    Ok(pool)
}

fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Invalid(_) => PyValueError::new_err(message),
        Error::File { cause, .. } if cause.kind() == io::ErrorKind::InvalidData => {
            PyValueError::new_err(message)
        }
        Error::File { cause, .. } => io::Error::new(cause.kind(), message).into(),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}
