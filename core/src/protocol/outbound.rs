//! Writes whatever a peer is due, most urgent first.

use core::ops::Range;

use super::peer::{Courtesies, Life, Work};
use super::request::Debt;
use super::{Engine, State};
use crate::Platform;
use crate::link::{Link, Method, Token};
use crate::wire::{Frame, Standing, VERSION};

/// What one poll writes to, or reads from, one peer. Each frame also costs `FRAME_COST`.
pub(crate) const BUDGET_BYTES: usize = 256 << 10;
pub(crate) const FRAME_COST: usize = 256;

/// The link has no room, or this turn's budget is spent. Nothing was written.
pub(crate) struct Stalled;

/// Why a peer gets a turn, which decides whether a link that gathers frames writes them at its end.
#[derive(Clone, Copy)]
pub(crate) enum Occasion {
    /// A send was posted, and more may follow before the next poll.
    Send,
    /// A call may have left a reply to write, which the peer is waiting for.
    Reply,
    Poll,
}

/// One peer's turn at its link.
pub(crate) struct Outlet<'a, P: Platform> {
    pub link: &'a mut P::Link,
    pub slot: u32,
    pub frame_bytes_max: usize,
    spent: usize,
    /// Whether the link was given anything to do.
    pub has_acted: bool,
}

impl<P: Platform> Outlet<'_, P> {
    /// What a frame carries after `header_bytes`. Whole cache lines are the quickest to copy.
    pub fn payload_bytes_max(&self, header_bytes: usize) -> usize {
        (self.frame_bytes_max - header_bytes) & !63
    }

    /// Checks that the next frame, of up to `bytes`, will not stall.
    pub fn reserve(&mut self, bytes: usize) -> Result<(), Stalled> {
        self.lend(bytes).map(|_| ())
    }

    #[inline]
    fn lend(&mut self, bytes: usize) -> Result<&mut [u8], Stalled> {
        if self.spent >= BUDGET_BYTES {
            return Err(Stalled);
        }
        self.link.lend(self.slot, bytes).ok_or(Stalled)
    }

    #[inline]
    pub fn write_raw(&mut self, bytes: usize, fill: impl FnOnce(&mut [u8])) -> Result<(), Stalled> {
        fill(self.lend(bytes)?);
        self.commit(bytes);
        Ok(())
    }

    /// The same, but nothing is written if `fill` fails.
    pub fn try_write<E>(
        &mut self,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Result<(), E>, Stalled> {
        let filled = fill(self.lend(bytes)?);
        self.has_acted = true;
        Ok(filled.map(|()| self.commit(bytes)))
    }

    #[inline]
    fn commit(&mut self, bytes: usize) {
        self.link.commit(self.slot, bytes);
        self.spent += bytes + FRAME_COST;
        self.has_acted = true;
    }

    /// Writes a frame's fields, followed by `body_bytes` from `fill`.
    pub fn write_with(
        &mut self,
        frame: &Frame,
        body_bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Stalled> {
        self.write_after(&frame.encode(), body_bytes, fill)
    }

    /// The same with fields that are encoded. They are written last, as a [`Plain`](crate::wire::Plain) header is.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn write_after(
        &mut self,
        fields: &[u8],
        body_bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Stalled> {
        self.write_raw(fields.len() + body_bytes, |room| {
            let (start, body) = room.split_at_mut(fields.len());
            fill(body);
            start.copy_from_slice(fields);
        })
    }

    /// Lets the link cut `range` of a buffer into frames after `head`, and says how much it sent.
    #[inline]
    pub fn write_fragments(&mut self, head: &[u8], buffer: &P::Buffer, range: Range<u64>) -> usize {
        if !self.link.gathers() || self.spent >= BUDGET_BYTES {
            return 0;
        }
        let bytes = self.link.write_fragments(self.slot, head, buffer, range) as usize;
        self.spent += bytes;
        self.has_acted |= bytes > 0;
        bytes
    }

    pub fn write(&mut self, frame: &Frame) -> Result<(), Stalled> {
        self.write_with(frame, 0, |_| {})
    }
}

impl<P: Platform> Engine<P> {
    /// Gives an active peer its turn, and says whether anything came of it.
    #[inline(never)]
    pub(crate) fn give_turn(&mut self, slot: u32, occasion: Occasion) -> bool {
        let (link, state) = self.split(slot);
        let frame_bytes_max = state.peers[slot].terms.frame_bytes_max;
        let mut outlet = Outlet {
            link,
            slot,
            frame_bytes_max,
            spent: 0,
            has_acted: false,
        };
        let is_written = state.write_all(&mut outlet).is_ok();
        state.peers[slot].chunks_first ^= outlet.has_acted;
        match (occasion, outlet.has_acted) {
            (Occasion::Poll, _) | (Occasion::Reply, true) => state.flush_link(&mut outlet),
            _ => {}
        }
        if is_written && !state.has_more_to_write(slot) {
            state.deactivate(slot);
        }
        outlet.has_acted
    }

    /// Gives a peer its turn if it is due anything, so that a reply need not wait for a poll.
    #[inline]
    pub(crate) fn flush_if_active(&mut self, slot: u32) {
        if self.state.peers[slot].is_active {
            self.give_turn(slot, Occasion::Reply);
        }
    }
}

impl<P: Platform> State<P> {
    fn write_all(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let slot = outlet.slot;
        self.stop_chunks(outlet);
        if !self.peers[slot].has(Courtesies::SENT_HELLO) {
            outlet.write(&Frame::Hello {
                version: VERSION,
                credit: self.allowance(),
                has_channels: self.has_channels(),
            })?;
            self.peers[slot].courtesies.insert(Courtesies::SENT_HELLO);
        }
        if self.awaits_bridge(slot) {
            self.build_bridges(outlet);
        }
        self.accept_moves(outlet)?;
        // Credit and questions must follow every Take, or the sender could hand out a held send
        // twice.
        self.pay_debts(outlet)?;
        self.write_signals(outlet)?;
        self.return_credit(outlet)?;
        self.ask(outlet)?;
        if self.peers[slot].chunks_first {
            self.write_chunks(outlet)?;
        }
        let queue = self.write_queue(outlet)?;
        self.answer(outlet, queue)?;
        self.write_chunks(outlet)?;
        self.take_leave(outlet)
    }

    /// Whether a peer must have further turns even if nothing activates it.
    fn has_more_to_write(&self, slot: u32) -> bool {
        let peer = &self.peers[slot];
        peer.life == Life::Open
            && (peer.asker.standing != Standing::empty()
                || !peer.owing.is_empty()
                || !peer.work[Work::Accept as usize].is_empty()
                || !peer.work[Work::Flush as usize].is_empty()
                || self.is_credit_due(slot)
                || self.awaits_bridge(slot)
                || self.is_closing
                || peer.has(Courtesies::GOT_BYE))
    }

    fn pay_debts(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let slot = outlet.slot;
        while let Some(index) = self.peers[slot].owing.first() {
            let request = &self.requests[index];
            outlet.write(
                &match request.debt.expect("it is in the list of those that owe") {
                    Debt::Take => Frame::Take(request.remote),
                    Debt::Grant => Frame::Grant(self.grant(index, Method::Chunks, Token::new())),
                    Debt::Cancel => Frame::Cancel(self.id(index)),
                    Debt::Reject => Frame::Reject(request.remote),
                    Debt::Abort => Frame::Abort(request.remote),
                },
            )?;
            self.set_debt(index, None);
            self.settle(index);
        }
        while let Some(index) = self.peers[slot].withdrawn.first() {
            outlet.write(&Frame::Withdrawn(self.messages[index].send))?;
            self.drop_withdrawn(slot, index);
        }
        Ok(())
    }
}
