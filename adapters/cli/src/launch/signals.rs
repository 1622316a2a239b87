//! Signals, read as a stream of notices instead of being handled.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::libc::SI_KERNEL;
use nix::sys::signal::Signal::{self, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::Pid;

use super::system;

const FORWARDED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// What a signal tells us.
pub enum Notice {
    /// Children have changed state, this one first.
    Child(Option<Pid>),
    /// A signal that is meant for the ranks.
    Forward(Request),
}

/// A signal on its way from the launcher to the ranks.
#[derive(Clone, Copy)]
pub struct Request {
    number: u8,
    /// A key such as Ctrl-C signals the whole process group, so its members have it already.
    pub from_keyboard: bool,
}

impl Request {
    pub fn to_bytes(self) -> [u8; 2] {
        [self.number, self.from_keyboard.into()]
    }

    pub fn from_bytes([number, from_keyboard]: [u8; 2]) -> Self {
        Self {
            number,
            from_keyboard: from_keyboard != 0,
        }
    }

    pub fn signal(self) -> Option<rustix::process::Signal> {
        rustix::process::Signal::from_named_raw(self.number.into())
    }

    pub fn ends_the_job(self) -> bool {
        !matches!(
            Signal::try_from(i32::from(self.number)),
            Ok(SIGUSR1 | SIGUSR2)
        )
    }
}

/// The signals of whichever process reads it, so one serves both sides of a fork.
pub struct Signals {
    descriptor: SignalFd,
    /// What was blocked before, and should be in the ranks.
    pub original_mask: SigSet,
}

impl Signals {
    pub fn take_over() -> Result<Self> {
        system::keep_child_statuses()?;
        // What our caller ignores, as `nohup` does, must not end the job.
        let heeded = FORWARDED.into_iter().filter(|&it| !system::is_ignored(it));
        let mask: SigSet = heeded.chain([SIGCHLD]).collect();
        Ok(Self {
            original_mask: mask.thread_swap_mask(SigmaskHow::SIG_BLOCK)?,
            descriptor: SignalFd::with_flags(&mask, SfdFlags::SFD_CLOEXEC)?,
        })
    }

    /// Waits for a signal.
    pub fn next(&self) -> Result<Notice> {
        let info = loop {
            match self.descriptor.read_signal() {
                Ok(Some(info)) => break info,
                Ok(None) | Err(Errno::EINTR) => {}
                Err(error) => return Err(error).context("cannot wait for a signal"),
            }
        };
        Ok(match Signal::try_from(info.ssi_signo.cast_signed())? {
            SIGCHLD => Notice::Child(Pid::from_raw(info.ssi_pid.cast_signed())),
            signal => Notice::Forward(Request {
                number: signal as u8,
                from_keyboard: info.ssi_code == SI_KERNEL && matches!(signal, SIGINT | SIGQUIT),
            }),
        })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Such as "signal 9 (SIGKILL)".
pub fn name(number: i32) -> String {
    match Signal::try_from(number) {
        Ok(signal) => format!("signal {number} ({signal})"),
        Err(_) => format!("signal {number}"),
    }
}
