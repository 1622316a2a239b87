//! Slots in use: who may take one, and the batch of copies that each carries.

use super::Channels;
use super::records::{Chunk, Load, LoadState, OF_BATCH, Quota};
use super::tables::{Channel, Event, Step};
use crate::Platform;
use crate::collections::some;
use crate::device::{Code, Device, DeviceId, Direction, OUTBOX_SLOTS_MAX, Piece, Pool, Slot};
use crate::protocol::State;

/// The most loads of one lane. More would add nothing to the overlap, and leave the cache.
const DEPTH: u32 = 8;

/// Where a lane's slots come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Send,
    Receive,
    Local,
    Outbox,
}

const SOURCES: [Source; 4] = [Source::Send, Source::Receive, Source::Local, Source::Outbox];
pub(super) const POOLS: u32 = SOURCES.len() as u32;

/// What a lane's index stands for.
#[derive(Clone, Copy)]
pub(super) struct LaneKey {
    pub peer: u32,
    pub device: Option<DeviceId>,
    pub source: Source,
}

/// The free slots of a pool.
#[derive(Clone, Copy, Default)]
pub(super) struct Vacancies {
    free: u128,
    pub slots: u32,
    pub slot_bytes: u64,
    /// How many peers hold any.
    holders: u32,
}

impl Vacancies {
    pub fn new(slots: u32, slot_bytes: u64) -> Self {
        Self {
            free: u128::MAX >> (u128::BITS - slots),
            slots,
            slot_bytes,
            holders: 0,
        }
    }

    /// In the order of [`Source`].
    pub fn of_device(staging: Pool) -> [Self; 3] {
        let staging = Self::new(staging.slots, staging.slot_bytes as u64);
        [staging, staging, Self::new(OUTBOX_SLOTS_MAX, u64::MAX)]
    }

    /// Takes a slot for one of `peers` that holds `held`. A first slot is kept for every peer. If
    /// there are too few for that, a peer still leaves as many as it holds.
    fn take(&mut self, held: u32, peers: u32) -> Option<u32> {
        let kept = match held {
            0 => 0,
            _ if self.slots >= peers => peers.saturating_sub(self.holders),
            _ => held,
        };
        let index = (self.free.count_ones() > kept).then(|| self.free.trailing_zeros())?;
        self.free &= !(1 << index);
        self.holders += u32::from(held == 0);
        Some(index)
    }

    fn give_back(&mut self, index: u32, still_held: u32) {
        self.free |= 1 << index;
        self.holders -= u32::from(still_held == 0);
    }
}

impl<P: Platform> Channels<P> {
    pub(super) fn lane(&self, key: LaneKey) -> u32 {
        let device = key.device.map_or(0, |id| u32::from(id.0) + 1);
        (key.peer * (self.width + 1) + device) * POOLS + key.source as u32
    }

    pub(super) fn key(&self, lane: u32) -> LaneKey {
        let (pair, source) = (lane / POOLS, SOURCES[(lane % POOLS) as usize]);
        let device = (pair % (self.width + 1)).checked_sub(1);
        LaneKey {
            peer: pair / (self.width + 1),
            device: device.map(|id| DeviceId(id as u8)),
            source,
        }
    }

    /// A lane's pool, unless its memory is the host's.
    pub(super) fn pool(&mut self, key: LaneKey) -> Option<&mut Vacancies> {
        Some(match key.source {
            Source::Outbox => &mut self.route(key.peer, key.device?).outbox,
            source => &mut self.attached(key.device?).pools[source as usize],
        })
    }

    /// A load that is held, and has no chunks.
    pub(super) fn add_load(&mut self, peer: u32, place: Option<(DeviceId, Slot)>) -> u32 {
        let load = self.loads.take();
        self.loads[load] = Load {
            peer,
            place,
            is_held: true,
            ..Load::default()
        };
        self.contacts[peer].loads += 1;
        load
    }
}

impl Channel {
    pub(super) fn quota(self, direction: Direction) -> Quota {
        match (direction, self) {
            (Direction::Send, _) => Quota::Sent,
            (_, Self::StagedReceive | Self::DirectReceive) => Quota::Received,
            _ => Quota::Handed,
        }
    }
}

impl<P: Platform> State<P> {
    /// Takes a slot for a lane, if its share allows, and gives the load that holds it.
    pub(super) fn take_slot(&mut self, lane: u32) -> Option<u32> {
        let channels = &mut *self.channels;
        let (key, held) = (channels.key(lane), channels.lanes[lane].loads);
        if held == DEPTH {
            return None;
        }
        let peer = key.peer;
        let peers = match key.source {
            Source::Send | Source::Receive => self.peers.all().len() as u32,
            Source::Local | Source::Outbox => 1,
        };
        let index = match channels.pool(key) {
            Some(pool) => pool.take(held, peers)?,
            None => 0,
        };
        let slot = match key.source {
            Source::Send => Slot::Send(index),
            Source::Receive => Slot::Receive(index),
            Source::Local => Slot::Local(index),
            Source::Outbox => Slot::Outbox { peer, index },
        };
        let load = channels.add_load(peer, key.device.map(|device| (device, slot)));
        channels.loads[load].lane = Some(lane);
        channels.lanes[lane].loads += 1;
        Some(load)
    }

    /// Makes an operation's next `length` bytes a chunk, at `offset` in a load that is held.
    pub(super) fn add_chunk(&mut self, index: u32, load: u32, offset: usize, length: u64) -> u32 {
        let channels = &mut *self.channels;
        let (which, operation) = (channels.chunks.take(), &mut channels.operations[index]);
        let channel = operation.channel;
        channels.chunks[which] = Chunk {
            generation: channels.chunks[which].generation.wrapping_add(1),
            channel,
            step: Step::Taken,
            operation: index,
            load,
            is_in_batch: true,
            position: operation.cut,
            length,
            offset,
            ..Chunk::default()
        };
        operation.cut += length;
        operation.chunks.push(channels.chunks.records_mut(), which);
        let load = &mut channels.loads[load];
        load.batch.push(channels.chunks.records_mut(), which);
        load.chunks += 1;
        load.unfilled += u32::from(super::driver::is_unfilled(channel, Step::Taken));
        channels.contacts[load.peer].chunks[channel.quota(operation.direction) as usize] += 1;
        which
    }

    pub(super) fn drop_chunk(&mut self, which: u32) {
        let channels = &mut *self.channels;
        let chunk = &mut channels.chunks[which];
        chunk.part = None;
        let operation = &mut channels.operations[chunk.operation];
        let (load, quota) = (chunk.load, chunk.channel.quota(operation.direction));
        operation
            .chunks
            .remove(channels.chunks.records_mut(), which);
        channels.chunks.release(which);
        let load = &mut channels.loads[load];
        load.chunks -= 1;
        channels.contacts[load.peer].chunks[quota as usize] -= 1;
    }

    pub(super) fn let_go_of(&mut self, load: u32) {
        self.channels.loads[load].is_held = false;
        self.review(load);
    }

    /// Frees a load that has no chunks left, or has it launched once they all have their bytes.
    pub(super) fn review(&mut self, which: u32) {
        let channels = &mut *self.channels;
        let load = &mut channels.loads[which];
        match load.state {
            _ if load.is_held => {}
            state if load.chunks == 0 => {
                if state == LoadState::Due {
                    channels.due.remove(channels.loads.records_mut(), which);
                }
                self.free_load(which);
            }
            LoadState::Gathering if load.unfilled == 0 => {
                load.state = LoadState::Due;
                channels.due.push(channels.loads.records_mut(), which);
            }
            _ => {}
        }
    }

    fn free_load(&mut self, which: u32) {
        let channels = &mut *self.channels;
        let Load {
            peer, lane, place, ..
        } = *channels.loads.release(which);
        channels.contacts[peer].loads -= 1;
        if let Some(lane) = lane {
            channels.lanes[lane].loads -= 1;
            let (key, held) = (channels.key(lane), channels.lanes[lane].loads);
            if let Some((pool, (_, slot))) = channels.pool(key).zip(place) {
                pool.give_back(slot.index(), held);
            }
        }
        if let Some((device, Slot::Inbox { from, index })) = place {
            self.owe_freed(device, from, index);
        }
        self.close_routes(peer);
    }

    /// Gives the devices the loads that are due, and says whether there were any.
    pub(super) fn launch_due(&mut self) -> bool {
        let any = !self.channels.due.is_empty();
        while let Some(which) = self.channels.due.first() {
            let channels = &mut *self.channels;
            channels.due.remove(channels.loads.records_mut(), which);
            let load = &mut channels.loads[which];
            let Some((device, slot)) = load.place else {
                self.empty_batch(which, Event::InPlace, Ok(()));
                continue;
            };
            load.state = LoadState::Sealed;
            let mut next = load.batch.first();
            channels.sealed.push(channels.loads.records_mut(), which);
            while let Some(chunk) = next {
                next = some(self.channels.chunks[chunk].links[OF_BATCH].next);
                self.copy(chunk, device, slot);
                self.step(chunk, Event::Launched);
            }
            let attached = self.channels.attached(device);
            attached.device.seal(slot);
            attached.awaited += 1;
            attached.needs_flush = true;
        }
        any
    }

    fn copy(&mut self, chunk: u32, device: DeviceId, slot: Slot) {
        let Chunk {
            operation: index,
            channel,
            position,
            length,
            offset,
            ..
        } = self.channels.chunks[chunk];
        let (request, direction) = (
            &self.requests[index],
            self.channels.operations[index].direction,
        );
        let piece = Piece {
            position,
            length: length as usize,
            offset,
        };
        let (device, buffer) = (self.channels.device(device), request.buffer());
        match (channel, direction) {
            (Channel::Local, Direction::Send) => {
                let target = self.requests[request.remote.slot].buffer();
                device.copy_between(slot, buffer, target, length);
            }
            // The send's chunk has made the copy for both.
            (Channel::Local, Direction::Receive) => {}
            (_, Direction::Send) => device.copy_out(slot, buffer, piece),
            (_, Direction::Receive) => device.copy_in(slot, buffer, piece),
        }
    }

    pub(super) fn end_batch(&mut self, device: DeviceId, slot: Slot, result: Result<(), Code>) {
        let channels = &mut *self.channels;
        let later = |&load: &u32| some(channels.loads[load].links[0].next);
        let load = core::iter::successors(channels.sealed.first(), later)
            .find(|&load| channels.loads[load].place == Some((device, slot)))
            .expect("a device reports each sealed batch once");
        channels.sealed.remove(channels.loads.records_mut(), load);
        channels.attached(device).awaited -= 1;
        self.empty_batch(load, Event::Ended, result);
    }

    fn empty_batch(&mut self, which: u32, event: Event, result: Result<(), Code>) {
        let load = &mut self.channels.loads[which];
        (load.state, load.is_held) = (LoadState::Spent, true);
        while let Some(chunk) = self.channels.loads[which].batch.first() {
            let Chunk {
                operation, step, ..
            } = self.channels.chunks[chunk];
            if let (Step::Copying, Err(code)) = (step, result) {
                self.fail(operation, code);
            }
            self.step_and_drive(chunk, event);
        }
        self.let_go_of(which);
    }
}

impl Slot {
    pub(super) fn index(self) -> u32 {
        match self {
            Self::Send(index) | Self::Receive(index) | Self::Local(index) => index,
            Self::Outbox { index, .. } | Self::Inbox { index, .. } => index,
        }
    }
}
