//! Posting to the engine, and waiting for it. The engine's calls are inlined, so only the
//! standard sends and receives get copies of their own.

use std::time::{Duration, Instant};

use tensorway::{Claim, Completion, Envelope, Error, Outgoing, Pattern, Request, RequestId};

use crate::abi::{self, Status};
use crate::boundary::{Access, Data};
use crate::communicator::Communicator;
use crate::failure::{Failure, Result};
use crate::library::Library;

/// How long a matched probe that may not block gives a sender to hand over a message that it holds.
const HANDOVER: Duration = Duration::from_millis(10);

pub type Posted = Request<Data>;

/// Whether a request outlived the wait for it.
pub enum Waited {
    Collected(Result),
    /// A peer has died that an any-source receive might have been waiting for.
    Interrupted(Failure),
}

impl Library {
    /// Starts a send. A small one is usually over at once, and has no request.
    #[inline(always)]
    pub fn start_send(&mut self, to: &Outgoing<'_>, data: Data) -> Result<Option<Posted>> {
        match data.as_slice() {
            Some(bytes) if self.endpoint.try_send(*to, bytes) => Ok(None),
            _ => self.post_send(to, data).map(Some),
        }
    }

    /// [`start_send`](Self::start_send) for callers that can afford a call.
    #[inline(never)]
    pub fn send_or_post(&mut self, to: &Outgoing<'_>, data: Data) -> Result<Option<Posted>> {
        self.start_send(to, data)
    }

    #[inline(never)]
    pub fn post_send(&mut self, to: &Outgoing<'_>, data: Data) -> Result<Posted> {
        let posted = self.endpoint.post_send(*to, data.for_send()?);
        posted.map_err(|refused| refused.reason.into())
    }

    #[inline(always)]
    pub fn start_receive(&mut self, from: Pattern, data: Data) -> Result<Posted> {
        let posted = self.endpoint.post_receive(from, data.for_receive()?);
        posted.map_err(|refused| refused.reason.into())
    }

    /// [`start_receive`](Self::start_receive) for callers that can afford a call.
    #[inline(never)]
    pub fn post_receive(&mut self, from: Pattern, data: Data) -> Result<Posted> {
        self.start_receive(from, data)
    }

    /// Takes the message that a receive would take out of matching, if one is known.
    pub fn try_claim(&mut self, from: Pattern) -> Result<Option<Claim>> {
        let Some(Envelope { status, .. }) = self.endpoint.try_probe(from)? else {
            return Ok(None);
        };
        let from = from.source(status.peer);
        match self.endpoint.claim_until(from, Instant::now() + HANDOVER) {
            Err(Error::TimedOut) => Ok(None),
            claimed => Ok(Some(claimed?)),
        }
    }
}

/// Waits for a request, and collects it. A shared endpoint comes here only once that has finished.
#[inline(never)]
pub fn collect(
    endpoint: &mut tensorway::Endpoint,
    request: &mut Posted,
    communicator: &Communicator,
    status: Option<&Status>,
) -> Waited {
    match &endpoint.wait(request) {
        Ok(completion) => Waited::Collected(report(
            completion,
            completion.buffer.bytes(),
            communicator,
            status,
        )),
        Err(error) => Waited::Interrupted(Failure::from(*error).on(communicator)),
    }
}

/// Says how a request has ended, whose buffer had room for `capacity` bytes.
#[inline(always)]
pub fn report<B>(
    completion: &Completion<B>,
    capacity: u64,
    communicator: &Communicator,
    status: Option<&Status>,
) -> Result {
    match &completion.status {
        Some(message) => communicator.report(message, capacity, status),
        None => Status::clear(status, abi::ANY_SOURCE),
    }
    match (completion.error, status) {
        (None, _) | (Some(Error::Cancelled), None) => {}
        (Some(Error::Cancelled), Some(status)) => status.cancelled.set(1),
        (Some(error), _) => return Err(Failure::from(error).on(communicator)),
    }
    Ok(())
}

impl Access {
    /// Waits until one of `ids` has finished, and gives its index.
    #[inline(never)]
    pub fn await_any(&mut self, ids: &[RequestId]) -> Result<usize> {
        Ok(match self.is_shared() {
            true => self.block_on(async |it| it.wait_any(ids).await),
            false => self.endpoint.wait_any(ids, None),
        }?)
    }

    /// Ends a request of a blocking call, whose buffer must come back whatever happens.
    #[inline(always)]
    pub fn conclude(
        &mut self,
        mut request: Posted,
        communicator: &Communicator,
        status: Option<&Status>,
    ) -> Result {
        if self.is_shared()
            && self.endpoint.is_finished(&request) == Ok(false)
            && let Err(failure) = self.await_any(&[request.id()])
        {
            return self.withdraw(request, communicator, status, failure);
        }
        match collect(&mut self.endpoint, &mut request, communicator, status) {
            Waited::Collected(result) => result,
            Waited::Interrupted(failure) => self.withdraw(request, communicator, status, failure),
        }
    }

    /// Takes back a receive because of `failure`. One that has matched meanwhile ends as usual.
    #[cold]
    fn withdraw(
        &mut self,
        request: Posted,
        communicator: &Communicator,
        status: Option<&Status>,
        failure: Failure,
    ) -> Result {
        self.endpoint.cancel(request.id())?;
        let unasked = Status::default();
        let status = status.unwrap_or(&unasked);
        self.conclude(request, communicator, Some(status))?;
        match status.cancelled.replace(0) {
            0 => Ok(()),
            _ => Err(failure),
        }
    }

    /// Sends and receives at once, so that neither waits for the other.
    pub fn exchange(
        &mut self,
        send: Option<(Outgoing<'_>, Data)>,
        receive: Option<(Pattern, Data)>,
        communicator: &Communicator,
        status: Option<&Status>,
    ) -> Result {
        let receiving = receive.map(|(from, data)| self.post_receive(from, data));
        let sending = send.map_or(Ok(None), |(to, data)| self.send_or_post(&to, data));
        // The other half goes on after a failure, because a live peer waits for it.
        Status::clear(status, abi::PROC_NULL);
        let mut end = |posted: Result<Option<Posted>>, status| {
            posted?.map_or(Ok(()), |it| self.conclude(it, communicator, status))
        };
        let received = end(receiving.transpose(), status);
        received.and(end(sending, None))
    }

    pub fn probe(&mut self, from: Pattern) -> Result<Envelope> {
        Ok(match self.is_shared() {
            true => self.block_on(async |it| it.probe(from).await),
            false => self.endpoint.probe(from),
        }?)
    }

    pub fn claim(&mut self, from: Pattern) -> Result<Claim> {
        Ok(match self.is_shared() {
            true => self.block_on(async |it| it.claim(from).await),
            false => self.endpoint.claim(from),
        }?)
    }
}
