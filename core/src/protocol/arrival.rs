//! Gives each message that arrives to the earliest request that takes it, or to the store.

use super::State;
use super::inflow::{Inflow, Target};
use super::receive::takes_plainly;
use super::request::{Flags, Kind, Phase};
use super::store::Message;
use crate::description::{ENCODED_BYTES_MAX, Encoded};
use crate::link::{Method, TOKEN_BYTES_MAX};
use crate::matching::Key;
use crate::wire::{Credit, Form, Header, Plain};
use crate::{Buffer, Peer, Platform, Status, Violation};

impl Status {
    #[inline(always)]
    pub(super) fn key(&self) -> Key {
        Key::message(self.context, self.peer.slot, self.tag)
    }
}

impl<P: Platform> State<P> {
    /// Says whether the message has taken the last receive that awaited its sender.
    #[inline(always)]
    pub(super) fn handle_plain(
        &mut self,
        slot: u32,
        plain: Plain,
        payload: &[u8],
    ) -> Result<bool, Violation> {
        let (Plain { context, tag }, length) = (plain, payload.len() as u64);
        let (failure, method, cost) = (None, Method::Eager, Credit::small_cost(length as u32));
        let earliest = self.posted.earliest(Key::message(context, slot, tag));
        let peer = &mut self.peers[slot];
        // Each use builds its own, so that the common one is written straight into its record.
        let status = |peer| Status {
            peer,
            context,
            tag,
            length,
            failure,
            method,
        };
        let handle = peer.handle;
        peer.eager_read += 1;
        self.counters.received(length);
        let Some(index) = earliest else {
            return self.keep_plain(handle, plain, payload).map(|()| false);
        };
        let request = &mut self.requests[index];
        match &mut request.buffer {
            Some(buffer)
                if peer.order.is_empty()
                    && !request.flags.intersects(Flags::PINNED | Flags::ELABORATE)
                    && takes_plainly(buffer, length) =>
            {
                buffer.write(0, payload);
                (request.status, request.phase) = (status(handle), Phase::Finished);
                request.flags.insert(Flags::MATCHED);
                let is_followed = request.has(Flags::DETACHED | Flags::WATCHED);
                peer.posted -= u32::from(self.posted.remove(index).source().is_some());
                peer.freed.add(cost);
                let is_served = peer.posted == 0 && !self.posted.has_any_source();
                if is_followed {
                    self.hand_over(index);
                }
                Ok(is_served)
            }
            _ => self
                .arrive(
                    earliest,
                    Message::new(status(handle), cost.blocks),
                    &[],
                    payload,
                )
                .map(|()| true),
        }
    }

    #[inline(never)]
    fn keep_plain(
        &mut self,
        peer: Peer,
        Plain { context, tag }: Plain,
        payload: &[u8],
    ) -> Result<(), Violation> {
        let status = Status::eager(peer, context, tag, payload.len() as u64);
        let message = Message::new(status, Credit::small_cost(payload.len() as u32).blocks);
        let stored = self.store(message)?;
        let message = &mut self.messages[stored];
        match message.tiny.get_mut(..payload.len()) {
            Some(room) => {
                P::Buffer::copy(room, payload);
                message.is_tiny = true;
            }
            None => self.blocks.append(&mut message.chain, payload),
        }
        self.counters.unexpected += 1;
        self.arrived
            .push(stored, Key::message(context, peer.slot, tag), u64::MAX);
        Ok(())
    }

    pub(super) fn handle_envelope(
        &mut self,
        slot: u32,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Violation> {
        let Header {
            form,
            context,
            tag,
            length,
            send,
            failure,
            methods,
            is_on_device,
            description_bytes,
        } = *header;
        let (lent, body) = body
            .split_at_checked(description_bytes.into())
            .ok_or(Violation::Malformed)?;
        let mut copy = heapless::Vec::<u8, ENCODED_BYTES_MAX>::new();
        copy.extend_from_slice(lent).or(Err(Violation::Malformed))?;
        let description = core::hint::black_box(copy.as_slice());
        if !description.is_empty() && !Encoded::is_valid(description, length) {
            return Err(Violation::Malformed);
        }
        let peer = &mut self.peers[slot];
        let (method, body_bytes_max, stored_bytes) = match form {
            _ if peer.inflow.is_some() => return Err(Violation::OutOfTurn),
            Form::Eager => (Method::Eager, length, length),
            _ if is_on_device => (Method::Staged, 0, 0),
            _ => (Method::Chunks, TOKEN_BYTES_MAX as u64, body.len() as u64),
        };
        if body.len() as u64 > body_bytes_max {
            return Err(Violation::Malformed);
        }
        let status = Status {
            peer: peer.handle,
            context,
            tag,
            length,
            failure,
            method,
        };
        let cost = Credit::cost(stored_bytes.saturating_add(description_bytes.into()));
        let mut message = Message::new(status, cost.blocks);
        (message.offered, message.description_bytes) = (methods, description_bytes);
        match form {
            Form::Eager => peer.eager_read += 1,
            Form::Announce => message.send = send,
            Form::Show { pattern, alone } => {
                message.send = send;
                return self.handle_show(&message, description, pattern, alone);
            }
        }
        self.counters.received(length);
        let earliest = self.posted.earliest(status.key());
        self.arrive(earliest, message, description, body)
    }

    /// Gives a message to the earliest receive that takes it, or keeps it as unexpected.
    #[inline(never)]
    fn arrive(
        &mut self,
        mut earliest: Option<u32>,
        message: Message,
        description: &[u8],
        body: &[u8],
    ) -> Result<(), Violation> {
        let (status, cost) = (message.status, message.cost());
        let (slot, is_eager) = (status.peer.slot, message.is_eager());
        while let Some(index) = earliest
            && self.requests[index].kind == Kind::Probe
        {
            self.answer_probe(index, status, description, false);
            earliest = self.posted.earliest(status.key());
        }
        let remaining = if is_eager {
            status.length - body.len() as u64
        } else {
            0
        };
        if let Some(index) = earliest
            && is_eager
            && remaining == 0
            && self.land_whole(index, status, description, body)
        {
            self.refund(slot, cost);
            return Ok(());
        }
        if let Some(index) = earliest
            && is_eager
            && self.requests[index].kind == Kind::Receive
            && self.requests[index]
                .buffer
                .as_ref()
                .is_some_and(|it| !it.is_on_device())
        {
            self.unpost(index);
            self.requests[index].status = status;
            self.begin(index, Phase::Flowing);
            self.peers[slot].inflow = Some(Inflow {
                remaining: status.length,
                target: Target::Receive(index),
            });
            self.refund(slot, cost);
            return self.handle_more(slot, body);
        }
        let (ticket, stored) = (message.send.to_bits(), self.store(message)?);
        let chain = &mut self.messages[stored].chain;
        self.blocks.append(chain, description);
        self.blocks.append(chain, body);
        if remaining > 0 {
            self.peers[slot].inflow = Some(Inflow {
                remaining,
                target: Target::Message(stored),
            });
        }
        if let Some(index) = earliest {
            self.unpost(index);
            self.bind(index, stored);
        } else {
            self.counters.unexpected += 1;
            self.arrived.push(stored, status.key(), ticket);
        }
        Ok(())
    }

    /// Finishes a posted receive, or a claim with a [spare](crate::Engine::lend_spare), with a message
    /// that is all in one frame and suits its buffer, or says `false`.
    #[inline(always)]
    fn land_whole(&mut self, index: u32, status: Status, description: &[u8], body: &[u8]) -> bool {
        let request = &mut self.requests[index];
        let is_claim = request.kind == Kind::Claim;
        let Some(buffer) = request.buffer.as_mut().filter(|buffer| {
            takes_plainly(*buffer, status.length)
                && (!is_claim || buffer.length() == status.length)
                && status.failure.is_none()
                && self.peers[status.peer.slot].order.is_empty()
        }) else {
            return false;
        };
        buffer.write(0, body);
        request.status = status;
        request.flags.insert(Flags::MATCHED);
        if is_claim {
            request.moved = status.length;
            self.descriptions[request.described]
                .description
                .decode(description);
        }
        self.unpost(index);
        self.finish(index);
        true
    }
}
