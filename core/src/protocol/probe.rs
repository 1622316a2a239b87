//! Probes and claims: learning about a message before receiving it.

use super::request::{Debt, Flags, Kind, Phase};
use super::{Engine, State};
use crate::link::Method;
use crate::matching::Key;
use crate::wire::Standing;
use crate::{Description, Envelope, Error, Pattern, Platform, Refused, RequestId, Status};

/// How many calls a held message's envelope is kept for, at first, for its pattern to come again.
const PATIENCE_START: u64 = 64;

/// Lets [`Engine::try_probe`] see messages that their senders hold: one probe of the engine's own
/// stays posted between calls. Its pattern is drawn from the recent calls at random, so that a
/// caller who cycles through many patterns cannot keep in step with it and starve one.
pub(super) struct Scout {
    request: Option<u32>,
    pattern: Key,
    /// The message that it has found.
    hit: Option<Key>,
    /// Calls since it found that, and whether one has reported it.
    age: u64,
    is_reported: bool,
    patience: u64,
    candidate: Option<Pattern>,
    candidates: u32,
    random: u64,
}

impl Scout {
    pub fn new(seed: u64) -> Self {
        Self {
            request: None,
            pattern: Key::default(),
            hit: None,
            age: 0,
            is_reported: false,
            patience: PATIENCE_START,
            candidate: None,
            candidates: 0,
            random: seed,
        }
    }

    /// Makes each pattern since the last draw equally likely to be the next.
    fn consider(&mut self, pattern: Pattern) {
        self.random = self
            .random
            .wrapping_mul(0x5851_f42d_4c95_7f2d)
            .wrapping_add(1);
        self.candidates = self.candidates.saturating_add(1);
        if ((self.random >> 32) as u32).is_multiple_of(self.candidates) {
            self.candidate = Some(pattern);
        }
    }
}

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

    /// Says what a receive posted now would take, if that is known. A message that its sender holds
    /// for lack of credit is reported after some more polls and calls.
    pub fn try_probe(&mut self, from: Pattern) -> Result<Option<Envelope>, Error> {
        let state = &mut self.state;
        let (key, found) = state.find_stored(from)?;
        if let Some(message) = found {
            let (message, mut description) = (&state.messages[message], Description::default());
            message.describe(&state.blocks, &mut description);
            return Ok(Some(Envelope {
                status: message.status,
                description,
            }));
        }
        let scout = &mut state.scout;
        if let Some(index) = scout
            .request
            .filter(|_| scout.hit.is_some() && scout.pattern == key)
        {
            scout.is_reported = true;
            return Ok(Some(state.envelope(index)));
        }
        if state.holders(key).next().is_some() {
            state.scout.consider(from);
            if state.is_scout_spent() {
                self.send_scout()?;
            }
        }
        Ok(None)
    }

    /// Whether a peer holds sends for lack of credit, of which `from` might take one.
    pub fn may_be_held(&self, from: Pattern) -> bool {
        let key = Key::pattern(from.context, from.source.map(|peer| peer.slot), from.tag);
        self.state.holders(key).next().is_some()
    }

    fn send_scout(&mut self) -> Result<(), Error> {
        let state = &mut self.state;
        state.recall_scout();
        state.scout.candidates = 0;
        // The candidate comes from an earlier call, so it may be refused or satisfied by now.
        if let Some(pattern) = state.scout.candidate.take()
            && let Ok((key, None)) = state.find_stored(pattern)
        {
            let index = self.probe(pattern)?.slot;
            self.state.requests[index].flags.insert(Flags::SCOUT);
            let scout = &mut self.state.scout;
            (scout.request, scout.pattern, scout.age, scout.is_reported) =
                (Some(index), key, 0, false);
        }
        Ok(())
    }
}

impl<P: Platform> State<P> {
    fn envelope(&self, index: u32) -> Envelope {
        let request = &self.requests[index];
        let description = self.descriptions[request.described].description.clone();
        Envelope {
            status: request.status,
            description,
        }
    }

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
        if self.scout.request == Some(index) {
            // The scout speaks for a later call, so every receive posted by now goes before it.
            if held && self.posted.earliest(status.key()).is_none() {
                self.scout.hit = Some(status.key());
            } else {
                self.recall_scout();
            }
        }
    }

    /// The peers that hold sends which `pattern` might take. They are all active.
    fn holders(&self, pattern: Key) -> impl Iterator<Item = &super::ask::Asker> {
        core::iter::successors(self.active_after(None), |&slot| {
            self.active_after(Some(slot))
        })
        .filter(move |&slot| pattern.listens_to(slot))
        .map(|slot| &self.peers[slot].asker)
        .filter(|asker| asker.standing != Standing::empty())
    }

    /// Whether the scout has missed, or has kept its hit for long enough.
    fn is_scout_spent(&mut self) -> bool {
        let Some(index) = self.scout.request else {
            return true;
        };
        if self.requests[index].phase == Phase::Posted {
            let number = self.posted.queue.stamp(index);
            let mut holders = self.holders(self.scout.pattern);
            return holders.all(|it| it.watermark > number && it.standing == Standing::SHOWN);
        }
        let scout = &mut self.scout;
        scout.age += 1;
        if scout.is_reported || scout.hit.is_none() {
            return true;
        }
        let is_overdue = scout.age > scout.patience;
        scout.patience <<= u32::from(is_overdue);
        is_overdue
    }

    #[cold]
    #[inline(never)]
    pub(super) fn recall_scout(&mut self) {
        self.scout.hit = None;
        if let Some(index) = self.scout.request.take() {
            if self.requests[index].phase == Phase::Posted {
                self.unpost(index);
            }
            self.free(index);
        }
    }

    /// Forgets the scout's hit if a receive with `pattern` might take it.
    #[inline]
    pub(super) fn recall_scout_if_taken(&mut self, pattern: Key) {
        if self.scout.hit.is_some_and(|hit| pattern.fits(hit)) {
            self.recall_scout();
        }
    }

    /// Forgets the scout's hit if it is from a peer that may be withdrawing it.
    pub(super) fn recall_scout_if_from(&mut self, slot: u32) {
        if self.scout.hit.is_some_and(|hit| hit.listens_to(slot)) {
            self.recall_scout();
        }
    }
}
