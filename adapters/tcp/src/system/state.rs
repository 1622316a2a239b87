//! What the kernel knows about a connection.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

/// `TCP_RTO_MAX_MS`, from Linux 6.15.
const RETRY_MS_MAX: libc::c_int = 44;

/// The start of Linux's `tcp_info`, which the C libraries declare to different lengths.
#[repr(C)]
#[derive(Default)]
pub struct Answers {
    _state: [u8; 2],
    /// Timeouts in a row of the oldest unacknowledged segment.
    pub retransmits: u8,
    /// Keepalive or window probes since the last acknowledgement.
    pub probes: u8,
    _before_times: [u32; 10],
    pub since_data_sent_ms: u32,
    _between_times: [u32; 2],
    pub since_acknowledgement_ms: u32,
    _metrics: [u32; 20],
    /// Every segment that has arrived, probes included.
    pub segments_in: u32,
}

const _: () = assert!(std::mem::offset_of!(Answers, segments_in) == 140);

pub fn answers(socket: BorrowedFd<'_>) -> io::Result<Answers> {
    let (mut answers, mut length) = (Answers::default(), size_of::<Answers>() as libc::socklen_t);
    let (socket, into) = (socket.as_raw_fd(), (&raw mut answers).cast());
    // SAFETY: the kernel writes at most `length` bytes, and any bytes are valid there.
    let status =
        unsafe { libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut length) };
    if status == 0 {
        Ok(answers)
    } else {
        Err(io::Error::last_os_error())
    }
}

/// How much of what was written the peer's kernel has yet to acknowledge.
pub fn unacknowledged_bytes(socket: BorrowedFd<'_>) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request writes one integer, or nothing if it fails.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    bytes as usize
}

/// Limits the time between retransmissions and between window probes, where the kernel can.
pub fn cap_backoff(socket: BorrowedFd<'_>, longest: Duration) {
    let value = longest.as_millis().clamp(1_000, 120_000) as libc::c_int;
    let (from, length) = ((&raw const value).cast(), size_of_val(&value) as _);
    let socket = socket.as_raw_fd();
    // SAFETY: the kernel reads `length` bytes.
    unsafe { libc::setsockopt(socket, libc::IPPROTO_TCP, RETRY_MS_MAX, from, length) };
}
