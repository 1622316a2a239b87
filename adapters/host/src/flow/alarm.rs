//! The thread that sleeps on a flow's descriptor for its parked tasks, and does nothing else.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};

use super::remote::Mailbox;
use crate::bell::Bell;
use crate::endpoint::sleep_on;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Rest,
    /// Wake the driver when the descriptor is readable, or at this time.
    Watch(Option<Instant>),
    Stop,
}

struct Orders {
    latest: Mutex<Order>,
    bell: Bell,
}

impl Orders {
    fn lock(&self) -> MutexGuard<'_, Order> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn give(&self, order: Order) {
        if std::mem::replace(&mut *self.lock(), order) != order {
            self.bell.ring();
        }
    }

    fn obey(&self, descriptor: &OwnedFd, mailbox: &Mailbox) {
        loop {
            self.bell.silence();
            mailbox.reminder.silence();
            let (order, grace_end) = (*self.lock(), mailbox.remind());
            let sources = [
                self.bell.as_fd(),
                mailbox.reminder.as_fd(),
                descriptor.as_fd(),
            ];
            let mut sources = sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            match order {
                Order::Stop => return,
                Order::Rest => sleep_on(&mut sources[..2], grace_end),
                Order::Watch(until) => {
                    sleep_on(&mut sources, until.into_iter().chain(grace_end).min());
                    let is_late = until.is_some_and(|until| Instant::now() >= until);
                    let mut latest = self.lock();
                    if (is_late || !sources[2].revents().is_empty()) && *latest != Order::Stop {
                        *latest = Order::Rest;
                        drop(latest);
                        mailbox.wake_driver();
                    }
                }
            }
        }
    }
}

pub(super) struct Alarm {
    orders: Arc<Orders>,
    thread: Option<JoinHandle<()>>,
    process: u32,
}

impl Alarm {
    pub fn start(descriptor: Arc<OwnedFd>, mailbox: Arc<Mailbox>) -> io::Result<Self> {
        let (latest, bell) = (Mutex::new(Order::Rest), Bell::new()?);
        let orders = Arc::new(Orders { latest, bell });
        let (builder, theirs) = (std::thread::Builder::new(), Arc::clone(&orders));
        let builder = builder.name("tensorway-flow".into());
        let thread = builder.spawn(move || theirs.obey(&descriptor, &mailbox))?;
        Ok(Self {
            orders,
            thread: Some(thread),
            process: std::process::id(),
        })
    }

    /// Has the driver woken once, when the descriptor is readable or the time has come.
    pub fn set(&self, until: Option<Instant>) {
        self.orders.give(Order::Watch(until));
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // A forked child has no such thread.
        if self.process == std::process::id() {
            self.orders.give(Order::Stop);
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
