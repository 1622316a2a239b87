//! Posting sends. One that fits a frame and has nothing to wait for is written in the call.

use super::peer::Peers;
use super::request::{Flags, Kind, Phase};
use super::{Counters, Engine, State};
use crate::link::{Link, Method, Methods};
use crate::wire::{Credit, Form, HEADER_BYTES, Header, PLAIN_BYTES_MAX, Plain};
use crate::{Buffer, Error, Outgoing, Peer, Platform, Refused, RequestId, Status, Table};

impl Outgoing<'_> {
    #[inline(always)]
    fn plain(&self) -> Option<Plain> {
        let is_plain = !self.synchronous && self.failure.is_none() && self.description.is_none();
        is_plain.then_some(Plain {
            context: self.context,
            tag: self.tag,
        })
    }
}

/// The parts of the engine that the fast path needs: one frame, written in the call.
struct Express<'a, P: Platform> {
    links: &'a mut P::Table<P::Link>,
    peers: &'a mut Peers<P>,
    counters: &'a mut Counters,
}

/// The bytes of a frame. The description is part of the head.
#[derive(Clone, Copy)]
struct Parts {
    head: usize,
    description: u16,
    payload: u64,
}

impl Plain {
    #[inline(always)]
    fn parts(self, payload: u64) -> Parts {
        Parts {
            head: self.bytes(),
            description: 0,
            payload,
        }
    }
}

/// What became of a frame on the fast path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    No,
    Yes,
    /// It leaves when the link reaches this mark.
    Gathered(u64),
}

#[inline(always)]
fn write<P: Platform, const MAY_WAIT: bool>(
    link: &mut P::Link,
    slot: u32,
    length: usize,
    fill: impl FnOnce(&mut [u8]),
) -> bool {
    if MAY_WAIT {
        link.write(slot, length, fill)
    } else {
        link.write_through(slot, length, fill)
    }
}

impl<P: Platform> Express<'_, P> {
    /// Only the frame of a send with a request, which `IS_POSTED`, may wait in the link.
    /// One that `MAY_POST` is refused where it could wait if it had a request.
    #[inline(always)]
    fn send<const IS_POSTED: bool, const MAY_POST: bool>(
        self,
        to: Peer,
        Parts {
            head,
            description,
            payload,
        }: Parts,
        fill: impl FnOnce(&mut [u8]),
    ) -> Sent {
        let Some(peer) = self.peers.0.items_mut().get_mut(to.slot as usize) else {
            return Sent::No;
        };
        let surplus = head.saturating_sub(PLAIN_BYTES_MAX) as u64;
        let fits = payload.saturating_add(surplus) < peer.express_bytes_end.into();
        let can_go = peer.handle == to && fits && peer.queue.is_empty();
        if !can_go {
            return Sent::No;
        }
        let cost = Credit::small_cost(payload as u32 + u32::from(description));
        let link = &mut self.links.items_mut()[peer.link.0 as usize];
        let is_sent = peer.credit.covers(cost)
            && !peer.owes_cut
            && !(MAY_POST && link.gathers())
            && write::<P, IS_POSTED>(link, to.slot, head + payload as usize, fill);
        if !is_sent {
            return Sent::No;
        }
        peer.credit.spend(cost);
        peer.eager_sent += 1;
        self.counters.sent(payload);
        let mark = if IS_POSTED {
            link.gathered(to.slot)
        } else {
            None
        };
        mark.map_or(Sent::Yes, Sent::Gathered)
    }
}

impl<P: Platform> Engine<P> {
    /// Posts a send. It finishes when the buffer is free again, which may be before the message
    /// has arrived.
    #[inline(always)]
    pub fn send(
        &mut self,
        to: &Outgoing<'_>,
        buffer: P::Buffer,
    ) -> Result<RequestId, Refused<P::Buffer>> {
        self.post_with(
            Kind::Send,
            buffer,
            #[inline(always)]
            |engine, index| {
                // A closure here would stay out of line, and cost an eighth of the message rate.
                let is_sent = if let Some(plain) = to.plain() {
                    engine.send_at_once(
                        index,
                        to,
                        |length| plain.parts(length),
                        #[inline(always)]
                        |room, buffer| {
                            plain.encode(
                                room,
                                #[inline(always)]
                                |room| buffer.read(0, room),
                            )
                        },
                    )
                } else {
                    false
                };
                // A copy, so that on the fast path `to` need not be in memory.
                if is_sent {
                    Ok(())
                } else {
                    engine.send_elaborate(index, &{ *to })
                }
            },
        )
    }

    /// Writes a described send in the call if it can, and queues any other.
    #[inline(never)]
    fn send_elaborate(&mut self, index: u32, to: &Outgoing<'_>) -> Result<(), Error> {
        // Firmware has more need of the flash than of the time.
        if let Some(description) = to.description.filter(|_| cfg!(not(target_os = "none")))
            && !to.synchronous
            && to.failure.is_none()
            && let length = self.state.requests[index].buffer().length()
            && description.check(length).is_ok()
        {
            let header = Header {
                form: Form::Eager,
                context: to.context,
                tag: to.tag,
                length,
                send: self.state.id(index),
                failure: None,
                methods: Methods::empty(),
                is_on_device: false,
                description_bytes: description.encoded_bytes() as u16,
            };
            let parts = |payload| Parts {
                head: HEADER_BYTES + description.encoded_bytes(),
                description: header.description_bytes,
                payload,
            };
            if self.send_at_once(index, to, parts, |room, buffer| {
                header.write(Some(description), room, |room| buffer.read(0, room));
            }) {
                return Ok(());
            }
        }
        self.enqueue(index, to)
    }

    #[inline(always)]
    fn send_at_once(
        &mut self,
        index: u32,
        to: &Outgoing<'_>,
        parts: impl FnOnce(u64) -> Parts,
        encode: impl FnOnce(&mut [u8], &P::Buffer),
    ) -> bool {
        let State {
            requests,
            peers,
            counters,
            ..
        } = &mut self.state;
        let request = &mut requests[index];
        let (peer, context, tag, length) = (to.peer, to.context, to.tag, request.buffer().length());
        let (failure, method) = (None, Method::Eager);
        request.status = Status {
            peer,
            context,
            tag,
            length,
            failure,
            method,
        };
        (request.phase, request.flags) = (Phase::Finished, Flags::MATCHED);
        let buffer = request.buffer();
        let express = Express::<P> {
            links: &mut self.links,
            peers,
            counters,
        };
        if buffer.is_on_device() {
            return false;
        }
        let sent = express.send::<true, false>(
            peer,
            parts(length),
            #[inline(always)]
            |room| encode(room, buffer),
        );
        if let Sent::Gathered(mark) = sent {
            self.state.await_flush(index, mark);
        }
        sent != Sent::No
    }

    /// Sends a plain small message at once, with no request, or does nothing and says `false`.
    #[inline(always)]
    pub fn try_send(&mut self, to: &Outgoing<'_>, bytes: &[u8]) -> bool {
        to.plain()
            .is_some_and(|plain| self.send_bytes::<false>(to.peer, plain, bytes))
    }

    /// [`try_send`](Self::try_send) for a caller that would as soon post the send. It says `false`
    /// on a link that gathers frames, where posting saves a write for each message.
    #[inline(always)]
    pub fn try_send_unless_gathered(&mut self, to: &Outgoing<'_>, bytes: &[u8]) -> bool {
        to.plain()
            .is_some_and(|plain| self.send_bytes::<true>(to.peer, plain, bytes))
    }

    #[inline]
    fn send_bytes<const MAY_POST: bool>(&mut self, peer: Peer, plain: Plain, bytes: &[u8]) -> bool {
        let State {
            peers, counters, ..
        } = &mut self.state;
        let express = Express::<P> {
            links: &mut self.links,
            peers,
            counters,
        };
        let sent = express.send::<false, MAY_POST>(
            peer,
            plain.parts(bytes.len() as u64),
            #[inline(always)]
            |room| {
                plain.encode(
                    room,
                    #[inline(always)]
                    |room| P::Buffer::copy(room, bytes),
                )
            },
        );
        sent == Sent::Yes
    }
}
