//! How connections end, and when the buffers of their moves are safe to give back.

use rustix::event::epoll;
use tensorway_core::Cause;
use tensorway_core::link::LinkEvent;

use super::{Port, ShmLink};
use crate::connection::Stage;
use crate::memory::Addressable;

impl<B: Addressable> ShmLink<B> {
    /// Reports a connection's end, and ends the moves whose buffers are safe.
    #[cold]
    pub(super) fn end(&mut self, slot: u32, cause: Cause) {
        let is_forked = self.is_forked();
        let is_reported = |event: &LinkEvent<B>| matches!(event, LinkEvent::Closed { slot: its, .. } if *its == slot);
        let port = &mut self.ports[slot as usize];
        if matches!(port, Port::Connected(it) if it.stage == Stage::Draining) && !is_forked
            || self.events.iter().any(is_reported)
        {
            return;
        }
        match port {
            Port::Connected(connection) if is_forked => {
                if connection.stage != Stage::Draining {
                    self.events.push_back(LinkEvent::Closed { slot, cause });
                }
                connection.moves.forsake(&mut self.events);
                self.vacate(slot);
            }
            Port::Connected(connection) => {
                connection.announce_close();
                self.events.push_back(LinkEvent::Closed { slot, cause });
                connection
                    .moves
                    .abort(&connection.shared, &mut self.events, None);
                self.start_polling(slot);
                self.drain(slot);
            }
            _ => {
                self.events.push_back(LinkEvent::Closed { slot, cause });
                self.vacate(slot);
            }
        }
    }

    /// Lets go of an ended connection once the peer is writing none of this side's buffers.
    pub(super) fn drain(&mut self, slot: u32) {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return;
        };
        let is_peer_gone = connection.has_exited || connection.shared.has_peer_closed();
        connection
            .moves
            .reap(&connection.shared, &mut self.events, is_peer_gone);
        if connection.moves.is_empty() {
            self.vacate(slot);
        }
    }

    fn vacate(&mut self, slot: u32) {
        let (socket, process) =
            match std::mem::replace(&mut self.ports[slot as usize], Port::Vacant) {
                Port::Vacant => return,
                Port::Greeting(greeting) => (greeting.socket, None),
                Port::Connected(connection) => (connection.socket, connection.process),
            };
        if let Some(index) = self.polled.iter().position(|&polled| polled == slot) {
            self.polled.remove(index);
            self.named -= usize::from(index < self.named);
        }
        // Other processes hold these too, so closing them would neither unregister nor hang up.
        if !self.is_forked() {
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
            for descriptor in process.iter().chain([&socket]) {
                let _ = epoll::delete(&self.epoll, descriptor);
            }
        }
    }

    #[cold]
    pub(super) fn end_all(&mut self, cause: Cause) {
        for slot in 0..self.ports.len() as u32 {
            if !matches!(self.ports[slot as usize], Port::Vacant) {
                self.end(slot, cause);
            }
        }
    }
}

impl<B: Addressable> Drop for ShmLink<B> {
    fn drop(&mut self) {
        self.end_all(Cause::Disconnected);
    }
}
