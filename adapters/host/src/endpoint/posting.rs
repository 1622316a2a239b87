//! Requests that own their buffers: posting them, and collecting them by handle or from the queue.

use std::time::Instant;

use super::Endpoint;
use super::trace::trace_failure;
use crate::{
    Buffer, Claim, Completion, Error, Memory, Outgoing, Pattern, Pod, Refused, Request, RequestId,
    Wait,
};

/// The token of a request whose handle was dropped.
pub(crate) const DROPPED: u64 = u64::MAX;

/// A request from the completion queue.
#[derive(Debug)]
pub struct Queued {
    /// Which request it was.
    pub id: RequestId,
    /// What it was enqueued with, or `u64::MAX` if its handle was dropped.
    pub token: u64,
    /// How it ended. [`Buffer::downcast`] gives the buffer its type back.
    pub completion: Completion<Buffer>,
}

#[inline(always)]
fn refused<M: Memory>(Refused { buffer, reason }: Refused<Buffer>) -> Refused<M> {
    Refused {
        buffer: buffer.restore(),
        reason,
    }
}

impl Endpoint {
    /// Posts a send of `memory`, which comes back when the request is collected. A finished send
    /// means that the buffer is free, not that the message has arrived.
    #[inline(always)]
    pub fn post_send<'a, M: Memory>(
        &mut self,
        to: impl Into<Outgoing<'a>>,
        memory: M,
    ) -> Result<Request<M>, Refused<M>> {
        let id = self
            .engine
            .send(&to.into(), self.source(memory))
            .map_err(refused)?;
        Ok(Request::new(self.registry.ticket(id)))
    }

    /// Posts a receive into `memory`, which comes back when the request is collected. Its length
    /// does not change: the status says how much of it was filled.
    #[inline(always)]
    pub fn post_receive<M: Memory>(
        &mut self,
        from: impl Into<Pattern>,
        memory: M,
    ) -> Result<Request<M>, Refused<M>> {
        let id = self
            .engine
            .receive(from.into(), self.target(memory))
            .map_err(refused)?;
        Ok(Request::new(self.registry.ticket(id)))
    }

    /// Posts the receive of a claimed message. The claim is spent, unless this is refused.
    pub fn post_receive_claimed<M: Memory>(
        &mut self,
        claim: &mut Claim,
        memory: M,
    ) -> Result<Request<M>, Refused<M>> {
        let id = self
            .start_claimed(claim, self.target(memory))
            .map_err(refused)?;
        Ok(Request::new(self.registry.ticket(id)))
    }

    pub(super) fn start_claimed(
        &mut self,
        claim: &mut Claim,
        buffer: Buffer,
    ) -> Result<RequestId, Refused<Buffer>> {
        match self.registry.check(&claim.ticket) {
            Ok(id) => self.engine.receive_claimed(id, buffer).map(|()| {
                claim.ticket.spend();
                id
            }),
            Err(reason) => Err(Refused { buffer, reason }),
        }
    }

    /// Sends a plain small message if that can be done in full at once, and says whether it was.
    /// It needs no request, and never waits.
    #[inline(always)]
    pub fn try_send<'a, T: Pod>(&mut self, to: impl Into<Outgoing<'a>>, elements: &[T]) -> bool {
        self.engine
            .try_send(&to.into(), bytemuck::cast_slice(elements))
    }

    /// Collects a request if it has finished. It does no work: see [`poll`](Self::poll).
    #[inline(always)]
    pub fn take<M: Memory>(
        &mut self,
        request: &mut Request<M>,
    ) -> Result<Option<Completion<M>>, Error> {
        let id = self.registry.check(&request.ticket)?;
        let Some(Completion {
            buffer,
            status,
            error,
        }) = self.engine.take(id)?
        else {
            return Ok(None);
        };
        let buffer = buffer.restore();
        request.ticket.spend();
        if let Some(error) = error {
            trace_failure(id, error);
        }
        Ok(Some(Completion {
            buffer,
            status,
            error,
        }))
    }

    /// Whether a request is ready to be collected. It does no work: see [`poll`](Self::poll).
    #[inline]
    pub fn is_finished<M>(&self, request: &Request<M>) -> Result<bool, Error> {
        self.engine
            .is_finished(self.registry.check(&request.ticket)?)
    }

    /// Waits for a request, and collects it. How the request ended is in the completion.
    ///
    /// An error ends only the wait. A wait on an unmatched any-source receive ends with
    /// [`Error::PeerLost`] once for each peer that dies, and the receive stays posted.
    #[inline(always)]
    pub fn wait<M: Memory>(&mut self, request: &mut Request<M>) -> Result<Completion<M>, Error> {
        self.wait_until(request, None)
    }

    /// [`wait`](Self::wait), which also ends with [`Error::TimedOut`] at the deadline.
    #[inline(always)]
    pub fn wait_until<M: Memory>(
        &mut self,
        request: &mut Request<M>,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Completion<M>, Error> {
        let deadline = deadline.into();
        loop {
            if let Some(completion) = self.take(request)? {
                return Ok(completion);
            }
            self.await_finish(request.id(), deadline)?;
        }
    }

    /// Waits until one of `ids` has finished, and gives its index. It collects nothing, and ends
    /// early as [`wait_until`](Self::wait_until) does.
    pub fn wait_any(
        &mut self,
        ids: &[RequestId],
        deadline: impl Into<Option<Instant>>,
    ) -> Result<usize, Error> {
        let ready = |it: &mut Self, is_pause| it.first_finished(ids, is_pause);
        let found = self.run_until(deadline.into(), ready);
        found.unwrap_or(Err(Error::TimedOut))
    }

    pub(crate) fn first_finished(
        &mut self,
        ids: &[RequestId],
        is_pause: bool,
    ) -> Option<Result<usize, Error>> {
        let first = ids
            .iter()
            .map(|&id| self.engine.is_finished(id))
            .enumerate()
            .find(|it| it.1 != Ok(false));
        match first {
            Some((index, finished)) => Some(finished.map(|_| index)),
            None if ids.is_empty() => Some(Err(Error::StaleRequest)),
            None if is_pause => ids.iter().find_map(|&id| self.death_for(id)).map(Err),
            None => None,
        }
    }

    #[inline(never)]
    pub(super) fn await_finish(
        &mut self,
        id: RequestId,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        let finished = self.run_until(deadline, |it, is_pause| match it.engine.is_finished(id) {
            Ok(false) if is_pause => it.death_for(id).map(Err),
            Ok(false) => None,
            finished => Some(finished.map(drop)),
        });
        finished.unwrap_or(Err(Error::TimedOut))
    }

    /// A death that a wait on this request must report, because it may have been the sender.
    pub(crate) fn death_for(&mut self, id: RequestId) -> Option<Error> {
        let pending = self.engine.describe(id)?;
        let is_open = pending.waits_for == Wait::Message && pending.pattern.source.is_none();
        is_open.then(|| self.engine.take_untold_death())?
    }

    /// Asks to withdraw a request, which must still be collected. It ends in one of three ways:
    /// with [`Error::Cancelled`] and no trace, as it would have anyway, or with the loss of its
    /// peer. A large send that has been announced needs its peer to poll.
    pub fn cancel(&mut self, id: RequestId) -> Result<(), Error> {
        self.engine.cancel(id)
    }

    /// Lets a request run on with nobody to collect it. Its buffer is dropped when it ends.
    pub fn detach<M>(&mut self, mut request: Request<M>) -> Result<(), Error> {
        self.engine.detach(self.registry.check(&request.ticket)?)?;
        request.ticket.spend();
        Ok(())
    }

    /// Gives a request to the completion queue, which returns it with `token` when it has finished.
    #[inline]
    pub fn enqueue<M>(&mut self, mut request: Request<M>, token: u64) -> Result<RequestId, Error> {
        let id = self.registry.check(&request.ticket)?;
        self.engine.watch(id, token)?;
        request.ticket.spend();
        Ok(id)
    }

    /// The enqueued or dropped request that finished first. It does no work: see
    /// [`poll`](Self::poll).
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Queued> {
        if self.registry.may_have_dropped() {
            self.adopt_dropped();
        }
        let (id, token) = self.engine.next_finished()?;
        let completion = self.engine.take(id).ok()??;
        if let Some(error) = completion.error {
            trace_failure(id, error);
        }
        Some(Queued {
            id,
            token,
            completion,
        })
    }

    /// Waits for [`next_completion`](Self::next_completion), until the deadline if there is one.
    /// While an any-source receive is posted, it ends with [`Error::PeerLost`] once for each peer
    /// that dies.
    pub fn wait_completion(
        &mut self,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Queued, Error> {
        self.run_until(deadline.into(), Self::completion_or_death)
            .unwrap_or(Err(Error::TimedOut))
    }

    #[inline]
    pub(crate) fn completion_or_death(&mut self, is_pause: bool) -> Option<Result<Queued, Error>> {
        match self.next_completion() {
            None if is_pause => self.any_source_death().map(Err),
            next => next.map(Ok),
        }
    }

    /// A death that no wait has reported, if an any-source receive might have heard from that peer.
    pub(crate) fn any_source_death(&mut self) -> Option<Error> {
        let is_awaited = self.engine.awaits_any_source();
        is_awaited.then(|| self.engine.take_untold_death())?
    }

    /// Waits for [`next_event`](Self::next_event), until the deadline if there is one.
    pub fn wait_event(
        &mut self,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<crate::Event, Error> {
        self.run_until(deadline.into(), |it, _| it.next_event())
            .ok_or(Error::TimedOut)
    }
}
