//! Saying what to do when the limit on locked memory is in the way.

use std::io;

use rustix::process::{Resource, getrlimit};

const LIMIT: &str = "the limit on locked memory";

/// Whether a reason for declining, this side's or the peer's, is the limit on locked memory.
pub fn blames_memlock(reason: &str) -> bool {
    reason.contains(LIMIT)
}

/// The limit, the need and the fix, if `error` is what the kernel says of too low a limit.
pub fn explain(error: &io::Error, bytes: u64, purpose: &str) -> Option<String> {
    let limit = getrlimit(Resource::Memlock).current?;
    matches!(error.raw_os_error()?, libc::ENOMEM | libc::EPERM).then(|| {
        format!(
            "{LIMIT} is {} KiB, and {purpose} needs {} KiB more; raise it with \
             `ulimit -l unlimited`, systemd's LimitMEMLOCK or Docker's --ulimit memlock=-1",
            limit >> 10,
            bytes.div_ceil(1 << 10)
        )
    })
}
