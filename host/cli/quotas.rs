//! Living within the quotas that `ulimit` sets. Other systems have none to prepare for.

use crate::Result;

pub fn prepare() -> Result<()> {
    // Past `ulimit -f` a write then fails as on a full disk, where it would kill the program.
    #[cfg(unix)]
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Default::default())
        .expect("SIGXFSZ can be handled");
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    spare_address_space()?;
    Ok(())
}

/// glibc reserves 64 MiB of addresses for each thread, so sixteen cores alone would use up a
/// `ulimit -v` of 1 GB. Under such a quota the threads share, and start while there is room.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn spare_address_space() -> Result<()> {
    let mut quota = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: it only writes to `quota`.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut quota) };
    if quota.rlim_cur == libc::RLIM_INFINITY {
        return Ok(());
    }
    // SAFETY: no other thread has started yet, so none allocates meanwhile.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let no_room = |_| crate::Error::OutOfMemory { on_host: true, bytes: None };
    rayon::ThreadPoolBuilder::new().build_global().map_err(no_room)
}
