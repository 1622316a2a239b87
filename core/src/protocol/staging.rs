//! Device memory: bytes pass through one host slot for each peer and direction.
//!
//! Requests take turns at a slot, one slotful each. A sender copies only bytes that are granted,
//! and a receiver grants only what its slot holds, so neither slot ever waits for the other.

use super::State;
use super::outbound::{Outlet, Stalled};
use super::peer::Work;
use super::request::{Flags, Kind, Phase};
use crate::wire::{DATA_BYTES, Frame};
use crate::{Copied, Device, Direction, Error, Platform, Staging};

/// A slot in use, for `length` bytes of a request from `position`.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    request: u32,
    position: u64,
    length: usize,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Granted chunks are arriving in it.
    Filling,
    /// The device has it, so it stays in use even if its request ends.
    Copying,
    /// Chunks are leaving it, and this many bytes have.
    Draining(usize),
}

impl<P: Platform> State<P> {
    fn stage(&mut self, staging: Staging) -> &mut Option<Stage> {
        &mut self.peers[staging.peer].stages[staging.direction as usize]
    }

    /// The next slotful of the first request in line, if the slot is free.
    fn next_stage(&self, staging: Staging, work: Work) -> Option<Stage> {
        let peer = &self.peers[staging.peer];
        let index = peer.work[work as usize].first()?;
        let request = &self.requests[index];
        let end = if work == Work::StageOut {
            request.window
        } else {
            request.total
        };
        let length = (end - request.moved).min(self.device.slot_bytes() as u64) as usize;
        let stage = Stage {
            request: index,
            position: request.moved,
            length,
            step: Step::Filling,
        };
        peer.stages[staging.direction as usize]
            .is_none()
            .then_some(stage)
    }

    fn start_copy(&mut self, staging: Staging, stage: Stage) {
        *self.stage(staging) = Some(Stage {
            step: Step::Copying,
            ..stage
        });
        let buffer = self.requests[stage.request].lend();
        self.device
            .start_copy(staging, buffer, stage.position, stage.length);
    }

    pub(super) fn stage_out(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let staging = Staging {
            peer: outlet.slot,
            direction: Direction::Send,
        };
        while let Some(
            stage @ Stage {
                step: Step::Draining(sent),
                ..
            },
        ) = *self.stage(staging)
        {
            let bytes = (stage.length - sent).min(outlet.frame_bytes_max - DATA_BYTES);
            let (receive, position) = (self.requests[stage.request].remote, stage.position);
            let chunk = &self.device.slot(staging)[sent..][..bytes];
            let frame = Frame::Data {
                receive,
                position: position + sent as u64,
            };
            outlet.write_with(&frame, bytes, |room| room.copy_from_slice(chunk))?;
            if sent + bytes < stage.length {
                *self.stage(staging) = Some(Stage {
                    step: Step::Draining(sent + bytes),
                    ..stage
                });
            } else {
                *self.stage(staging) = None;
                self.advance_send(outlet, stage.request, stage.length as u64, Work::StageOut);
            }
        }
        if let Some(stage) = self.next_stage(staging, Work::StageOut) {
            self.start_copy(staging, stage);
            outlet.has_acted = true;
        }
        Ok(())
    }

    pub(super) fn stage_in(&mut self, outlet: &mut Outlet<'_, P>) {
        outlet.has_acted |= self.start_stage_in(outlet.slot);
    }

    /// Gives a free receiving slot to the next request, and says whether it did.
    pub(super) fn start_stage_in(&mut self, slot: u32) -> bool {
        let staging = Staging {
            peer: slot,
            direction: Direction::Receive,
        };
        let Some(stage) = self.next_stage(staging, Work::StageIn) else {
            return false;
        };
        let request = &mut self.requests[stage.request];
        if request.phase != Phase::Unloading {
            if self.peers[slot].loss().is_some() {
                return false;
            }
            *self.stage(staging) = Some(stage);
            self.grant_chunks(stage.request, stage.position + stage.length as u64);
            return true;
        }
        let message = &mut self.messages[request.message];
        if stage.position == 0 && !message.is_whole() {
            return false;
        }
        self.blocks.copy(
            &message.chain,
            &mut self.device.slot(staging)[..stage.length],
        );
        self.blocks.skip(&mut message.chain, stage.length);
        request.moved += stage.length as u64;
        self.start_copy(staging, stage);
        true
    }

    /// Takes a granted chunk into the receiving slot.
    pub(super) fn fill_stage(&mut self, index: u32, position: u64, bytes: &[u8]) {
        let staging = Staging {
            peer: self.requests[index].slot(),
            direction: Direction::Receive,
        };
        let stage = self
            .stage(staging)
            .expect("a window is open only while its slot is filling");
        let offset = (position - stage.position) as usize;
        self.device.slot(staging)[offset..][..bytes.len()].copy_from_slice(bytes);
        if offset + bytes.len() == stage.length {
            self.start_copy(staging, stage);
        }
    }

    pub(super) fn handle_copied(
        &mut self,
        Copied {
            staging,
            buffer,
            result,
        }: Copied<P::Buffer>,
    ) {
        let stage = self
            .stage(staging)
            .take()
            .expect("a device reports each copy once");
        let (index, request) = (stage.request, &mut self.requests[stage.request]);
        request.restore(buffer);
        match (request.phase, result, staging.direction) {
            (Phase::Ending, ..) => self.settle(index),
            (_, Err(code), _) => self.give_up(index, Error::Device(code)),
            (_, Ok(()), Direction::Send) => {
                *self.stage(staging) = Some(Stage {
                    step: Step::Draining(0),
                    ..stage
                });
            }
            (_, Ok(()), Direction::Receive) if request.moved == request.total => {
                self.end(index, None);
            }
            (_, Ok(()), Direction::Receive) => self.set_work(index, Some(Work::StageIn)),
        }
        self.start_stage_in(staging.peer);
        self.activate(staging.peer);
    }

    /// Frees the slot of a request that is ending, unless the device still has it.
    pub(super) fn leave_stage(&mut self, index: u32) {
        let request = &self.requests[index];
        if !request.has(Flags::ON_DEVICE) {
            return;
        }
        let direction = if request.kind == Kind::Send {
            Direction::Send
        } else {
            Direction::Receive
        };
        let staging = Staging {
            peer: request.slot(),
            direction,
        };
        self.stage(staging)
            .take_if(|stage| stage.request == index && stage.step != Step::Copying);
        self.activate(staging.peer);
    }
}
