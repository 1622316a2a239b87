//! Calls that borrow a slice, or wait for an envelope, and return when they are done.

use std::time::{Duration, Instant};

use super::Endpoint;
use super::trace::trace_failure;
use crate::buffer::{Returned, lend, lend_mut};
use crate::{Buffer, Claim, Envelope, Error, Outgoing, Pattern, Pod, Refused, RequestId, Status};

/// After a deadline, how long a peer may do nothing about a cancellation or a transfer.
const GRACE: Duration = Duration::from_millis(50);

impl Endpoint {
    /// Sends `elements`, and returns when they may be changed again. A small message is buffered,
    /// within the receiver's limits; a large one waits for its receive.
    #[inline]
    pub fn send<'a, T: Pod>(
        &mut self,
        to: impl Into<Outgoing<'a>>,
        elements: &[T],
    ) -> Result<(), Error> {
        self.send_until(to, elements, None)
    }

    /// [`send`](Self::send), which is withdrawn at the deadline and ends with [`Error::TimedOut`].
    ///
    /// A transfer that has begun goes on while it makes progress. If the peer does nothing for
    /// 50 ms, the slice is taken back and the call ends with [`Error::Abandoned`].
    #[inline]
    pub fn send_until<'a, T: Pod>(
        &mut self,
        to: impl Into<Outgoing<'a>>,
        elements: &[T],
        deadline: impl Into<Option<Instant>>,
    ) -> Result<(), Error> {
        let to = to.into();
        if self.try_send(to, elements) {
            return Ok(());
        }
        self.send_slowly(&{ to }, bytemuck::cast_slice(elements), deadline.into())
    }

    #[inline(never)]
    fn send_slowly(
        &mut self,
        to: &Outgoing<'_>,
        bytes: &[u8],
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        let sent = lend(bytes, |buffer| {
            let posted = self.engine.send(to, buffer);
            self.conclude(posted, deadline)
        });
        sent.map(drop)
    }

    /// Receives a message into the start of `elements`. From any source, it ends with
    /// [`Error::PeerLost`] once for each peer that dies.
    #[inline]
    pub fn receive<T: Pod>(
        &mut self,
        from: impl Into<Pattern>,
        elements: &mut [T],
    ) -> Result<Status, Error> {
        self.receive_until(from, elements, None)
    }

    /// [`receive`](Self::receive), with a deadline as in [`send_until`](Self::send_until).
    #[inline]
    pub fn receive_until<T: Pod>(
        &mut self,
        from: impl Into<Pattern>,
        elements: &mut [T],
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Status, Error> {
        let (from, deadline) = (from.into(), deadline.into());
        lend_mut(
            elements,
            #[inline(always)]
            |buffer| {
                let posted = self.engine.receive(from, buffer);
                self.conclude(posted, deadline)
            },
        )
    }

    /// Receives a claimed message into the start of `elements`.
    pub fn receive_claimed<T: Pod>(
        &mut self,
        mut claim: Claim,
        elements: &mut [T],
    ) -> Result<Status, Error> {
        lend_mut(elements, |buffer| {
            let posted = self.start_claimed(&mut claim, buffer);
            self.conclude(posted, None)
        })
    }

    /// Gets a borrowed buffer back, whatever happens.
    #[inline(always)]
    pub(super) fn conclude(
        &mut self,
        posted: Result<RequestId, Refused<Buffer>>,
        deadline: Option<Instant>,
    ) -> (Returned, Result<Status, Error>) {
        let id = match posted {
            Ok(id) => id,
            Err(Refused { buffer, reason }) => return (buffer.into(), Err(reason)),
        };
        let waited = self.await_finish(id, deadline);
        match self.engine.take_plain(id) {
            Some((buffer, status)) => (buffer.into(), Ok(status)),
            None => self.conclude_slowly(id, waited),
        }
    }

    #[inline(never)]
    fn conclude_slowly(
        &mut self,
        id: RequestId,
        waited: Result<(), Error>,
    ) -> (Returned, Result<Status, Error>) {
        if waited.is_err() {
            self.withdraw(id);
        }
        let taken = self.engine.take(id).ok().flatten();
        let completion = taken.expect("nobody else has its id");
        let result = match (completion.result(), waited) {
            (Err(Error::Cancelled), Err(reason)) => Err(reason),
            (result, _) => result,
        };
        let result = result.inspect_err(|&error| trace_failure(id, error));
        (completion.buffer.into(), result)
    }

    /// Cancels a request, and returns once its buffer can be taken.
    #[cold]
    fn withdraw(&mut self, id: RequestId) {
        let _ = self.engine.cancel(id);
        let mut moved = self.engine.moved(id);
        while self.await_finish(id, Some(Instant::now() + GRACE)).is_err() {
            let before = std::mem::replace(&mut moved, self.engine.moved(id));
            if moved == before {
                let _ = self.engine.abandon(id);
                break;
            }
        }
        self.run_until(None, |it, _| it.engine.can_take(id).then_some(()));
    }

    /// Waits until there is a message that a receive would take, and describes it. It takes nothing.
    pub fn probe(&mut self, from: impl Into<Pattern>) -> Result<Envelope, Error> {
        self.probe_until(from, None)
    }

    /// [`probe`](Self::probe), which ends with [`Error::TimedOut`] at the deadline.
    pub fn probe_until(
        &mut self,
        from: impl Into<Pattern>,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Envelope, Error> {
        let id = self.engine.probe(from.into())?;
        self.await_envelope(id, deadline.into())
    }

    /// Polls once, and describes the message that a receive would take, if one is known. Repeated
    /// calls also find a message that its sender holds for lack of credit.
    pub fn try_probe(&mut self, from: impl Into<Pattern>) -> Result<Option<Envelope>, Error> {
        self.poll();
        self.engine.try_probe(from.into())
    }

    /// Waits for a message, and takes it out of matching without receiving it. So its name, dtype
    /// and shape can decide which buffer it gets.
    pub fn claim(&mut self, from: impl Into<Pattern>) -> Result<Claim, Error> {
        self.claim_until(from, None)
    }

    /// [`claim`](Self::claim), which ends with [`Error::TimedOut`] at the deadline.
    pub fn claim_until(
        &mut self,
        from: impl Into<Pattern>,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Claim, Error> {
        let id = self.engine.claim(from.into())?;
        let envelope = self.await_envelope(id, deadline.into())?;
        Ok(Claim {
            ticket: self.registry.ticket(id),
            envelope,
        })
    }

    /// Drops a claimed message. A sender that still waits gets [`Error::Rejected`].
    pub fn reject(&mut self, mut claim: Claim) -> Result<(), Error> {
        self.engine.reject(self.registry.check(&claim.ticket)?)?;
        claim.ticket.spend();
        Ok(())
    }

    fn await_envelope(
        &mut self,
        id: RequestId,
        deadline: Option<Instant>,
    ) -> Result<Envelope, Error> {
        self.with_envelope(id, deadline, Envelope::clone)
    }

    /// Shows the envelope where it lies, because it is large to move.
    #[inline(always)]
    pub(super) fn with_envelope<T>(
        &mut self,
        id: RequestId,
        deadline: Option<Instant>,
        show: impl FnOnce(&Envelope) -> T,
    ) -> Result<T, Error> {
        let waited = self.await_finish(id, deadline);
        if waited.is_err() {
            self.engine.cancel(id)?;
        }
        match self.engine.take_envelope(id) {
            Err(Error::Cancelled) => Err(waited.err().unwrap_or(Error::Cancelled)),
            Err(error) => Err(error),
            Ok(ref taken) => taken.as_ref().map(show).ok_or(Error::StaleRequest),
        }
    }
}
