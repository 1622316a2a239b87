//! An endpoint that threads and tasks share.
//!
//! Whoever holds the lock does the endpoint's work, and on letting go wakes the tasks whose requests
//! have finished. A waiting task polls for a while itself. When it stops, it leaves a waker and
//! prepares the endpoint for sleep, and a driver thread does the sleeping. So futures need
//! nothing of their executor.

mod any;
mod driver;
mod hub;
mod lock;
mod system;
mod transfer;
mod waits;
mod wakers;

use std::sync::Arc;

use crate::{
    Claim, CloseError, Endpoint, Error, Memory, Outgoing, Pattern, Peer, Refused, Request,
};
pub use hub::Guard;
use hub::Hub;
pub use transfer::Transfer;

/// A shared [`Endpoint`]. Clones are the same endpoint, and it closes when the last is dropped.
///
/// [`send`](Self::send) and [`receive`](Self::receive) give a [`Transfer`], which a task awaits or a
/// thread waits for. Everything else that an endpoint does is behind [`lock`](Self::lock).
#[derive(Clone)]
pub struct Handle(Arc<Owner>);

/// Stops the driver when the last handle goes.
struct Owner {
    hub: Arc<Hub>,
    process: u32,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child has no driver, and may have inherited the lock held.
        if self.process == std::process::id() {
            self.hub.stop_driver();
        }
    }
}

impl Handle {
    /// Shares an endpoint. A thread is started when a wait first has to sleep.
    pub fn new(endpoint: Endpoint) -> std::io::Result<Self> {
        let (hub, process) = (Arc::new(Hub::new(endpoint)?), std::process::id());
        Ok(Self(Arc::new(Owner { hub, process })))
    }

    /// Shares an endpoint and starts its thread now, so that transfers and connections go on while
    /// nobody calls or waits.
    pub fn with_progress_thread(endpoint: Endpoint) -> std::io::Result<Self> {
        let handle = Self::new(endpoint)?;
        handle.lock().state().wants_progress = true;
        handle.hub().start_driver(handle.lock().state())?;
        Ok(handle)
    }

    #[inline]
    fn hub(&self) -> &Arc<Hub> {
        &self.0.hub
    }

    /// The endpoint, to oneself until the guard is dropped. Posting or collecting many requests
    /// under one guard costs one lock. A blocking call under it holds up every other user, and any
    /// use of the handle under it on the same thread deadlocks.
    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.hub().lock()
    }

    /// The peer that has `rank` in the job. See [`Endpoint::peer`].
    pub fn peer(&self, rank: u32) -> Peer {
        self.lock().peer(rank)
    }

    /// Posts a send. See [`Endpoint::post_send`].
    #[inline(always)]
    pub fn send<'a, M: Memory>(
        &self,
        to: impl Into<Outgoing<'a>>,
        memory: M,
    ) -> Result<Transfer<'_, M>, Refused<M>> {
        self.post(|endpoint| endpoint.post_send(to, memory))
    }

    /// Posts a receive. See [`Endpoint::post_receive`].
    #[inline(always)]
    pub fn receive<M: Memory>(
        &self,
        from: impl Into<Pattern>,
        memory: M,
    ) -> Result<Transfer<'_, M>, Refused<M>> {
        self.post(|endpoint| endpoint.post_receive(from, memory))
    }

    /// Posts the receive of a claimed message. See [`Endpoint::post_receive_claimed`].
    pub fn receive_claimed<M: Memory>(
        &self,
        claim: &mut Claim,
        memory: M,
    ) -> Result<Transfer<'_, M>, Refused<M>> {
        self.post(|endpoint| endpoint.post_receive_claimed(claim, memory))
    }

    #[inline(always)]
    fn post<M: Memory>(
        &self,
        post: impl FnOnce(&mut Endpoint) -> Result<Request<M>, Refused<M>>,
    ) -> Result<Transfer<'_, M>, Refused<M>> {
        let posted = post(&mut self.lock());
        posted.map(|request| self.transfer(request))
    }

    /// Makes a request that was posted under [`lock`](Self::lock) awaitable.
    #[inline]
    pub fn transfer<M: Memory>(&self, request: Request<M>) -> Transfer<'_, M> {
        Transfer::new(self, request)
    }

    /// Ends a connection. See [`Endpoint::disconnect`].
    pub fn disconnect(&self, peer: Peer) -> Result<(), Error> {
        self.lock().disconnect(peer)
    }

    /// Closes the endpoint for all clones, blocking as [`Endpoint::close`] does. Transfers that are
    /// still awaited end, and give their buffers back.
    pub fn close(&self) -> Result<(), CloseError> {
        let mut guard = self.lock();
        let deadline = std::time::Instant::now().checked_add(guard.config.close_timeout);
        guard.close_in_place(deadline)
    }
}

impl std::fmt::Debug for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Handle").finish_non_exhaustive()
    }
}
