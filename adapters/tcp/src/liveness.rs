//! Telling a silent network from a peer that only does not poll.
//!
//! A live peer's kernel answers for it, even with a full window. On an idle connection this side's
//! kernel asks, with keepalive probes. With bytes outstanding it would retry for a quarter of an
//! hour, so the link watches for answers itself. `TCP_USER_TIMEOUT` would do that too, but it also
//! ends a connection whose window stays shut.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::net::sockopt;
use tensorway_core::Time;

use crate::system::{Answers, answers, cap_backoff};

/// How many times in each timeout a connection with bytes outstanding is looked at.
pub const CHECKS: u32 = 8;
const KEEPALIVE_PROBES: u32 = 3;

/// Has the kernel end an idle connection that gives no answer for about `timeout`.
pub fn keep_alive(socket: BorrowedFd<'_>, timeout: Duration) -> rustix::io::Result<()> {
    const SECONDS_MAX: u64 = i16::MAX as u64;
    let seconds = (timeout / (KEEPALIVE_PROBES + 1)).as_secs();
    let interval = Duration::from_secs(seconds.clamp(1, SECONDS_MAX));
    cap_backoff(socket, interval);
    sockopt::set_tcp_keepidle(socket, interval)?;
    sockopt::set_tcp_keepintvl(socket, interval)?;
    sockopt::set_tcp_keepcnt(socket, KEEPALIVE_PROBES)?;
    sockopt::set_socket_keepalive(socket, true)
}

/// What has been heard of a peer since this side began to write.
#[derive(Default)]
pub struct Vigil {
    /// The count of its segments, and when that was first seen.
    heard: Option<(u32, Time)>,
    was_unanswered: bool,
}

impl Vigil {
    /// Whether the peer's kernel has been asked, and has said nothing for `timeout`.
    pub fn finds_silence(&mut self, socket: BorrowedFd<'_>, now: Time, timeout: Duration) -> bool {
        answers(socket).is_ok_and(|answers| self.judge(&answers, now, timeout))
    }

    fn judge(&mut self, answers: &Answers, now: Time, timeout: Duration) -> bool {
        self.heard.take_if(|it| it.0 != answers.segments_in);
        let (_, since) = *self.heard.get_or_insert((answers.segments_in, now));
        // Probes of a shut window grow further apart than any timeout, so silence alone is no sign.
        let is_unanswered = answers.probes >= 2
            || answers.retransmits > 0
                && answers.since_data_sent_ms < answers.since_acknowledgement_ms;
        // At one look, the answer may just be on its way.
        let was_unanswered = std::mem::replace(&mut self.was_unanswered, is_unanswered);
        let silence = Duration::from_nanos(now.0.saturating_sub(since.0));
        is_unanswered && was_unanswered && silence >= timeout
    }
}
