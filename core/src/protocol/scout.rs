//! Probing with no request, which must also find the messages that their senders hold.

use super::ask::Asker;
use super::request::{Flags, Phase};
use super::{Engine, State};
use crate::matching::Key;
use crate::wire::Standing;
use crate::{Description, Envelope, Error, Pattern, Platform};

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

    /// The peers that hold sends which `pattern` might take. They are all active.
    fn holders(&self, pattern: Key) -> impl Iterator<Item = &Asker> {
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

    /// Keeps what a probe has just found, if that is the scout and may be reported.
    pub(super) fn note_scout_hit(&mut self, index: u32, message: Key, held: bool) {
        if self.scout.request == Some(index) {
            // The scout speaks for a later call, so every receive posted by now goes before it.
            if held && self.posted.earliest(message).is_none() {
                self.scout.hit = Some(message);
            } else {
                self.recall_scout();
            }
        }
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
