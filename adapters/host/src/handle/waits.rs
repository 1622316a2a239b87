//! Futures for everything but sends and receives. Dropping any of them loses nothing.

use std::future::poll_fn;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Handle;
use super::hub::{Patience, State};
use super::wakers::Interest;
use crate::{
    Address, Claim, Envelope, Error, Event, Kind, Pattern, Peer, Pending, Queued, RequestId,
    SetupError,
};

/// A number that no other future has.
fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Handle {
    async fn until<T>(
        &self,
        interest: Interest,
        mut ready: impl FnMut(&mut State, bool) -> Option<T>,
    ) -> T {
        let mut waiter = Waiter {
            handle: self,
            interest,
            patience: Patience::default(),
        };
        let (hub, patience) = (self.hub(), &mut waiter.patience);
        let value = poll_fn(|context| hub.poll(context, patience, interest, &mut ready)).await;
        waiter.patience.has_parked = false;
        value
    }

    /// The next join or loss.
    pub async fn next_event(&self) -> Event {
        let ready = |state: &mut State, _| state.endpoint.next_event();
        self.until(Interest::Event(serial()), ready).await
    }

    /// The next request that was enqueued or dropped and has finished, with its buffer. It ends
    /// early as [`Endpoint::wait_completion`](crate::Endpoint::wait_completion) does.
    pub async fn next_completion(&self) -> Result<Queued, Error> {
        let ready = |state: &mut State, is_pause| state.endpoint.completion_or_death(is_pause);
        self.until(Interest::Completion(serial()), ready).await
    }

    /// Connects to an endpoint that listens at `address`. See
    /// [`Endpoint::connect`](crate::Endpoint::connect). If this is dropped, the connection is still
    /// made, and shows as an event.
    pub async fn connect(&self, address: &Address) -> Result<Peer, SetupError> {
        let peer = self.lock().start_connect(address)?;
        let ready =
            |state: &mut State, is_pause: bool| is_pause.then(|| state.endpoint.joined(peer))?;
        let joined = self.until(Interest::Event(serial()), ready).await;
        joined
            .map(|()| peer)
            .inspect_err(|_| self.lock().forget(peer))
    }

    /// Waits until there is a message that a receive would take, and describes it.
    pub async fn probe(&self, from: impl Into<Pattern>) -> Result<Envelope, Error> {
        let id = self.lock().engine.probe(from.into())?;
        let mut probe = Inspection::new(self, id);
        let ready = |state: &mut State, is_pause| probe.take(state, is_pause);
        self.until(Interest::Request(id), ready).await
    }

    /// Waits for a message, and takes it out of matching without receiving it. See
    /// [`Endpoint::claim`](crate::Endpoint::claim).
    ///
    /// If this is dropped, the message stays in matching. Only one that its sender was holding for
    /// lack of credit may have been taken already, and goes to the next claim that fits.
    pub async fn claim(&self, from: impl Into<Pattern>) -> Result<Claim, Error> {
        let pattern = from.into();
        loop {
            let (id, kind) = self.lock().state().start_claim(pattern)?;
            let mut inspection = Inspection::new(self, id);
            let ready = |state: &mut State, is_pause| match inspection.take(state, is_pause) {
                Some(taken) => Some(taken.map(|envelope| {
                    (kind == Kind::Claim).then(|| Claim {
                        ticket: state.endpoint.registry.ticket(id),
                        envelope,
                    })
                })),
                None => state.find_orphan(pattern).map(|_| Ok(None)),
            };
            if let Some(claim) = self.until(Interest::Request(id), ready).await? {
                return Ok(claim);
            }
        }
    }
}

/// Takes its waker back if its future is dropped.
struct Waiter<'a> {
    handle: &'a Handle,
    interest: Interest,
    patience: Patience,
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.patience.has_parked {
            let waker = self.handle.lock().state().wakers.take(self.interest);
            drop(waker);
        }
    }
}

/// A probe or a claim that is withdrawn if its future is dropped.
struct Inspection<'a> {
    handle: &'a Handle,
    id: RequestId,
    is_taken: bool,
}

impl<'a> Inspection<'a> {
    fn new(handle: &'a Handle, id: RequestId) -> Self {
        Self {
            handle,
            id,
            is_taken: false,
        }
    }

    fn take(&mut self, state: &mut State, is_pause: bool) -> Option<Result<Envelope, Error>> {
        let taken = state.endpoint.engine.take_envelope(self.id).transpose();
        self.is_taken = taken.is_some();
        taken.or_else(|| is_pause.then(|| state.endpoint.death_for(self.id).map(Err))?)
    }
}

impl Drop for Inspection<'_> {
    fn drop(&mut self) {
        if self.is_taken {
            return;
        }
        let mut guard = self.handle.lock();
        let state = guard.state();
        let has_message = |it: &Pending| it.kind == Kind::Claim && it.length.is_some();
        if let Some(orphan) = state.endpoint.engine.describe(self.id).filter(has_message) {
            state.orphans.push(orphan);
            state.wakers.alert_all();
        } else {
            let _ = state.endpoint.engine.detach(self.id);
        }
    }
}

impl State {
    /// Posts a claim if there is a message for it, and otherwise a probe, which has nothing to lose
    /// if it is dropped.
    fn start_claim(&mut self, pattern: Pattern) -> Result<(RequestId, Kind), Error> {
        if let Some(index) = self.find_orphan(pattern) {
            return Ok((self.orphans.remove(index).id, Kind::Claim));
        }
        let engine = &mut self.endpoint.engine;
        let id = engine.claim(pattern)?;
        if engine.is_finished(id)? || engine.may_be_held(pattern) {
            return Ok((id, Kind::Claim));
        }
        engine.detach(id)?;
        Ok((engine.probe(pattern)?, Kind::Probe))
    }

    /// The oldest claim that had matched a message for `pattern` when its future was dropped.
    fn find_orphan(&self, pattern: Pattern) -> Option<usize> {
        self.orphans.iter().position(|orphan| {
            let message = orphan.pattern;
            pattern.context == message.context
                && pattern.source.is_none_or(|it| Some(it) == message.source)
                && pattern.tag.is_none_or(|it| Some(it) == message.tag)
        })
    }
}
