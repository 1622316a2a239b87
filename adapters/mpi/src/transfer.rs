//! Posting to the engine, and waiting for it.

use std::time::{Duration, Instant};

use tensorway::{Claim, Completion, Envelope, Error, Outgoing, Pattern, RequestId};

use crate::abi::{self, Status};
use crate::boundary::{Access, Data, Dense};
use crate::communicator::Communicator;
use crate::failure::{Failure, Result};
use crate::library::Library;

/// How long a matched probe that may not block gives a sender to hand over a message that it holds.
const HANDOVER: Duration = Duration::from_millis(10);

/// Whether a request outlived the wait for it.
pub enum Waited {
    Collected(Result),
    /// A peer has died that an any-source receive might have been waiting for.
    Interrupted(Failure),
}

impl Library {
    /// Starts a send. A small one is usually over at once, and has no request.
    #[inline(never)]
    pub fn post_send(&mut self, to: &Outgoing<'_>, data: Data) -> Result<Option<RequestId>> {
        if data
            .as_slice()
            .is_some_and(|bytes| self.endpoint.try_send_unless_gathered(*to, bytes))
        {
            return Ok(None);
        }
        let posted = self.endpoint.post_send(*to, data.for_send()?);
        Ok(Some(posted.map_err(|refused| refused.reason)?.into_id()))
    }

    #[inline(always)]
    pub fn post_dense_receive(&mut self, from: Pattern, dense: Dense) -> Result<RequestId> {
        let posted = self.endpoint.post_receive(from, dense);
        Ok(posted.map_err(|refused| refused.reason)?.into_id())
    }

    #[inline(never)]
    pub fn post_receive(&mut self, from: Pattern, data: Data) -> Result<RequestId> {
        let posted = self.endpoint.post_receive(from, data.for_receive()?);
        Ok(posted.map_err(|refused| refused.reason)?.into_id())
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
#[inline(always)]
pub fn collect(
    endpoint: &mut tensorway::Endpoint,
    id: RequestId,
    communicator: &Communicator,
    status: Option<&Status>,
) -> Waited {
    if endpoint.by_id().is_finished(id) == Ok(false)
        && let Err(error) = endpoint.by_id().await_finish(id, None)
    {
        return Waited::Interrupted(Failure::from(error).on(communicator));
    }
    let Some(message) = endpoint.by_id().discard_plain(id) else {
        return collect_unusual(endpoint, id, communicator, status);
    };
    communicator.report(message, status);
    Waited::Collected(Ok(()))
}

#[inline(never)]
fn collect_unusual(
    endpoint: &mut tensorway::Endpoint,
    id: RequestId,
    communicator: &Communicator,
    status: Option<&Status>,
) -> Waited {
    match endpoint.by_id().take(id) {
        Ok(taken) => {
            let Completion {
                status: message,
                error,
                ..
            } = taken.expect("it has finished");
            let outcome = Completion {
                buffer: (),
                status: message,
                error,
            };
            Waited::Collected(report(&outcome, communicator, status))
        }
        Err(error) => Waited::Interrupted(Failure::from(error).on(communicator)),
    }
}

/// Says how a request has ended.
#[inline(never)]
pub fn report(
    outcome: &Completion<()>,
    communicator: &Communicator,
    status: Option<&Status>,
) -> Result {
    match &outcome.status {
        Some(message) => communicator.report(message, status),
        None => Status::clear(status, abi::ANY_SOURCE),
    }
    match (outcome.error, status) {
        (Some(Error::Cancelled), Some(status)) => status.cancelled.set(1),
        (Some(Error::Truncated { capacity, .. }), Some(status)) => status.set_bytes(capacity),
        _ => {}
    }
    match outcome.error {
        None | Some(Error::Cancelled) => Ok(()),
        Some(error) => Err(Failure::from(error).on(communicator)),
    }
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
        request: RequestId,
        communicator: &Communicator,
        status: Option<&Status>,
    ) -> Result {
        if self.is_shared()
            && self.endpoint.by_id().is_finished(request) == Ok(false)
            && let Err(failure) = self.await_any(&[request])
        {
            return self.withdraw(request, communicator, status, failure);
        }
        match collect(&mut self.endpoint, request, communicator, status) {
            Waited::Collected(result) => result,
            Waited::Interrupted(failure) => self.withdraw(request, communicator, status, failure),
        }
    }

    /// Takes back a receive because of `failure`. One that has matched meanwhile ends as usual.
    #[cold]
    fn withdraw(
        &mut self,
        request: RequestId,
        communicator: &Communicator,
        status: Option<&Status>,
        failure: Failure,
    ) -> Result {
        self.endpoint.cancel(request)?;
        let unasked = Status::default();
        let status = status.unwrap_or(&unasked);
        self.conclude(request, communicator, Some(status))?;
        match status.cancelled.replace(0) {
            0 => Ok(()),
            _ => Err(failure),
        }
    }

    /// Sends and receives at once, so that neither waits for the other.
    #[inline(always)]
    pub fn exchange(
        &mut self,
        send: Option<(Outgoing<'_>, &Data)>,
        receive: Option<(Pattern, &Data)>,
        communicator: &Communicator,
        status: Option<&Status>,
    ) -> Result {
        // The send goes first, because the peer may be waiting already.
        let sending = send.map_or(Ok(None), |(to, data)| match data.as_slice() {
            Some(bytes) if self.endpoint.try_send(to, bytes) => Ok(None),
            _ => self.post_send(&to, data.clone()),
        });
        let receiving = receive.map(|(from, data)| match data.lend() {
            Some(dense) => self.post_dense_receive(from, dense),
            None => self.post_receive(from, data.clone()),
        });
        // The other half goes on after a failure, because a live peer waits for it.
        Status::clear(status, abi::PROC_NULL);
        let mut end = |posted: Result<Option<RequestId>>, status| {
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
