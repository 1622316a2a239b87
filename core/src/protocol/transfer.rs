//! Granted transfers: chunks in frames, and moves that a link carries out.

use super::State;
use super::outbound::{Outlet, Stalled};
use super::peer::Work;
use super::request::{Debt, Flags, Kind, Phase};
use crate::link::{Link, Method, Move, Token};
use crate::wire::{DATA_BYTES, FIELDS_BYTES_MAX, Frame, Grant};
use crate::{Buffer, Error, Platform, RequestId, Violation};

impl<P: Platform> State<P> {
    pub(crate) fn grant(&self, index: u32, method: Method, token: Token) -> Grant {
        let request = &self.requests[index];
        let (send, total, window) = (request.remote, request.total, request.window);
        Grant {
            send,
            receive: self.id(index),
            total,
            window,
            method,
            token,
        }
    }

    /// Chooses a method for each matched receive in turn, and grants it.
    pub(super) fn accept_moves(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let slot = outlet.slot;
        while let Some(index) = self.peers[slot].work[Work::Accept as usize].first() {
            outlet.reserve(FIELDS_BYTES_MAX)?;
            if self.has_operation(index) {
                match self.accept_direct(outlet, index)? {
                    true => continue,
                    false => break,
                }
            }
            let (id, offer) = (self.id(index), self.offer_for(index));
            let request = &mut self.requests[index];
            let length = request.total;
            let methods = outlet
                .link
                .methods(slot, &offer, request.buffer_mut(), length);
            let method = (methods & offer.methods).best();
            if method == Method::Chunks {
                self.set_work(index, None);
                self.grant_chunks(index, length);
                continue;
            }
            let part = Move {
                id,
                method,
                length,
                buffer: request.lend(),
            };
            let token = match outlet.link.accept(slot, part, &offer) {
                Ok(token) => token,
                Err(buffer) => {
                    request.restore(buffer);
                    break;
                }
            };
            (request.phase, request.status.method, request.window) =
                (Phase::Moving, method, length);
            self.counters.moves += 1;
            self.set_work(index, None);
            self.set_debt(index, None);
            self.drop_message_of(index);
            // Room was reserved, so this fails only on a link that has closed.
            outlet.write(&Frame::Grant(self.grant(index, method, token)))?;
        }
        Ok(())
    }

    /// The index of a send that the peer may answer: one that is announced or shown.
    pub(crate) fn answerable(&self, slot: u32, id: RequestId) -> Result<Option<u32>, Violation> {
        let Some(index) = self.named(slot, id) else {
            return Ok(None);
        };
        let request = &self.requests[index];
        let is_known = request.phase == Phase::Announced || request.has(Flags::SHOWN);
        if is_known {
            Ok(Some(index))
        } else {
            Err(Violation::OutOfTurn)
        }
    }

    pub(super) fn handle_grant(
        &mut self,
        link: &mut P::Link,
        slot: u32,
        grant: &Grant,
    ) -> Result<(), Violation> {
        let Grant {
            send,
            receive,
            total,
            window,
            method,
            ref token,
        } = *grant;
        if let Some(index) = self.granted_in_channel(slot, grant) {
            return self.handle_chunk_grant(link, index, grant);
        }
        let Some(index) = self.named(slot, send) else {
            return Ok(());
        };
        let request = &self.requests[index];
        if (request.kind, request.phase) == (Kind::Send, Phase::Chunking) {
            return self.widen(index, window);
        }
        self.answerable(slot, send)?;
        let is_move = request.offered.has(method) && total > 0;
        if total > request.status.length || !is_move && method != Method::Chunks {
            return Err(Violation::Malformed);
        }
        self.note_grant(index, receive, total, method);
        let request = &mut self.requests[index];
        // The peer may be reading an offer that could not be revoked, and only a move's end says
        // when it has stopped.
        let is_abandoned = request.has(Flags::ABANDONED);
        if is_abandoned && !(is_move && request.has(Flags::OFFERED)) {
            self.give_up(index, Error::Abandoned);
        } else if total == 0 {
            self.end(index, None);
        } else if is_move {
            let part = Move {
                id: send,
                method,
                length: total,
                buffer: request.lend(),
            };
            if let Err(buffer) = link.start(slot, part, token) {
                request.restore(buffer);
                return Err(Violation::Malformed);
            }
            request.phase = Phase::Moving;
            self.counters.moves += 1;
            if is_abandoned {
                link.abort(slot, send);
                self.give_up(index, Error::Abandoned);
            }
            self.take_link_events(link);
        } else {
            request.phase = Phase::Chunking;
            request.flags.remove(Flags::OFFERED);
            return self.widen(index, window);
        }
        Ok(())
    }

    /// Notes that a send has been matched, and how many of its bytes the receiver wants.
    pub(crate) fn note_grant(
        &mut self,
        index: u32,
        receive: RequestId,
        total: u64,
        method: Method,
    ) {
        self.take_held(index);
        self.set_debt(index, None);
        let request = &mut self.requests[index];
        (request.remote, request.total, request.window) = (receive, total, 0);
        request.status.method = method;
    }

    fn widen(&mut self, index: u32, window: u64) -> Result<(), Violation> {
        let request = &mut self.requests[index];
        if window <= request.window || window > request.total {
            return Err(Violation::Malformed);
        }
        request.window = window;
        if self.has_operation(index) {
            self.grant_plainly(index);
        } else if self.requests[index].work.is_none() {
            self.set_work(index, Some(Work::Chunk));
        }
        Ok(())
    }

    /// Writes granted chunks, one from each send in turn.
    pub(super) fn write_chunks(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        while let Some(index) = self.peers[outlet.slot].work[Work::Chunk as usize].first() {
            if self.has_operation(index) {
                self.write_staged(outlet, index)?;
                continue;
            }
            let request = &mut self.requests[index];
            let position = request.moved;
            let bytes =
                (request.window - position).min((outlet.frame_bytes_max - DATA_BYTES) as u64);
            let frame = Frame::Data {
                receive: request.remote,
                position,
            };
            let fill = |room: &mut [u8]| request.buffer_mut().read(position, room);
            outlet.write_with(&frame, bytes as usize, fill)?;
            self.advance_send(outlet, index, bytes);
        }
        Ok(())
    }

    /// Counts bytes as sent, and puts the send at the back of the line if it has more.
    fn advance_send(&mut self, outlet: &Outlet<'_, P>, index: u32, bytes: u64) {
        let request = &mut self.requests[index];
        request.moved += bytes;
        if request.moved == request.total {
            self.end_written(outlet, index);
        } else {
            let has_more = request.moved < request.window;
            self.set_work(index, has_more.then_some(Work::Chunk));
        }
    }

    pub(super) fn handle_data(
        &mut self,
        slot: u32,
        receive: RequestId,
        position: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let Some(index) = self.named(slot, receive) else {
            return Ok(());
        };
        if self.has_operation(index) {
            return self.handle_chunk_data(index, position, bytes);
        }
        let request = &mut self.requests[index];
        let is_granted = (request.kind, request.phase) == (Kind::Receive, Phase::Chunking)
            && position == request.moved
            && (1..=request.window - position).contains(&(bytes.len() as u64));
        if !is_granted {
            return Err(Violation::OutOfTurn);
        }
        request.moved += bytes.len() as u64;
        request.buffer_mut().write(position, bytes);
        if request.moved == request.total {
            self.end(index, None);
        }
        Ok(())
    }

    pub(super) fn handle_moved(&mut self, id: RequestId, buffer: P::Buffer, finished: bool) {
        let request = &mut self.requests[id.slot];
        request.restore(buffer);
        request.flags.remove(Flags::OFFERED);
        match request.phase {
            Phase::Moving if finished => {
                request.moved = request.total;
                self.end(id.slot, None);
            }
            Phase::Moving => {
                let peer = &self.peers[request.slot()];
                let error = peer.loss().unwrap_or(Error::Aborted(peer.handle));
                self.end(id.slot, Some(error));
            }
            _ => self.settle(id.slot),
        }
    }

    /// Ends this side of a matched transfer, and tells the other side.
    pub(crate) fn give_up(&mut self, index: u32, error: Error) {
        self.owe_abort(index);
        self.end(index, Some(error));
    }

    /// Has the other side of a matched transfer told that this one gives up, if it still waits.
    pub(crate) fn owe_abort(&mut self, index: u32) {
        let request = &self.requests[index];
        let has_remote = request.status.method != Method::Eager;
        if has_remote && self.peers[request.slot()].loss().is_none() {
            self.set_debt(index, Some(Debt::Abort));
        }
    }

    pub(super) fn handle_abort(&mut self, link: &mut P::Link, slot: u32, id: RequestId) {
        if self.has_operations() {
            self.handle_abort_in_channel(slot, id);
        }
        let Some(index) = self.named(slot, id) else {
            return;
        };
        let request = &self.requests[index];
        // An eager message is given up with a Cut, and an unshown send has no other side yet.
        if request.status.method == Method::Eager && !request.has(Flags::SHOWN) {
            return;
        }
        if request.phase == Phase::Moving {
            link.abort(slot, id);
        }
        self.set_debt(index, None);
        self.end(index, Some(Error::Aborted(self.peers[slot].handle)));
    }
}
