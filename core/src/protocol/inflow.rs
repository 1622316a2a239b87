//! An eager message that comes in several frames. A peer has at most one under way.

use super::State;
use super::request::Phase;
use crate::collections::some;
use crate::{Buffer, Error, Platform, Violation};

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

impl<P: Platform> State<P> {
    pub(super) fn handle_more(&mut self, slot: u32, bytes: &[u8]) -> Result<(), Violation> {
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
