//! Probes and claims: learning about a message before receiving it.

use super::request::{Debt, Flags, Kind, Phase};
use super::{Engine, State};
use crate::link::Method;
use crate::{Description, Envelope, Error, Pattern, Platform, Refused, RequestId, Status};

impl<P: Platform> Engine<P> {
    /// Posts a probe, which finishes when there is a message that a receive posted now would take.
    /// It takes nothing. Collect it with [`take_envelope`](Self::take_envelope).
    pub fn probe(&mut self, from: Pattern) -> Result<RequestId, Error> {
        self.inspect(Kind::Probe, from)
    }

    /// Posts a claim, which matches like a receive but has no buffer yet. Collect its envelope with
    /// [`take_envelope`](Self::take_envelope), and then either
    /// [`receive_claimed`](Self::receive_claimed) or [`reject`](Self::reject).
    pub fn claim(&mut self, from: Pattern) -> Result<RequestId, Error> {
        self.inspect(Kind::Claim, from)
    }

    fn inspect(&mut self, kind: Kind, from: Pattern) -> Result<RequestId, Error> {
        let state = &mut self.state;
        state.reserve()?;
        state.reserve_description()?;
        let (key, found) = state.find_stored(from)?;
        if kind == Kind::Claim {
            state.recall_scout_if_taken(key);
        }
        let id = state.open(kind);
        let described = state.describe(id.slot);
        match found {
            Some(message) if kind == Kind::Probe => {
                let description = &mut state.descriptions[described].description;
                state.messages[message].describe(&state.blocks, description);
                state.requests[id.slot].status = state.messages[message].status;
                state.requests[id.slot].flags.insert(Flags::MATCHED);
                state.finish(id.slot);
            }
            _ => self.post(id.slot, key, found),
        }
        Ok(id)
    }

    /// Collects a probe or a claim if it has finished. One that failed is freed, and gives its error.
    pub fn take_envelope(&mut self, id: RequestId) -> Result<Option<Envelope>, Error> {
        self.read_envelope(id, |&status, description| Envelope {
            status,
            description: description.clone(),
        })
    }

    /// [`take_envelope`](Self::take_envelope), which shows the envelope where it lies.
    #[inline]
    pub(crate) fn read_envelope<T>(
        &mut self,
        id: RequestId,
        read: impl FnOnce(&Status, &Description) -> T,
    ) -> Result<Option<T>, Error> {
        let state = &mut self.state;
        let index = state.owned(id)?;
        let request = &state.requests[index];
        match (request.kind, request.phase) {
            (Kind::Send | Kind::Receive, _) | (_, Phase::Claimed) => {
                return Err(Error::StaleRequest);
            }
            (_, Phase::Finished) => state.unwatch(index),
            _ => return Ok(None),
        }
        let request = &state.requests[index];
        let envelope = match request.error {
            Some(error) => Err(error),
            None => {
                let description = &state.descriptions[request.described].description;
                Ok(read(&request.status, description))
            }
        };
        if request.kind == Kind::Claim && envelope.is_ok() {
            state.requests[index].phase = Phase::Claimed;
            state.drop_description_of(index);
        } else {
            state.free(index);
        }
        envelope.map(Some)
    }

    /// Gives a posted claim a host buffer that is not empty. A message of exactly its length that
    /// comes in one frame goes straight there, instead of through the store.
    #[inline]
    pub(crate) fn lend_spare(&mut self, claim: RequestId, spare: P::Buffer) {
        core::mem::forget(self.state.requests[claim.slot].buffer.replace(spare));
    }

    /// Takes a finished claim's spare back, and says whether the message is in it. If so, the claim
    /// only needs to be [read](Self::read_envelope) and [released](Self::release_filled).
    #[inline]
    pub(crate) fn take_spare(&mut self, claim: RequestId) -> Option<(P::Buffer, bool)> {
        let index = self.state.owned(claim).ok()?;
        let request = &mut self.state.requests[index];
        Some((request.buffer.take()?, request.moved > 0))
    }

    #[inline]
    pub(crate) fn release_filled(&mut self, claim: RequestId) {
        self.state.release(claim.slot);
    }

    /// Turns a claim whose envelope has been collected into a receive of its message.
    pub fn receive_claimed(
        &mut self,
        id: RequestId,
        buffer: P::Buffer,
    ) -> Result<(), Refused<P::Buffer>> {
        let state = &mut self.state;
        let open = if state.is_closing {
            Err(Error::Closing)
        } else {
            Ok(())
        };
        match open.and(state.check_target(&buffer)).and(state.claimed(id)) {
            Ok(index) => {
                let request = &mut state.requests[index];
                (request.kind, request.buffer) = (Kind::Receive, Some(buffer));
                let slot = request.slot();
                if let Err(reason) = state.submit(index) {
                    let request = &mut state.requests[index];
                    request.kind = Kind::Claim;
                    let buffer = request.take_buffer();
                    return Err(Refused { buffer, reason });
                }
                state.fetch(index);
                self.flush_if_active(slot);
                Ok(())
            }
            Err(reason) => Err(Refused { buffer, reason }),
        }
    }

    /// Drops a claimed message and frees the claim. A sender that still waits gets
    /// [`Error::Rejected`].
    pub fn reject(&mut self, id: RequestId) -> Result<(), Error> {
        let index = self.state.claimed(id)?;
        let slot = self.state.requests[index].slot();
        self.state.drop_claim(index);
        self.flush_if_active(slot);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    fn claimed(&self, id: RequestId) -> Result<u32, Error> {
        let index = self.owned(id)?;
        (self.requests[index].phase == Phase::Claimed)
            .then_some(index)
            .ok_or(Error::StaleRequest)
    }

    /// Rejects the message of a claim that has matched, and frees the claim.
    pub(super) fn drop_claim(&mut self, index: u32) {
        let request = &mut self.requests[index];
        request.flags.insert(Flags::DETACHED);
        request.phase = Phase::Ending;
        let Status { peer, method, .. } = request.status;
        let is_awaited = method != Method::Eager;
        if is_awaited && self.peers.get(peer).is_ok_and(|peer| peer.loss().is_none()) {
            self.count(index);
            self.set_debt(index, Some(Debt::Reject));
        }
        self.end(index, None);
    }

    /// Finishes a posted probe with a message that has arrived, or that is `held` at its sender.
    #[inline(never)]
    pub(super) fn answer_probe(&mut self, index: u32, status: Status, bytes: &[u8], held: bool) {
        let request = &mut self.requests[index];
        request.status = status;
        request.flags.insert(Flags::MATCHED);
        self.descriptions[request.described]
            .description
            .decode(bytes);
        self.end(index, None);
        self.note_scout_hit(index, status.key(), held);
    }
}
