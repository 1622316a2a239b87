//! All that the hub and the driver need of the operating system. The loom models compile those two
//! against another such module, so they take no lock or thread from anywhere else.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::task::Wake;
pub use std::thread;
use std::time::Instant;

use rustix::event::{EventfdFlags, PollFd, PollFlags};

pub use super::lock::{Lock, Locked};
use crate::Endpoint;
use crate::endpoint::sleep_on;

/// What the driver sleeps on: the endpoint's descriptor, and one that other threads can ring.
pub struct Alarm {
    endpoint: OwnedFd,
    bell: OwnedFd,
}

impl Alarm {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self {
            endpoint: endpoint.as_fd().try_clone_to_owned()?,
            bell: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
        })
    }

    /// Ends the sleep, or the next one.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }

    /// Says whether something other than the time has ended the sleep.
    pub fn sleep(&self, until: Option<Instant>) -> bool {
        let mut descriptors = [&self.endpoint, &self.bell].map(|it| PollFd::new(it, PollFlags::IN));
        sleep_on(&mut descriptors, until);
        if !descriptors[1].revents().is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
        descriptors.iter().any(|it| !it.revents().is_empty())
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
