//! Kernels from someone else's PTX.

use std::fmt;
use std::sync::Arc;

use crate::{Arguments, Context, Error, Grid, Result, Stream, cuda, graph};

/// PTX from anywhere, such as from `nvcc -ptx`. Only a GPU runs it. To drop the last clone waits for
/// the whole GPU.
#[derive(Clone)]
pub struct Module(Arc<cuda::ForeignModule>);

impl Module {
    /// Has the driver compile it.
    pub fn from_ptx(context: &Context, ptx: &str) -> Result<Self> {
        let no_gpu = || Error::Unavailable("the emulator runs Rust, and not PTX".into());
        let gpu = context.gpu.clone().ok_or_else(no_gpu)?;
        Ok(Self(Arc::new(cuda::ForeignModule::load(
            gpu,
            without_nul(ptx.trim_end_matches('\0'))?,
        )?)))
    }

    /// Queues the kernel with this name in the PTX. `P` is the tuple of its parameters' types, in
    /// which an `Input` or an `Output` stands for a pointer:
    ///
    /// ```ignore
    /// module.launch::<(Input<f32>, Output<f32>, u32), _>(&stream, "scale", grid, (&x, &mut y, len))
    /// ```
    ///
    /// # Safety
    /// Those are the kernel's parameters. The rest is as for [`Stream::launch`].
    pub unsafe fn launch<P, A: Arguments<P>>(
        &self,
        stream: &Stream,
        name: &str,
        grid: Grid,
        arguments: A,
    ) -> Result<()> {
        let is_own = stream.context().gpu.as_ref().is_some_and(|gpu| Arc::ptr_eq(gpu, &self.0.gpu));
        let other = || {
            Error::Invalid(format!("cannot launch kernel {name} on a stream of another context"))
        };
        let queue = stream.queue().filter(|_| is_own).ok_or_else(other)?;
        grid.check_sizes(without_nul(name)?, u32::MAX, stream.context().tier())?;
        graph::keep_alive(&self.0);
        let parameters = arguments.into_parameters();
        // SAFETY: the caller's promise. Of an array the driver reads only the pointer, which is
        // first.
        stream.enqueue("launch", || unsafe {
            self.0.launch(queue, name, grid, &mut A::addresses(&parameters))
        })
    }
}

fn without_nul(text: &str) -> Result<&str> {
    let refusal = || Error::Invalid("PTX and the names in it are text, and hold no NUL".into());
    (!text.contains('\0')).then_some(text).ok_or_else(refusal)
}

impl Drop for Module {
    /// A graph that is being recorded must not hold the unloading.
    fn drop(&mut self) {
        graph::keep_alive(&self.0);
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Module").finish_non_exhaustive()
    }
}
