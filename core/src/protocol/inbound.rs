//! Reads a peer's frames, and passes each to its handler.

use super::State;
use super::outbound::{BUDGET_BYTES, FRAME_COST};
use super::peer::{Courtesies, Life};
use crate::link::{Link, Step};
use crate::wire::{Frame, Header, MORE, Plain};
use crate::{Cause, Error, Platform, Table, Violation};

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
}
