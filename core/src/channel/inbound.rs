//! What a peer's frames, and the ends of moves, mean for operations and their chunks.

use super::frames::{Opening, Range, Signal};
use super::records::ChunkOffer;
use super::tables::{Channel, Event, Step};
use crate::device::{Device, Direction};
use crate::link::{Link, Method, Methods, Move, Offer, Token};
use crate::protocol::State;
use crate::protocol::peer::Courtesies;
use crate::protocol::request::{Flags, Phase};
use crate::wire::Grant;
use crate::{Buffer, Error, Platform, RequestId, Violation};

/// Set in the id of a chunk's move, and in no request's index.
const CHUNK_MOVE: u32 = 1 << 31;

impl<P: Platform> State<P> {
    /// Handles a frame that is none of the protocol's own.
    #[inline(always)]
    pub(crate) fn handle_other(&mut self, slot: u32, frame: &[u8]) -> Result<(), Violation> {
        if self.has_channels() && self.peers[slot].has(Courtesies::HAS_CHANNELS) {
            self.handle_signal(slot, frame)
        } else {
            Err(Violation::Malformed)
        }
    }

    #[inline(never)]
    fn handle_signal(&mut self, slot: u32, frame: &[u8]) -> Result<(), Violation> {
        let (signal, body) = Signal::decode(frame).ok_or(Violation::Malformed)?;
        self.channels.contacts.reach(slot);
        let token = || Token::from_slice(body).or(Err(Violation::Malformed));
        match signal {
            Signal::Open(opening) => self.handle_open(slot, opening, &token()?),
            Signal::Ready(range, methods) => {
                let token = token()?;
                self.handle_ready(slot, range, Offer { methods, token })
            }
            Signal::Direct(range, gate) => self.handle_direct(slot, range, gate),
            Signal::Export(pair) => self.handle_export(slot, pair, body),
            Signal::Imported(pair, result) => self.handle_imported(slot, pair, result),
            Signal::Placed(range, pair, index) => self.handle_placed(slot, range, pair, index),
            Signal::Freed(device, slots) => self.handle_freed(slot, device, slots),
        }
    }

    fn handle_open(&mut self, slot: u32, open: Opening, identity: &[u8]) -> Result<(), Violation> {
        let Some(index) = self.answerable(slot, open.send)? else {
            return Ok(());
        };
        if !(1..=self.requests[index].status.length).contains(&open.total) {
            return Err(Violation::Malformed);
        }
        self.note_grant(index, open.receive, open.total, Method::Staged);
        let request = &mut self.requests[index];
        request.phase = Phase::Chunking;
        request.flags.remove(Flags::OFFERED);
        if request.has(Flags::ABANDONED) {
            self.give_up(index, Error::Abandoned);
            return Ok(());
        }
        if !request.has(Flags::ON_DEVICE) {
            self.add_operation(index, None);
        }
        let operation = &mut self.channels.operations[index];
        (operation.target, operation.chunk_bytes_max) = (open.device, open.chunk_bytes_max.into());
        operation.their_gate = open.gate;
        self.size_up(index, identity);
        self.start(index, true);
        Ok(())
    }

    /// The index of an opened operation that the peer in `slot` has named, even if it is ending.
    fn opened(&self, slot: u32, id: RequestId, direction: Direction) -> Option<u32> {
        let operation = self
            .has_operation(id.slot)
            .then(|| &self.channels.operations[id.slot])?;
        let is_named = operation.is_opened
            && operation.direction == direction
            && self.id(id.slot) == id
            && self.requests[id.slot].slot() == slot;
        is_named.then_some(id.slot)
    }

    /// The receive whose next bytes a peer has announced by `channel`, unless it has ended.
    pub(super) fn announce_range(
        &mut self,
        slot: u32,
        range: Range,
        channel: Channel,
    ) -> Result<Option<u32>, Violation> {
        let Some(index) = self.named(slot, range.receive) else {
            return Ok(None);
        };
        self.opened(slot, range.receive, Direction::Receive)
            .ok_or(Violation::OutOfTurn)?;
        let operation = &mut self.channels.operations[index];
        let is_next = operation.is_agreed
            && (operation.channel == channel || operation.announced == 0)
            && range.position == operation.announced
            && (1..=self.requests[index].total - range.position).contains(&range.length);
        if !is_next {
            return Err(Violation::OutOfTurn);
        }
        operation.channel = channel;
        operation.announced += range.length;
        Ok(Some(index))
    }

    fn handle_ready(&mut self, slot: u32, range: Range, offer: Offer) -> Result<(), Violation> {
        let Some(index) = self.announce_range(slot, range, Channel::StagedReceive)? else {
            return Ok(());
        };
        // A slot that is shared cannot be lent to the link.
        if offer.methods != Methods::empty() && !self.is_packed(index) {
            let _forgotten = self.channels.contacts[slot].offers.push(ChunkOffer {
                operation: index,
                position: range.position,
                length: range.length,
                offer,
            });
        }
        self.drive(index);
        Ok(())
    }

    /// The send for which a grant is a chunk's, if it is.
    #[inline(always)]
    pub(crate) fn granted_in_channel(&self, slot: u32, grant: &Grant) -> Option<u32> {
        self.opened(slot, grant.send, Direction::Send)
    }

    #[inline(never)]
    pub(crate) fn handle_chunk_grant(
        &mut self,
        link: &mut P::Link,
        index: u32,
        grant: &Grant,
    ) -> Result<(), Violation> {
        let (operation, request) = (&self.channels.operations[index], &mut self.requests[index]);
        let (is_over, start) = (request.phase == Phase::Ending, request.window);
        if is_over && operation.chunks.is_empty() {
            return Ok(());
        }
        if operation.channel == Channel::DirectSend {
            self.start_direct(link, index, grant)?;
            self.take_link_events(link);
            return Ok(());
        }
        let is_announced = start < grant.window && grant.window <= operation.announced;
        if !is_announced || operation.channel != Channel::StagedSend {
            return Err(Violation::Malformed);
        }
        request.window = grant.window;
        if grant.method == Method::Chunks {
            let is_declined =
                |step| matches!(step, Step::Offered | Step::Revoking | Step::Forsaken);
            while let Some(chunk) = (self.channels).find_chunk(index, |it| {
                it.position < grant.window && is_declined(it.step)
            }) {
                self.step(chunk, Event::Voided);
            }
            self.offer_frames(index);
        } else if let Some(chunk) = self.channels.find_chunk(index, |it| {
            (it.position, it.end()) == (start, grant.window)
                && it.offered.has(grant.method)
                && it.part.is_some()
        }) {
            self.start_move(link, chunk, grant)?;
        } else if !is_over {
            return Err(Violation::Malformed);
        }
        self.drive(index);
        self.take_link_events(link);
        Ok(())
    }

    fn start_move(
        &mut self,
        link: &mut P::Link,
        which: u32,
        grant: &Grant,
    ) -> Result<(), Violation> {
        let (id, chunk) = (self.move_id(which), &mut self.channels.chunks[which]);
        let part = Move {
            id,
            method: grant.method,
            length: chunk.length,
            buffer: chunk.part.take().expect("the chunk was offered"),
        };
        let slot = self.requests[chunk.operation].slot();
        if let Err(buffer) = link.start(slot, part, &grant.token) {
            chunk.part = Some(buffer);
            return Err(Violation::Malformed);
        }
        self.counters.moves += 1;
        self.step(which, Event::Started);
        Ok(())
    }

    pub(super) fn move_id(&self, chunk: u32) -> RequestId {
        RequestId {
            slot: chunk | CHUNK_MOVE,
            generation: self.channels.chunks[chunk].generation,
        }
    }

    /// Whether a move is a chunk's, and not a request's.
    #[inline(always)]
    pub(crate) fn is_chunk_move(&self, id: RequestId) -> bool {
        self.has_operations() && id.slot & CHUNK_MOVE != 0
    }

    #[inline(never)]
    pub(crate) fn handle_chunk_moved(&mut self, id: RequestId, part: P::Buffer, finished: bool) {
        let which = id.slot & !CHUNK_MOVE;
        match self.channels.chunks[which].channel.is_direct() {
            true => self.take_back(which, part, finished),
            false => drop(part),
        }
        let chunk = &self.channels.chunks[which];
        if chunk.step == Step::Moving && !finished {
            let index = chunk.operation;
            let peer = &self.peers[self.requests[index].slot()];
            self.give_up(index, peer.loss().unwrap_or(Error::Aborted(peer.handle)));
        }
        self.step_and_drive(which, Event::Ended);
    }

    /// Takes granted bytes, which may span chunks: a sender of frames sees only a window.
    #[inline(never)]
    pub(crate) fn handle_chunk_data(
        &mut self,
        index: u32,
        mut position: u64,
        mut bytes: &[u8],
    ) -> Result<(), Violation> {
        loop {
            let channels = &mut *self.channels;
            let which = channels.find_chunk(index, |it| {
                it.step == Step::Filling && it.position + it.passed == position
            });
            let which = which
                .filter(|_| !bytes.is_empty())
                .ok_or(Violation::OutOfTurn)?;
            let chunk = &mut channels.chunks[which];
            let (offset, room) = (
                chunk.offset + chunk.passed as usize,
                chunk.length - chunk.passed,
            );
            let (piece, rest) = bytes.split_at(room.min(bytes.len() as u64) as usize);
            chunk.passed += piece.len() as u64;
            match channels.loads[chunk.load].place {
                None => self.requests[index].buffer_mut().write(position, piece),
                Some((device, slot)) => {
                    if let Err(code) = channels.device(device).write(slot, offset, piece) {
                        self.fail(index, code);
                        return Ok(());
                    }
                }
            }
            if piece.len() as u64 == room {
                self.step(which, Event::Passed);
            }
            if rest.is_empty() {
                return Ok(());
            }
            (position, bytes) = (position + piece.len() as u64, rest);
        }
    }

    /// A sender that gives up keeps its offered chunks until it hears that they will not be read.
    /// The receiver's own abort says so, and is sent in reply if there has been none.
    #[inline(never)]
    pub(crate) fn handle_abort_in_channel(&mut self, slot: u32, id: RequestId) {
        if let Some(index) = self.opened(slot, id, Direction::Send) {
            self.tell_chunks(index, Event::Voided);
            self.drive(index);
        } else if let Some(index) = self.opened(slot, id, Direction::Receive)
            && self.requests[index].phase != Phase::Ending
        {
            self.give_up(index, Error::Aborted(self.peers[slot].handle));
        }
    }
}
