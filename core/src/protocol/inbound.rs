//! Reads frames, and matches the envelopes among them.

use super::State;
use super::outbound::{BUDGET_BYTES, FRAME_COST};
use super::peer::{Courtesies, Life};
use super::receive::takes_plainly;
use super::request::{Flags, Kind, Phase};
use super::store::Message;
use crate::collections::some;
use crate::link::{Link, Method, Step, TOKEN_BYTES_MAX};
use crate::matching::Key;
use crate::tensor::{ENCODED_BYTES_MAX, Encoded};
use crate::wire::{Credit, Form, Frame, Header, MORE, Plain};
use crate::{Buffer, Cause, Error, Peer, Platform, Status, Table, Violation};

/// An eager message whose later fragments are still to come.
#[derive(Clone, Copy)]
pub(super) struct Inflow {
    pub remaining: u64,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Target {
    Receive(u32),
    Message(u32),
    Discard,
}

impl Inflow {
    pub fn forget(&mut self, message: u32) {
        if self.target == Target::Message(message) {
            self.target = Target::Discard;
        }
    }
}

impl Status {
    #[inline(always)]
    pub(super) fn key(&self) -> Key {
        Key::message(self.context, self.peer.slot, self.tag)
    }
}

impl<P: Platform> State<P> {
    /// Reads a bounded number of a peer's frames, and says whether there were any.
    #[inline(never)]
    pub(super) fn read_frames(&mut self, link: &mut P::Link, slot: u32) -> bool {
        let mut budget = BUDGET_BYTES as isize;
        loop {
            let was_awaited = self.is_awaited(slot);
            let peer = &self.peers[slot];
            let is_greeted = peer.life == Life::Open && peer.has(Courtesies::GOT_HELLO);
            let handled = if is_greeted && peer.inflow.is_none() {
                self.read_plain(link, slot, &mut budget)
            } else {
                Ok(Some(Step::Leave))
            };
            let has_more = match handled {
                Ok(Some(Step::Leave)) => self.read_other(link, slot, is_greeted, &mut budget),
                handled => handled.map(|step| step.is_some()),
            };
            if let Err(violation) = has_more {
                self.hang_up(link, slot, Cause::Protocol(violation));
            }
            // Looking for one more frame would cost the caller a cache miss, and its next receive
            // may well be posted before that frame is read.
            let is_served =
                was_awaited && !self.is_awaited(slot) && self.peers[slot].inflow.is_none();
            if has_more != Ok(true) || is_served || budget <= 0 {
                if self.is_credit_due(slot) {
                    self.activate(slot);
                }
                return budget != BUDGET_BYTES as isize;
            }
        }
    }

    /// Reads plain frames, and says what it did with the last one, unless there were no more.
    #[inline(always)]
    fn read_plain(
        &mut self,
        link: &mut P::Link,
        slot: u32,
        budget: &mut isize,
    ) -> Result<Option<Step>, Violation> {
        if P::Table::<u32>::PREFETCHES && self.posted.is_deep() {
            let before = *budget;
            self.read_batches(link, slot, budget)?;
            if *budget != before {
                return Ok(None);
            }
        }
        let mut outcome = Ok(None);
        link.read_each(
            slot,
            #[inline(always)]
            |frame| {
                let Some((plain, payload)) = Plain::decode(frame) else {
                    outcome = Ok(Some(Step::Leave));
                    return Step::Leave;
                };
                *budget -= (frame.len() + FRAME_COST) as isize;
                match self.handle_plain(slot, plain, payload) {
                    Ok(is_served) if !is_served && *budget > 0 => return Step::Next,
                    handled => outcome = handled.map(|_| Some(Step::Last)),
                }
                Step::Last
            },
        );
        outcome
    }

    /// Whether any posted receive could take a message from the peer.
    #[inline(always)]
    pub(super) fn is_awaited(&self, slot: u32) -> bool {
        self.peers[slot].posted > 0 || self.posted.has_any_source()
    }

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
        let (length, failure, method) = (payload.len() as u64, None, Method::Eager);
        let status = Status {
            peer,
            context,
            tag,
            length,
            failure,
            method,
        };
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

    /// Handles and consumes a frame that is off the fast path, and says whether there was one.
    #[inline(never)]
    fn read_other(
        &mut self,
        link: &mut P::Link,
        slot: u32,
        is_greeted: bool,
        budget: &mut isize,
    ) -> Result<bool, Violation> {
        let Some(bytes) = link.peek(slot) else {
            return Ok(false);
        };
        *budget -= (bytes.len() + FRAME_COST) as isize;
        let handled = if is_greeted && let Some(body) = bytes.strip_prefix(&MORE) {
            self.handle_more(slot, body)
        } else if is_greeted && let Some((header, body)) = Header::decode(bytes) {
            self.handle_envelope(slot, &header, body)
        } else {
            return self.read_control(link, slot).map(|()| true);
        };
        link.consume(slot);
        handled.map(|()| true)
    }

    /// Handles and consumes a frame that is no part of an envelope or an eager message.
    #[inline(never)]
    fn read_control(&mut self, link: &mut P::Link, slot: u32) -> Result<(), Violation> {
        let bytes = link.peek(slot).ok_or(Violation::Malformed)?;
        let is_open = self.peers[slot].life == Life::Open;
        let handled = match Frame::decode(bytes) {
            _ if !is_open => Ok(None),
            Some((frame, body)) => self.handle_frame(slot, frame, body),
            None => self.handle_other(slot, bytes).map(|()| None),
        };
        link.consume(slot);
        match handled? {
            Some(Frame::Grant(grant)) => self.handle_grant(link, slot, &grant)?,
            Some(Frame::Abort(id)) => self.handle_abort(link, slot, id),
            _ => {}
        }
        Ok(())
    }

    /// Returns the frames that need the link, which has lent `body` for now.
    fn handle_frame(
        &mut self,
        slot: u32,
        frame: Frame,
        body: &[u8],
    ) -> Result<Option<Frame>, Violation> {
        if self.peers[slot].has(Courtesies::GOT_HELLO) == matches!(frame, Frame::Hello { .. }) {
            return Err(Violation::OutOfTurn);
        }
        match frame {
            Frame::Cut => self.cut_inflow(slot, Error::Aborted(self.peers[slot].handle)),
            Frame::Data { receive, position } => self.handle_data(slot, receive, position, body)?,
            Frame::Take(send) => self.handle_take(slot, send)?,
            Frame::Cancel(send) => self.handle_cancel(slot, send),
            Frame::Withdrawn(send) => self.handle_refusal(slot, send, Error::Cancelled)?,
            Frame::Reject(send) => self.handle_refusal(slot, send, Error::Rejected)?,
            Frame::Hello {
                version,
                credit,
                has_channels,
            } => self.handle_hello(slot, version, credit, has_channels)?,
            Frame::Credit { credit, retract } => self.handle_credit(slot, credit, retract),
            Frame::Standing { standing, answered } => {
                self.handle_standing(slot, standing, answered)?;
            }
            Frame::Next(count) => self.handle_next(slot, count)?,
            Frame::Find => self.handle_find(slot, body)?,
            Frame::Leaving => self.handle_leaving(slot),
            Frame::Bye { read } => self.handle_bye(slot, read),
            Frame::Grant(_) | Frame::Abort(_) => return Ok(Some(frame)),
        }
        Ok(None)
    }

    fn handle_envelope(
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
        let Message { status, blocks, .. } = message;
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
        let cost = Credit {
            messages: 1,
            blocks,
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

    fn handle_more(&mut self, slot: u32, bytes: &[u8]) -> Result<(), Violation> {
        let Inflow { remaining, target } = self.peers[slot].inflow.ok_or(Violation::OutOfTurn)?;
        let remaining = remaining
            .checked_sub(bytes.len() as u64)
            .ok_or(Violation::Malformed)?;
        self.peers[slot].inflow = (remaining > 0).then_some(Inflow { remaining, target });
        match target {
            Target::Receive(index) => {
                let request = &mut self.requests[index];
                let position = request.moved;
                let fitting = (request.total - position).min(bytes.len() as u64);
                request
                    .buffer_mut()
                    .write(position, &bytes[..fitting as usize]);
                request.moved += fitting;
                if remaining == 0 {
                    self.end(index, None);
                }
            }
            Target::Message(index) => {
                self.blocks.append(&mut self.messages[index].chain, bytes);
                let owner = self.messages[index].owner;
                if remaining == 0 && self.has_operation(owner) {
                    self.unload_to_device(owner);
                }
            }
            Target::Discard => {}
        }
        Ok(())
    }

    pub(super) fn discard_inflow(&mut self, slot: u32) {
        if let Some(inflow) = &mut self.peers[slot].inflow {
            inflow.target = Target::Discard;
        }
    }

    /// Gives up on the rest of the eager message that is under way, if there is one.
    pub(super) fn cut_inflow(&mut self, slot: u32, error: Error) {
        match self.peers[slot].inflow.take().map(|inflow| inflow.target) {
            Some(Target::Receive(index)) => self.end(index, Some(error)),
            Some(Target::Message(index)) => match some(self.messages[index].owner) {
                Some(owner) if self.requests[owner].phase == Phase::Unloading => {
                    self.end(owner, Some(error));
                }
                Some(_) => self.messages[index].is_cut = true,
                None => {
                    self.unlist(index);
                    self.drop_message(index);
                }
            },
            Some(Target::Discard) | None => {}
        }
    }
}
