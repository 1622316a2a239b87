//! All that the hub and the driver need of the operating system. The loom models compile those two
//! against another such module, so they take no lock or thread from anywhere else.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
pub use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

pub use super::lock::{Lock, Locked};
use crate::Endpoint;
use crate::bell::Bell;
use crate::endpoint::sleep_on;

/// Between the looks of a driver that nobody relies on. Where it shares a core with the callers,
/// each look costs them tens of microseconds.
pub const REST_INTERVAL: Duration = Duration::from_millis(10);

/// What the driver sleeps on: the endpoint's descriptor, and one that other threads can ring.
pub struct Alarm {
    endpoint: OwnedFd,
    bell: Bell,
}

impl Alarm {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self {
            endpoint: endpoint.as_fd().try_clone_to_owned()?,
            bell: Bell::new()?,
        })
    }

    /// Ends the sleep, or the next one.
    pub fn ring(&self) {
        self.bell.ring();
    }

    /// Says whether something other than the time has ended the sleep.
    pub fn sleep(&self, until: Option<Instant>) -> bool {
        let mut descriptors = [self.endpoint.as_fd(), self.bell.as_fd()]
            .map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        sleep_on(&mut descriptors, until);
        if !descriptors[1].revents().is_empty() {
            self.bell.silence();
        }
        descriptors.iter().any(|it| !it.revents().is_empty())
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
