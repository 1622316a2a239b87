//! News of ranks that go before they are connected.
//!
//! A dial shows that a rank has gone, but not whether it closed or died. So each rank keeps its
//! line to rank 0, which tells the others how each line ended. A rank that closes also makes sure
//! that they [hear of it](super::leaving) without rank 0.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::{Attempt, Fate, Mesh};
use crate::meeting::{Message, ROLL_CALL};
use crate::{Error, Transport, socket};

/// How long word of a close may be on its way after the rank has stopped listening.
const INQUEST: Duration = Duration::from_secs(1);

impl Mesh {
    pub(super) fn hear_departures(&mut self) {
        let mut news = Vec::new();
        while let Some((from, message)) = self.roster.lines.as_mut().and_then(|it| it.next()) {
            let (rank, has_closed) = match message {
                Some(Message::Gone { rank, has_closed }) if from == 0 || from == rank => {
                    (rank, has_closed)
                }
                None if !self.closed.contains(&from) => (from, false),
                _ => continue,
            };
            news.push(Message::Gone { rank, has_closed });
            if rank == self.member.rank() {
                // Rank 0 has passed this rank's goodbye on.
                self.strangers.clear();
            }
            self.note_departure(rank, has_closed);
        }
        if let Some(lines) = &mut self.roster.lines
            && self.member.rank() == 0
            && !news.is_empty()
        {
            lines.tell_all(&news);
        }
    }

    pub(super) fn hear_farewells(&mut self) {
        while let Some(rank) = self.roster.switchboard.take_farewell() {
            self.note_departure(rank, true);
        }
    }

    fn note_departure(&mut self, rank: u32, has_closed: bool) {
        if rank >= self.member.size() {
            return;
        }
        self.strangers.remove(&rank);
        if has_closed {
            self.closed.insert(rank);
        }
        // A connection that it has taken may hold its last messages, and tells its own end.
        if self.transport(rank) == Transport::Tcp && self.give_up_unnoticed(rank) {
            let fate = if has_closed { Fate::Closed } else { Fate::Died };
            self.fates.push_back((rank, fate));
        }
    }

    pub(super) fn miss(&mut self, rank: u32, error: Error, now: Instant) {
        let may_have_gone = !matches!(error, Error::TooManyOpenFiles { .. })
            && self.roster.lines.is_some()
            && self.transport(rank) == Transport::Tcp;
        if self.closed.contains(&rank) {
            self.decide(rank, Fate::Closed);
        } else if may_have_gone {
            let until = now + INQUEST;
            self.attempts
                .insert(rank, Attempt::Vanished { until, error });
        } else {
            self.decide(rank, Fate::Failed(error));
        }
    }

    pub(super) fn end_vanished(&mut self, now: Instant) {
        let is_due = |it: &Attempt| matches!(it, Attempt::Vanished { until, .. } if *until <= now);
        // A farewell may still be among the callers that wait.
        if !self.attempts.values().any(is_due)
            || socket::wait(&[self.roster.switchboard.as_fd()], now)
        {
            return;
        }
        for (rank, attempt) in self.attempts.extract_if(.., |_, it| is_due(it)) {
            if let Attempt::Vanished { error, .. } = attempt {
                self.fates.push_back((rank, Fate::Failed(error)));
            }
        }
    }

    /// While the job forms, fails the ranks whose end the launcher has announced.
    pub(super) fn call_roll(&mut self, now: Instant) {
        if self.roll_call_at.is_none_or(|time| now < time) {
            return;
        }
        let is_awaited =
            |&rank: &u32| self.roster.lines.is_none() || self.transport(rank) == Transport::Shm;
        let awaited: Vec<u32> = self.attempts.keys().copied().filter(is_awaited).collect();
        self.roll_call_at = (!awaited.is_empty()).then_some(now + ROLL_CALL);
        if let Err(Error::Ended { ranks }) = self.member.check_alive(awaited.into_iter()) {
            for &rank in &ranks {
                let ranks = ranks.clone();
                self.decide(rank, Fate::Failed(Error::Ended { ranks }));
            }
        }
    }
}
