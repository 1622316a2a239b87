//! The link to peers on serial ports and stream sockets: the core's [`Serial`] for each of them.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{SendFlags, SocketType, sockopt};
use rustix::termios::{self, ControlModes, InputModes, OptionalActions};
use tensorway_bootstrap::{Lineage, Socket};
use tensorway_core::link::{ByteStream, SERIAL_TERMS, Serial};

use crate::endpoint::sleep_on;
use crate::link::{ForeignLink, Link, LinkEvent, Progress, Terms, Time};
use crate::{Buffer, Cause};

/// For each direction of each stream.
const ROOM_BYTES: usize = 64 << 10;
/// How long dropping the link waits for the streams to take their last bytes.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);

/// A descriptor that does not block.
pub(crate) struct Port {
    descriptor: Socket,
    is_terminal: bool,
    lineage: Lineage,
}

impl Port {
    fn attempt(
        &self,
        mut call: impl FnMut(&Socket) -> rustix::io::Result<usize>,
    ) -> Result<usize, Cause> {
        if self.lineage.is_child() {
            return Err(Cause::Forked);
        }
        match rustix::io::retry_on_intr(|| call(&self.descriptor)) {
            Ok(0) | Err(Errno::PIPE | Errno::CONNRESET | Errno::IO) => Err(Cause::Died),
            Ok(count) => Ok(count),
            Err(Errno::AGAIN) => Ok(0),
            Err(error) => Err(Cause::System(error.raw_os_error())),
        }
    }
}

impl ByteStream for Port {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Cause> {
        self.attempt(|it| rustix::io::read(it, &mut *into))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Cause> {
        self.attempt(|it| match self.is_terminal {
            true => rustix::io::write(it, from),
            false => rustix::net::send(it, from, SendFlags::NOSIGNAL),
        })
    }
}

/// By default a terminal echoes, edits lines, translates some bytes and swallows others.
fn make_raw(terminal: &OwnedFd) -> rustix::io::Result<()> {
    let mut settings = termios::tcgetattr(terminal)?;
    settings.make_raw();
    settings.input_modes -= InputModes::IXOFF;
    settings.control_modes |= ControlModes::CREAD;
    termios::tcsetattr(terminal, OptionalActions::Now, &settings)
}

pub(crate) struct Streams {
    /// At most one for each slot. One that has ended stays until it has written its last bytes.
    serials: Vec<Serial<Port, Box<[u8]>>>,
    /// Edge-triggered, because a stream nearly always has room.
    epoll: OwnedFd,
    lineage: Lineage,
}

impl Streams {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            serials: Vec::new(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            lineage: Lineage::new()?,
        })
    }

    pub fn open(&self, descriptor: OwnedFd) -> io::Result<Port> {
        let is_terminal = termios::isatty(&descriptor);
        if is_terminal {
            make_raw(&descriptor)?;
        } else if sockopt::socket_type(&descriptor) == Ok(SocketType::STREAM) {
            // Only TCP holds short writes back, and other sockets refuse the option.
            let _ = sockopt::set_tcp_nodelay(&descriptor, true);
        } else {
            let reason = "it is neither a serial port nor a stream socket";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, reason));
        }
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        match epoll::add(&self.epoll, &descriptor, EventData::new_u64(0), interest) {
            // An earlier stream's entry stays for as long as the caller has a copy of its descriptor.
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Port {
            descriptor: descriptor.into(),
            is_terminal,
            lineage: self.lineage,
        })
    }

    pub fn attach(&mut self, slot: u32, port: Port) {
        self.serials.retain(|it| it.slot() != slot);
        let rooms = std::array::from_fn(|_| vec![0; ROOM_BYTES].into());
        self.serials.push(Serial::new(port, slot, rooms));
    }

    fn get(&self, slot: u32) -> Option<&dyn Link<Buffer>> {
        Some(self.serials.iter().find(|it| it.slot() == slot)?)
    }

    fn get_mut(&mut self, slot: u32) -> Option<&mut dyn Link<Buffer>> {
        Some(self.serials.iter_mut().find(|it| it.slot() == slot)?)
    }

    fn all(&mut self) -> impl Iterator<Item = &mut impl Link<Buffer>> {
        self.serials.iter_mut()
    }
}

impl Link<Buffer> for Streams {
    fn terms(&self) -> Terms {
        SERIAL_TERMS
    }

    fn poll(&mut self, now: Time) -> Progress {
        let each = self.all().map(|it| it.poll(now));
        each.fold(Progress::IDLE, Progress::and)
    }

    fn next_ready(&mut self) -> Option<u32> {
        self.all().find_map(Link::next_ready)
    }

    fn next_event(&mut self) -> Option<LinkEvent<Buffer>> {
        let event = self.all().find_map(Link::next_event);
        self.serials.retain(|it| !it.is_spent());
        event
    }

    fn peek(&mut self, slot: u32) -> Option<&[u8]> {
        self.get_mut(slot)?.peek(slot)
    }

    fn consume(&mut self, slot: u32) {
        if let Some(serial) = self.get_mut(slot) {
            serial.consume(slot);
        }
    }

    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]> {
        self.get_mut(slot)?.lend(slot, length)
    }

    fn commit(&mut self, slot: u32, length: usize) {
        if let Some(serial) = self.get_mut(slot) {
            serial.commit(slot, length);
        }
    }

    fn gathers(&self) -> bool {
        true
    }

    fn gathered(&self, slot: u32) -> Option<u64> {
        self.get(slot)?.gathered(slot)
    }

    fn flush(&mut self, slot: u32) -> u64 {
        self.get_mut(slot).map_or(0, |it| it.flush(slot))
    }

    fn is_flushed(&self, slot: u32) -> bool {
        self.gathered(slot).is_none()
    }

    fn close(&mut self, slot: u32) {
        if let Some(serial) = self.get_mut(slot) {
            serial.close(slot);
        }
    }
}

#[allow(unsafe_code)]
// SAFETY: it has frames alone.
unsafe impl ForeignLink for Streams {
    fn name(&self) -> &'static str {
        "stream"
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn prepare_sleep(&mut self) {
        let (mut events, at_once) = ([MaybeUninit::uninit(); 16], Timespec::default());
        // A forked child shares the set, and must not take its parent's signals.
        while !self.lineage.is_child()
            && epoll::wait(&self.epoll, &mut events, Some(&at_once)).is_ok_and(|it| it.1.is_empty())
        {
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        for serial in &mut self.serials {
            Link::<Buffer>::close(serial, serial.slot());
        }
        let deadline = Instant::now() + DROP_TIMEOUT;
        loop {
            self.prepare_sleep();
            let progress = self.poll(Time(0));
            while self.next_event().is_some() {}
            if self.serials.is_empty() || Instant::now() >= deadline {
                return;
            }
            if progress != Progress::Busy {
                sleep_on(
                    &mut [PollFd::new(&self.epoll, PollFlags::IN)],
                    Some(deadline),
                );
            }
        }
    }
}
