//! Matches tiny messages in batches when many receives are posted.
//!
//! A match follows a chain of loads: bucket, entry, request, buffer. In a deep queue each misses the
//! cache, and one message at a time pays for them in turn. A batch takes each step for all its
//! messages at once, so that the misses overlap, and then matches them in order as usual.

use super::State;
use super::outbound::FRAME_COST;
use super::request::Request;
use crate::link::{Link, Step};
use crate::matching::Key;
use crate::wire::Plain;
use crate::{Buffer, Platform, Violation};

const MESSAGES_MAX: usize = 32;
const PAYLOAD_BYTES_MAX: usize = 64;

#[derive(Clone, Copy)]
struct Staged {
    plain: Plain,
    length: usize,
    /// The bucket, and then the request, that it probably needs.
    guess: usize,
    payload: [u8; PAYLOAD_BYTES_MAX],
}

impl<P: Platform> State<P> {
    /// Reads tiny plain frames for as long as the queue is deep and they keep coming.
    #[inline(never)]
    pub(super) fn read_batches(
        &mut self,
        link: &mut P::Link,
        slot: u32,
        budget: &mut isize,
    ) -> Result<(), Violation> {
        let plain = Plain { context: 0, tag: 0 };
        let mut room = [Staged {
            plain,
            length: 0,
            guess: 0,
            payload: [0; _],
        }; MESSAGES_MAX];
        let mut count = MESSAGES_MAX;
        while count == MESSAGES_MAX && *budget > 0 && self.posted.is_deep() {
            count = self.stage_batch(link, slot, &mut room);
            let batch = &mut room[..count];
            for staged in batch.iter_mut() {
                let index = self.posted.queue.prefetch_entry(staged.guess);
                self.requests
                    .prefetch(index, Request::<P::Buffer>::PLAIN_BYTES);
                staged.guess = index as usize;
            }
            let requests = batch
                .iter()
                .filter_map(|it| self.requests.records().get(it.guess));
            requests
                .filter_map(|request| request.buffer.as_ref())
                .for_each(Buffer::prefetch);
            for staged in batch.iter() {
                *budget -= FRAME_COST as isize;
                self.handle_plain(slot, staged.plain, &staged.payload[..staged.length])?;
            }
        }
        Ok(())
    }

    fn stage_batch(
        &self,
        link: &mut P::Link,
        slot: u32,
        room: &mut [Staged; MESSAGES_MAX],
    ) -> usize {
        let (prefetch, mut count) = (self.posted.prefetcher(), 0);
        link.read_each(slot, |frame| {
            let tiny = Plain::decode(frame).filter(|it| it.1.len() <= PAYLOAD_BYTES_MAX);
            let Some((plain, payload)) = tiny else {
                return Step::Leave;
            };
            let staged = &mut room[count];
            (staged.plain, staged.length) = (plain, payload.len());
            staged.guess = prefetch(Key::message(plain.context, slot, plain.tag));
            P::Buffer::copy(&mut staged.payload[..payload.len()], payload);
            count += 1;
            if count == MESSAGES_MAX {
                Step::Last
            } else {
                Step::Next
            }
        });
        count
    }
}
