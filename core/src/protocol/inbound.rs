//! Reads frames, and matches the envelopes among them.

use super::State;
use super::outbound::{BUDGET_BYTES, FRAME_COST};
use super::peer::{Courtesies, Life};
use super::request::{Flags, Kind, Phase};
use super::store::Message;
use crate::collections::some;
use crate::link::{Link, Method, TOKEN_BYTES_MAX};
use crate::matching::Key;
use crate::tensor::{ENCODED_BYTES_MAX, Encoded};
use crate::wire::{Credit, Form, Frame, Header, Plain};
use crate::{Buffer, Cause, Error, Platform, Status, Violation};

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
    #[inline]
    pub(super) fn key(&self) -> Key {
        Key::message(self.context, self.peer.slot, self.tag)
    }
}

impl<P: Platform> State<P> {
    /// Reads a bounded number of a peer's frames, and says whether there were any.
    #[inline]
    pub(super) fn read_frames(&mut self, link: &mut P::Link, slot: u32) -> bool {
        let mut spent = 0;
        while spent < BUDGET_BYTES
            && let Some(frame) = link.peek(slot)
        {
            spent += frame.len().max(FRAME_COST);
            let was_awaited = self.is_awaited(slot);
            let peer = &self.peers[slot];
            let handled = match Plain::decode(frame) {
                Some((plain, payload)) if peer.life == Life::Open && peer.inflow.is_none() => {
                    let handled = self.handle_plain(slot, plain, payload);
                    link.consume(slot);
                    handled
                }
                _ => self.read_other(link, slot),
            };
            if let Err(violation) = handled {
                self.hang_up(link, slot, Cause::Protocol(violation));
                break;
            }
            // Looking for one more frame would cost the caller a cache miss, and its next receive
            // may well be posted before that frame is read.
            if was_awaited && !self.is_awaited(slot) && self.peers[slot].inflow.is_none() {
                break;
            }
        }
        spent > 0
    }

    /// Whether any posted receive could take a message from the peer.
    #[inline]
    pub(super) fn is_awaited(&self, slot: u32) -> bool {
        self.peers[slot].posted > 0 || self.posted.has_any_source()
    }

    #[inline]
    fn handle_plain(&mut self, slot: u32, plain: Plain, payload: &[u8]) -> Result<(), Violation> {
        let peer = &mut self.peers[slot];
        peer.eager_read += 1;
        let (Plain { context, tag }, length) = (plain, payload.len() as u64);
        let (failure, method) = (None, Method::Eager);
        let status = Status {
            peer: peer.handle,
            context,
            tag,
            length,
            failure,
            method,
        };
        let is_next = peer.order[0].is_empty();
        self.counters.received(length);
        let earliest = self.posted.earliest(status.key());
        if let Some(index) = earliest
            && let request = &mut self.requests[index]
            && let Some(buffer) = &mut request.buffer
            && is_next
            && !buffer.is_on_device()
            && buffer.element_bytes() == 1
            && length <= buffer.length()
        {
            buffer.write(0, payload);
            request.status = status;
            request.flags.insert(Flags::MATCHED);
            self.unpost(index);
            self.finish(index);
            self.refund(slot, Credit::cost(length));
            return Ok(());
        }
        self.arrive(
            earliest,
            Message::new(status, Credit::cost(length).blocks),
            &[],
            payload,
        )
    }

    /// Handles and consumes a frame that is off the fast path.
    #[inline(never)]
    fn read_other(&mut self, link: &mut P::Link, slot: u32) -> Result<(), Violation> {
        let Some(bytes) = link.peek(slot) else {
            return Ok(());
        };
        let is_open = self.peers[slot].life == Life::Open;
        let handled = match Frame::decode(bytes) {
            _ if !is_open => Ok(None),
            Some((frame, body)) => self.handle_frame(slot, frame, body),
            None => Err(Violation::Malformed),
        };
        link.consume(slot);
        match handled? {
            Some(Frame::Grant(grant)) => self.handle_grant(link, slot, &grant),
            Some(Frame::Abort(id)) => {
                self.handle_abort(link, slot, id);
                Ok(())
            }
            _ => Ok(()),
        }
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
            Frame::Envelope(header) => self.handle_envelope(slot, &header, body)?,
            Frame::More => self.handle_more(slot, body)?,
            Frame::Cut => self.cut_inflow(slot, Error::Aborted(self.peers[slot].handle)),
            Frame::Data { receive, position } => self.handle_data(slot, receive, position, body)?,
            Frame::Take(send) => self.handle_take(slot, send)?,
            Frame::Cancel(send) => self.handle_cancel(slot, send),
            Frame::Withdrawn(send) => self.handle_refusal(slot, send, Error::Cancelled)?,
            Frame::Reject(send) => self.handle_refusal(slot, send, Error::Rejected)?,
            Frame::Hello { version, credit } => self.handle_hello(slot, version, credit)?,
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
            description_bytes,
        } = *header;
        let (lent, body) = body
            .split_at_checked(description_bytes.into())
            .ok_or(Violation::Malformed)?;
        let mut copy = heapless::Vec::<u8, ENCODED_BYTES_MAX>::new();
        copy.extend_from_slice(lent).or(Err(Violation::Malformed))?;
        let description = core::hint::black_box(copy.as_slice());
        if !Encoded::is_valid(description, length) {
            return Err(Violation::Malformed);
        }
        let peer = &mut self.peers[slot];
        let (method, body_bytes_max, stored_bytes) = match form {
            _ if peer.inflow.is_some() => return Err(Violation::OutOfTurn),
            Form::Eager => (Method::Eager, length, length),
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
    #[inline]
    fn arrive(
        &mut self,
        mut earliest: Option<u32>,
        message: Message,
        description: &[u8],
        body: &[u8],
    ) -> Result<(), Violation> {
        let Message {
            status,
            blocks,
            send,
            ..
        } = message;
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
            self.refund(
                slot,
                Credit {
                    messages: 1,
                    blocks,
                },
            );
            return self.handle_more(slot, body);
        }
        let stored = self.store(message)?;
        self.blocks
            .append(&mut self.messages[stored].chain, description);
        self.blocks.append(&mut self.messages[stored].chain, body);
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
            self.arrived.push(stored, status.key(), send.to_bits());
        }
        Ok(())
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
                if remaining == 0 && some(self.messages[index].owner).is_some() {
                    self.activate(slot);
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
