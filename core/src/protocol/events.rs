//! Telling the caller of joins and losses.

use super::{Engine, State};
use crate::{Error, Event, Peer, Platform, Table};

/// A ring that drops its oldest event when it is full.
pub(super) struct Events<P: Platform> {
    /// An event that was retracted leaves a gap.
    table: P::Table<Option<Event>>,
    reported: u64,
    collected: u64,
}

impl<P: Platform> Events<P> {
    pub fn new(table: P::Table<Option<Event>>) -> Self {
        Self {
            table,
            reported: 0,
            collected: 0,
        }
    }

    /// Says whether an uncollected event was dropped to make room.
    fn push(&mut self, event: Event) -> bool {
        let capacity = self.table.capacity() as u64;
        if let Err(event) = self.table.push(Some(event)) {
            self.table.items_mut()[(self.reported % capacity) as usize] = event;
        }
        self.reported += 1;
        let is_overrun = self.reported - self.collected > capacity;
        self.collected += u64::from(is_overrun);
        is_overrun
    }

    fn get(&self, serial: u64) -> Option<Event> {
        let capacity = self.table.capacity() as u64;
        let is_kept = serial < self.reported && self.reported - serial <= capacity;
        is_kept.then(|| self.table.items()[(serial % capacity) as usize])?
    }

    fn pop(&mut self) -> Option<Event> {
        (self.collected..self.reported).find_map(|serial| {
            self.collected = serial + 1;
            self.get(serial)
        })
    }
}

impl<P: Platform> Engine<P> {
    /// The oldest join or loss. If events are left uncollected, the oldest are dropped and counted.
    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.state.events.pop()?;
        if let Event::Lost(peer, _) = event {
            self.excuse(peer);
        }
        Some(event)
    }

    /// How many events there have ever been.
    #[inline]
    pub fn events_reported(&self) -> u64 {
        self.state.events.reported
    }

    /// A recent event by its number, collected or not, for a layer that only observes.
    pub fn event(&self, serial: u64) -> Option<Event> {
        self.state.events.get(serial)
    }

    /// Retracts the events about a peer that the caller has never seen. No wait reports its death.
    pub fn retract_events(&mut self, peer: Peer) {
        self.excuse(peer);
        for entry in self.state.events.table.items_mut() {
            entry.take_if(|&mut (Event::Joined(about) | Event::Lost(about, _))| about == peer);
        }
    }

    /// Whether [`take_untold_death`](Self::take_untold_death) has one.
    pub fn has_untold_death(&self) -> bool {
        self.state.untold_deaths > 0
    }

    /// A peer's death that neither this call nor [`next_event`](Self::next_event) has reported.
    /// A wait on an any-source receive should end with it, because the message may never come.
    #[inline]
    pub fn take_untold_death(&mut self) -> Option<Error> {
        if self.state.untold_deaths == 0 {
            return None;
        }
        let slot = self
            .state
            .peers
            .all()
            .iter()
            .position(|peer| peer.death_untold)? as u32;
        self.state.mark_told(slot);
        self.state.peers[slot].loss()
    }

    /// Notes that the caller knows of a peer's loss, so that no any-source wait reports it.
    fn excuse(&mut self, peer: Peer) {
        if self.state.peers.get(peer).is_ok() {
            self.state.mark_told(peer.slot);
        }
    }
}

impl<P: Platform> State<P> {
    pub(super) fn report(&mut self, event: Event) {
        self.counters.events_dropped += u64::from(self.events.push(event));
    }

    fn mark_told(&mut self, slot: u32) {
        self.untold_deaths -= u32::from(core::mem::take(&mut self.peers[slot].death_untold));
    }
}
