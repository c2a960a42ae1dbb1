//! Reading, computing and writing at the same time, each a batch apart.

use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;
use std::{panic, thread};

use super::interrupt;
use crate::{Error, Result};

/// Passes what `read` gives through `compute`, on this thread, to `write`, in order. At most one
/// batch waits between two stages. All stop when one fails, when `write` has had enough, or after
/// a [deferred](interrupt::defer) Ctrl-C, which lets only the batch that is being computed through.
pub fn run<A: Send, B: Send>(
    mut read: impl FnMut() -> Result<Option<A>> + Send,
    mut compute: impl FnMut(A) -> Result<B>,
    mut write: impl FnMut(B) -> Result<ControlFlow<()>> + Send,
) -> Result<()> {
    let no_thread = |_| Error::OutOfMemory { on_host: true, bytes: None };
    thread::scope(|scope| {
        // A stage that ends drops its ends of the channels, which ends its neighbours.
        let ((to_compute, from_read), (to_write, from_compute)) =
            (sync_channel(1), sync_channel(1));
        let reading = move || {
            while let Some(batch) = read().transpose() {
                if to_compute.send(batch).is_err() {
                    break;
                }
            }
        };
        let writing = move || {
            for batch in from_compute {
                if write(batch)?.is_break() {
                    break;
                }
            }
            Ok(())
        };
        thread::Builder::new().spawn_scoped(scope, reading).map_err(no_thread)?;
        let writer = thread::Builder::new().spawn_scoped(scope, writing).map_err(no_thread)?;
        let computing = move || {
            for batch in from_read.into_iter().take_while(|_| !interrupt::requested()) {
                if to_write.send(compute(batch?)?).is_err() {
                    break;
                }
            }
            Ok(())
        };
        let computed = computing();
        writer.join().unwrap_or_else(|cause| panic::resume_unwind(cause)).and(computed)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endless_reader_stays_a_few_batches_ahead_and_stops_with_any_stage() {
        for (failing, expected) in [("read", 20), ("compute", 20), ("write", 20), ("", 31)] {
            let step = |stage: &str, batch: usize| match stage == failing && batch == 20 {
                true => Err(Error::Invalid(stage.into())),
                false => Ok(batch),
            };
            let (mut batches, mut written) = (0.., vec![]);
            let outcome = run(
                || batches.next().map(|batch| step("read", batch)).transpose(),
                |batch| step("compute", batch),
                |batch| {
                    written.push(step("write", batch)?);
                    Ok(if batch < 30 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
                },
            );
            assert_eq!(outcome.err().map(|error| error.to_string()).unwrap_or_default(), failing);
            assert_eq!(written, Vec::from_iter(0..expected));
            assert!(batches.start <= expected + 5, "{failing}: {}", batches.start);
        }
    }
}
