//! The receiver's half of flow control: it returns credit, and when it has none to return it asks
//! what the sender holds. Only the receiver ever commits a match.
//!
//! For each peer there is a *watermark* over posting numbers, with one invariant: no posted
//! receive below it fits a send that has been shown. `Next` shows more sends, and each may go only
//! to a receive below the watermark. `Find` asks about the oldest receives above it, and moves it
//! past them. So each send is shown once, and each receive is asked about once for each peer.

use super::State;
use super::outbound::{Outlet, Stalled};
use super::request::{Debt, Flags, Kind, Phase};
use super::store::Message;
use crate::wire::{Credit, FIND_MAX, Frame, Standing, push_sought};
use crate::{Platform, Violation};

/// How many sends one `Next` asks for.
const NEXT_COUNT: u32 = 1024;
/// How many receives one turn walks past in search of those to ask about.
const WALK_MAX: usize = 1024;

#[derive(Default)]
pub(super) struct Asker {
    /// What the sender last said that it holds.
    pub standing: Standing,
    pub watermark: u64,
    /// The posted receive after which the next search starts.
    cursor: Option<u32>,
    question: Option<Question>,
    /// The receives of the search that is out, with their posting numbers.
    asked: heapless::Vec<(u32, u64), FIND_MAX>,
    /// A held send has been taken, so those behind it may be able to spend credit again.
    owes_thaw: bool,
    owes_retract: bool,
    /// Alternates, so that neither question starves the other.
    prefers_next: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Question {
    Next,
    Find,
    /// A search in which a hit was not taken. Its later answers assume that it was, and are void.
    Spoiled,
}

impl<P: Platform> State<P> {
    pub(super) fn handle_standing(
        &mut self,
        slot: u32,
        standing: Standing,
        answered: bool,
    ) -> Result<(), Violation> {
        let asker = &mut self.peers[slot].asker;
        asker.standing = standing - Standing::RETRACTING;
        asker.owes_retract |= standing.contains(Standing::RETRACTING);
        if answered {
            if asker.question.take().ok_or(Violation::OutOfTurn)? == Question::Find
                && let Some(&(_, number)) = asker.asked.last()
            {
                asker.watermark = number + 1;
            }
            if !standing.contains(Standing::SHOWN) {
                (asker.watermark, asker.cursor) = (0, None);
            }
        }
        self.activate(slot);
        Ok(())
    }

    /// Never during a question: the sender would spend it on sends that are about to be taken.
    pub(super) fn return_credit(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let slot = outlet.slot;
        let (peer, asker) = (&self.peers[slot], &self.peers[slot].asker);
        let is_awaited = asker.standing != Standing::empty() && peer.freed != Credit::default();
        let is_due =
            is_awaited || asker.owes_thaw || asker.owes_retract || self.is_credit_due(slot);
        if !is_due || asker.question.is_some() {
            return Ok(());
        }
        let (credit, retract) = (peer.freed, asker.owes_retract);
        outlet.write(&Frame::Credit { credit, retract })?;
        let peer = &mut self.peers[slot];
        (peer.asker.owes_thaw, peer.asker.owes_retract) = (false, false);
        if core::mem::take(&mut peer.freed) != Credit::default() {
            // A sender that is still held back says so again.
            peer.asker.standing = Standing::empty();
        }
        if retract {
            self.recall_scout_if_from(slot);
        }
        Ok(())
    }

    pub(super) fn ask(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let slot = outlet.slot;
        let Asker {
            standing,
            question,
            prefers_next,
            ..
        } = self.peers[slot].asker;
        if standing == Standing::empty() || question.is_some() || !self.is_awaited(slot) {
            return Ok(());
        }
        let can_show = standing.contains(Standing::UNSHOWN);
        if standing.contains(Standing::SHOWN) && !(can_show && prefers_next) {
            self.search(outlet)?;
        }
        let asker = &mut self.peers[slot].asker;
        if can_show && asker.question.is_none() {
            outlet.write(&Frame::Next(NEXT_COUNT))?;
            (asker.question, asker.prefers_next) = (Some(Question::Next), false);
        }
        Ok(())
    }

    /// Asks about the oldest receives that have not been asked about, if there are any.
    fn search(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let (slot, posted) = (outlet.slot, &self.posted.queue);
        let asker = &mut self.peers[slot].asker;
        let (mut cursor, mut body) = (asker.cursor, heapless::Vec::new());
        asker.asked.clear();
        for _ in 0..WALK_MAX {
            let Some(index) = posted.after(cursor) else {
                break;
            };
            let key = posted.key(index);
            if key.listens_to(slot) {
                if asker.asked.push((index, posted.stamp(index))).is_err() {
                    break;
                }
                push_sought(&mut body, (key.context, key.tag()));
            }
            cursor = Some(index);
        }
        if !body.is_empty() {
            outlet.write_with(&Frame::Find, body.len(), |room| room.copy_from_slice(&body))?;
            (asker.question, asker.prefers_next) = (Some(Question::Find), true);
        }
        outlet.has_acted |= cursor != asker.cursor;
        self.pin(slot, cursor);
        Ok(())
    }

    fn pin(&mut self, slot: u32, cursor: Option<u32>) {
        self.peers[slot].asker.cursor = cursor;
        if let Some(index) = cursor {
            self.requests[index].flags.insert(Flags::PINNED);
        }
    }

    /// Moves every cursor off a receive that is leaving the matcher.
    #[cold]
    pub(super) fn unpin(&mut self, index: u32) {
        let before = self.posted.queue.before(index);
        for slot in 0..self.peers.all().len() as u32 {
            if self.peers[slot].asker.cursor == Some(index) {
                self.pin(slot, before);
            }
        }
    }

    /// Takes a send that is shown if a receive may have it, and otherwise forgets it.
    pub(super) fn handle_show(
        &mut self,
        message: &Message,
        description: &[u8],
        pattern: u8,
        alone: bool,
    ) -> Result<(), Violation> {
        let (slot, key) = (message.status.peer.slot, message.status.key());
        match self.peers[slot]
            .asker
            .question
            .ok_or(Violation::OutOfTurn)?
        {
            Question::Next => {
                if alone {
                    self.peers[slot].asker.watermark = self.posted.next_number;
                    self.pin(slot, self.posted.queue.last());
                }
                while let Some(index) = self.posted.earliest(key)
                    && self.posted.queue.stamp(index) < self.peers[slot].asker.watermark
                    && !self.take_shown(index, message, description)
                {}
            }
            Question::Find => {
                let asker = &mut self.peers[slot].asker;
                let &(index, number) = asker
                    .asked
                    .get(usize::from(pattern))
                    .ok_or(Violation::Malformed)?;
                asker.watermark = number + 1;
                let posted = &self.posted.queue;
                let is_pending =
                    self.requests[index].phase == Phase::Posted && posted.stamp(index) == number;
                if is_pending && !posted.key(index).fits(key) {
                    return Err(Violation::Malformed);
                }
                if !(is_pending && self.take_shown(index, message, description)) {
                    self.spoil(slot);
                }
            }
            Question::Spoiled => {}
        }
        Ok(())
    }

    /// Drops the rest of a search, and rewinds so that its receives are asked about again.
    fn spoil(&mut self, slot: u32) {
        let asker = &mut self.peers[slot].asker;
        asker.question = Some(Question::Spoiled);
        let mut cursor = asker.cursor;
        while let Some(index) = cursor
            && self.posted.queue.stamp(index) >= asker.watermark
        {
            cursor = self.posted.queue.before(index);
        }
        self.pin(slot, cursor);
    }

    /// Matches a held send with a posted request, and says whether that took it. A probe does not.
    fn take_shown(&mut self, index: u32, message: &Message, description: &[u8]) -> bool {
        if self.requests[index].kind == Kind::Probe {
            self.answer_probe(index, message.status, description, true);
            return false;
        }
        self.unpost(index);
        self.counters.received(message.status.length);
        self.peers[message.status.peer.slot].asker.owes_thaw = true;
        let request = &mut self.requests[index];
        (request.status, request.remote, request.offered) =
            (message.status, message.send, message.offered);
        request.flags.insert(Flags::MATCHED);
        request.phase = Phase::Ending;
        self.set_debt(index, Some(Debt::Take));
        if self.requests[index].kind == Kind::Claim {
            let described = &mut self.descriptions[self.requests[index].described];
            described.description.decode(description);
            self.finish(index);
        } else {
            self.fetch(index);
        }
        true
    }
}
