//! Taking a socket, and making a connection of it once the peer's greeting has come.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::epoll::{self, EventData, EventFlags};

use super::{Port, ShmLink};
use crate::connection::system;
use crate::memory::Addressable;
use crate::setup::Greeting;

impl<B: Addressable> ShmLink<B> {
    /// Connects the peer in `slot` over a sequenced-packet Unix socket whose other end is trusted,
    /// and is given to that peer's link. Exactly one of the two `makes_memory`. A failure, now or
    /// later, closes the connection.
    pub fn attach(&mut self, slot: u32, socket: OwnedFd, makes_memory: bool) {
        let greeting = Greeting::send(socket, &self.me, slot, makes_memory)
            .and_then(|greeting| self.register(&greeting.socket, slot).map(|()| greeting));
        match greeting {
            Ok(greeting) => {
                self.ports[slot as usize] = Port::Greeting(greeting);
                self.finish_greeting(slot);
            }
            Err(error) => self.end(slot, system(error)),
        }
    }

    pub(super) fn finish_greeting(&mut self, slot: u32) {
        let Port::Greeting(greeting) = &self.ports[slot as usize] else {
            return;
        };
        let packet = match greeting.receive() {
            Ok(None) => return,
            Ok(Some(packet)) => packet,
            Err(cause) => return self.end(slot, cause),
        };
        let Port::Greeting(greeting) =
            std::mem::replace(&mut self.ports[slot as usize], Port::Vacant)
        else {
            return;
        };
        let connection = greeting
            .finish(packet, &self.me)
            .and_then(|mut connection| {
                connection
                    .process
                    .iter()
                    .try_for_each(|it| self.register(it, slot))
                    .map_err(system)?;
                connection.check_for_exit();
                Ok(connection)
            });
        match connection {
            Ok(connection) => {
                self.ports[slot as usize] = Port::Connected(Box::new(connection));
                self.start_polling(slot);
            }
            Err(cause) => self.end(slot, cause),
        }
    }

    fn register(&self, descriptor: &OwnedFd, slot: u32) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            EventData::new_u64(slot.into()),
            flags,
        )?)
    }
}
