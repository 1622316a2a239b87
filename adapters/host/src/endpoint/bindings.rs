//! What only the C and MPI libraries need, all of which is hidden from the documentation. Their
//! callers cannot hold Rust's handles, and so name requests and claims by number.

use std::time::Instant;

pub use tensorway_shm::{Plan, check_room};

use super::Endpoint;
use super::trace::trace_failure;
use crate::buffer::lend_mut;
use crate::{
    Buffer, Completion, Envelope, Error, Memory, Outgoing, Pattern, Pod, Refused, Request,
    RequestId, Status,
};

/// The calls of [`Endpoint`] that take a [`Request`] or a [`Claim`](crate::Claim), taking its id
/// instead. Ids come from [`Request::into_id`] and [`claim_until`](Self::claim_until), and a spent
/// one gives [`Error::StaleRequest`].
#[derive(Debug)]
pub struct ById<'a>(&'a mut Endpoint);

#[doc(hidden)]
impl<M> Request<M> {
    /// Gives up the handle but not the request, which [`Endpoint::by_id`] must collect.
    #[inline(always)]
    pub fn into_id(mut self) -> RequestId {
        self.ticket.spend();
        self.id()
    }
}

#[doc(hidden)]
impl Endpoint {
    /// The calls that name requests and claims by id.
    #[inline(always)]
    pub fn by_id(&mut self) -> ById<'_> {
        ById(self)
    }

    /// [`try_send`](Self::try_send) for a caller that would as soon post the send. It says `false`
    /// for a TCP peer, because posted sends share one write and these would each take their own.
    #[inline(always)]
    pub fn try_send_unless_gathered<'a, T: Pod>(
        &mut self,
        to: impl Into<Outgoing<'a>>,
        elements: &[T],
    ) -> bool {
        self.engine
            .try_send_unless_gathered(&to.into(), bytemuck::cast_slice(elements))
    }
}

impl<'a> ById<'a> {
    /// [`Endpoint::take`].
    #[inline(always)]
    pub fn take(self, id: RequestId) -> Result<Option<Completion<Buffer>>, Error> {
        let taken = self.0.engine.take(id);
        // Only borrowed, because moving a completion that has just been written stalls the core.
        if let Ok(Some(completion)) = &taken
            && let Some(error) = completion.error
        {
            trace_failure(id, error);
        }
        taken
    }

    /// The fast half of [`take`](Self::take): collects a plain small message that has succeeded,
    /// and drops its buffer. It leaves any other request alone.
    #[inline(always)]
    pub fn discard_plain(self, id: RequestId) -> Option<&'a Status> {
        self.0.engine.discard_plain(id)
    }

    /// [`Endpoint::is_finished`].
    #[inline(always)]
    pub fn is_finished(self, id: RequestId) -> Result<bool, Error> {
        self.0.engine.is_finished(id)
    }

    /// [`Endpoint::wait_until`], but it leaves the request for [`take`](Self::take).
    #[inline(always)]
    pub fn await_finish(self, id: RequestId, deadline: Option<Instant>) -> Result<(), Error> {
        self.0.await_finish(id, deadline)
    }

    /// [`Endpoint::detach`].
    #[inline(always)]
    pub fn detach(self, id: RequestId) -> Result<(), Error> {
        self.0.engine.detach(id)
    }

    /// [`Endpoint::enqueue`].
    #[inline(always)]
    pub fn enqueue(self, id: RequestId, token: u64) -> Result<(), Error> {
        self.0.engine.watch(id, token)
    }

    /// [`Endpoint::claim_until`], which shows the envelope instead of returning it.
    #[inline(always)]
    pub fn claim_until(
        self,
        from: Pattern,
        deadline: Option<Instant>,
        show: impl FnOnce(&Envelope),
    ) -> Result<RequestId, Error> {
        let id = self.0.engine.claim(from)?;
        self.0.with_envelope(id, deadline, show).map(|()| id)
    }

    /// [`Endpoint::post_receive_claimed`]. The receive has the claim's id.
    #[inline(always)]
    pub fn post_receive_claimed<M: Memory>(
        self,
        claim: RequestId,
        memory: M,
    ) -> Result<(), Refused<Buffer>> {
        self.0.engine.receive_claimed(claim, self.0.target(memory))
    }

    /// [`Endpoint::receive_claimed`].
    #[inline(always)]
    pub fn receive_claimed<T: Pod>(
        self,
        claim: RequestId,
        elements: &mut [T],
    ) -> Result<Status, Error> {
        lend_mut(elements, |buffer| {
            let posted = self.0.engine.receive_claimed(claim, buffer);
            self.0.conclude(posted.map(|()| claim), None)
        })
    }

    /// [`Endpoint::reject`].
    #[inline(always)]
    pub fn reject(self, claim: RequestId) -> Result<(), Error> {
        self.0.engine.reject(claim)
    }
}
