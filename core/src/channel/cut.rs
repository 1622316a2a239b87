//! Lines for slots, and the cutting of operations into chunks.
//!
//! Sending and receiving slots are separate, and a receiver takes one only for bytes that its
//! sender has ready. So a receiving slot waits for nothing but its link, a sending slot for nothing
//! but a receiving one, and pools of one slot cannot deadlock.

use super::loads::{LaneKey, Source};
use super::records::{CHUNKS_MAX, Quota};
use super::tables::{Channel, Event};
use crate::collections::some;
use crate::device::{Device, DeviceId, Direction, Slot};
use crate::link::Method;
use crate::protocol::State;
use crate::protocol::peer::Work;
use crate::protocol::request::Phase;
use crate::{Error, Platform};

impl<P: Platform> State<P> {
    fn lane_of(&self, index: u32, channel: Channel) -> u32 {
        self.channels.lane(LaneKey {
            peer: self.requests[index].slot(),
            // A direct chunk needs no slot, as one in host memory does not.
            device: self.channels.operations[index]
                .device()
                .filter(|_| !channel.is_direct()),
            source: match channel {
                Channel::StagedSend | Channel::DirectSend => Source::Send,
                Channel::StagedReceive | Channel::OutboxReceive | Channel::DirectReceive => {
                    Source::Receive
                }
                Channel::OutboxSend => Source::Outbox,
                Channel::Local => Source::Local,
            },
        })
    }

    /// The lane that keeps an operation's order, whichever channel it takes.
    pub(super) fn staging_lane(&self, index: u32) -> u32 {
        let direction = self.channels.operations[index].direction;
        self.lane_of(index, Channel::staged(direction))
    }

    pub(super) fn join_line(&mut self, index: u32) {
        let which = self.lane_of(index, self.channels.operations[index].channel);
        let channels = &mut *self.channels;
        let lane = channels.lanes.reach(which);
        lane.line.push(channels.operations.records_mut(), index);
        if !core::mem::replace(&mut lane.is_listed, true) {
            channels.listed.push(channels.lanes.records_mut(), which);
        }
    }

    /// The lane stays listed, so that only `serve_lanes` changes the list that it walks.
    pub(super) fn leave_line(&mut self, index: u32) {
        let lane = self.lane_of(index, self.channels.operations[index].channel);
        let channels = &mut *self.channels;
        let line = &mut channels.lanes[lane].line;
        line.remove(channels.operations.records_mut(), index);
    }

    /// Gives the lanes a slot each in turn, for as long as they can take any.
    pub(super) fn serve_lanes(&mut self) -> bool {
        let (mut next, mut any) = (self.channels.listed.first(), false);
        while let Some(which) = next {
            let is_served = self.serve(which);
            any |= is_served;
            let channels = &mut *self.channels;
            let lane = &mut channels.lanes[which];
            next = some(lane.links[0].next);
            lane.is_listed = !lane.line.is_empty();
            let stays = lane.is_listed;
            if is_served || !stays {
                channels.listed.remove(channels.lanes.records_mut(), which);
            }
            if is_served && stays {
                channels.listed.push(channels.lanes.records_mut(), which);
                next = next.or(Some(which));
            }
        }
        any
    }

    /// The first operation in a lane's line, if its peer may have another chunk.
    fn next_in_line(&self, lane: u32) -> Option<u32> {
        let index = self.channels.lanes[lane].line.first()?;
        let operation = &self.channels.operations[index];
        let chunks = self.channels.contacts[self.requests[index].slot()].chunks;
        let has_room = |quota: Quota| chunks[quota as usize] < CHUNKS_MAX;
        let fits = has_room(operation.channel.quota(operation.direction))
            && (operation.channel != Channel::Local || has_room(Quota::Handed));
        fits.then_some(index)
    }

    /// Fills one slot with the next chunk of the first operation, or with many small ones.
    fn serve(&mut self, lane: u32) -> bool {
        let Some(first) = self.next_in_line(lane) else {
            return false;
        };
        let Some(load) = self.take_slot(lane) else {
            return false;
        };
        let (place, key) = (self.channels.loads[load].place, self.channels.key(lane));
        let slot_bytes = self.channels.pool(key).map_or(u64::MAX, |it| it.slot_bytes);
        if let Some((device, slot)) = place
            && let Err(code) = self.channels.device(device).open(slot)
        {
            self.fail(first, code);
        } else {
            let mut used = self.cut(first, load, 0, slot_bytes);
            while let Some(start) = used
                && let Some(index) = self.next_in_line(lane).filter(|&it| self.is_packed(it))
            {
                used = self.cut(index, load, start, slot_bytes);
            }
        }
        self.let_go_of(load);
        true
    }

    /// Cuts an operation's next chunk into a load of which `used` bytes are taken, if it fits. Says
    /// how many are taken then, if others may share the load.
    fn cut(&mut self, index: u32, load: u32, used: usize, slot_bytes: u64) -> Option<usize> {
        let channel = self.channels.operations[index].channel;
        let is_packed = self.is_packed(index);
        if channel == Channel::Local {
            self.cut_locally(index, load);
            return is_packed.then_some(0);
        }
        let (length, place) = (
            self.next_length(index, slot_bytes),
            self.channels.loads[load].place,
        );
        let (mut offset, mut end) = (0, 0);
        if let Some((device, Slot::Send(_) | Slot::Receive(_))) = place {
            let (alignment, position) = (
                self.channels.terms(device).alignment,
                self.channels.operations[index].cut,
            );
            let buffer = self.requests[index].buffer();
            offset = used + self.channels.device(device).skew(buffer, position);
            end = (offset + length as usize).next_multiple_of(alignment);
            if end > slot_bytes as usize + alignment {
                return None;
            }
        }
        let chunk = self.add_chunk(index, load, offset, length);
        // To the back, so that nothing waits for the whole of a larger operation.
        self.leave_line(index);
        self.join_line(index);
        match (self.requests[index].phase, place) {
            (Phase::Unloading, Some((device, slot))) => self.unload_chunk(chunk, device, slot),
            _ if channel == Channel::StagedReceive => self.call(index),
            _ if channel == Channel::DirectReceive => self.set_work(index, Some(Work::Accept)),
            _ => {}
        }
        self.drive(index);
        is_packed.then_some(end)
    }

    /// A receive cuts where its sender did, so that the link can move the chunk.
    fn next_length(&mut self, index: u32, slot_bytes: u64) -> u64 {
        let (most, request) = (self.chunk_bytes(index, slot_bytes), &self.requests[index]);
        let channels = &mut *self.channels;
        let operation = &channels.operations[index];
        if operation.direction == Direction::Send {
            return most.min(request.total - operation.cut);
        }
        let offers = &mut channels.contacts[request.slot()].offers;
        offers.retain(|it| it.operation != index || it.length <= most);
        let ahead = offers
            .iter()
            .filter(|it| it.operation == index && it.position >= operation.cut);
        match ahead.min_by_key(|it| it.position) {
            Some(offer) if offer.position == operation.cut => offer.length,
            Some(offer) => most.min(offer.position - operation.cut),
            None => most.min(operation.announced - operation.cut),
        }
    }

    /// Fills a chunk from its receive's stored message.
    fn unload_chunk(&mut self, which: u32, device: DeviceId, slot: Slot) {
        let chunk = &self.channels.chunks[which];
        let (index, offset, length) = (chunk.operation, chunk.offset, chunk.length as usize);
        let is_last = chunk.end() == self.requests[index].total;
        let chain = &mut self.messages[self.requests[index].message].chain;
        let (device, mut result) = (self.channels.device(device), Ok(()));
        self.blocks.read(chain, length, |at, piece| {
            result = result.and_then(|()| device.write(slot, offset + at, piece));
        });
        self.blocks.skip(chain, length);
        if is_last {
            self.drop_message_of(index);
        }
        match result {
            Ok(()) => self.step(which, Event::Passed),
            Err(code) => self.fail(index, code),
        }
    }

    /// Gives a send to oneself and its receive a chunk each, for the one copy.
    fn cut_locally(&mut self, index: u32, load: u32) {
        let Some(receive) = self.local_receive(index) else {
            let peer = self.requests[index].status.peer;
            return self.give_up(index, Error::Aborted(peer));
        };
        let total = self.requests[index].total;
        self.requests[receive].status.method = Method::Local;
        self.channels.operations[receive].channel = Channel::Local;
        self.enter(receive);
        for index in [index, receive] {
            self.channels.operations[index].announced = total;
            self.add_chunk(index, load, 0, total);
            self.drive(index);
        }
    }
}
