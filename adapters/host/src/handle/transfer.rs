//! A send or a receive on a shared endpoint, as a future.

use std::borrow::Cow;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::Thread;
use std::time::Instant;

use super::Handle;
use super::hub::Patience;
use super::wakers::Interest;
use crate::{Completion, Error, Memory, Request, RequestId};

/// A send or a receive that has been posted through a [`Handle`].
///
/// Await it, or await `&mut` it: in a `select!` that another branch wins, nothing is lost and it can
/// be awaited again. An error ends only the wait, as in [`Endpoint::wait`](crate::Endpoint::wait).
///
/// Dropping it loses nothing either: a send goes on, a receive is cancelled unless it has matched,
/// and the buffer comes back through [`Handle::next_completion`].
#[must_use = "await it or wait for it"]
pub struct Transfer<'h, M> {
    request: Request<M>,
    /// Borrowed at first, because counting references would cost as much as a small message.
    handle: Cow<'h, Handle>,
    patience: Patience,
}

impl<'h, M: Memory> Transfer<'h, M> {
    #[inline]
    pub(super) fn new(handle: &'h Handle, request: Request<M>) -> Self {
        Self {
            request,
            handle: Cow::Borrowed(handle),
            patience: Patience::default(),
        }
    }

    /// The same with a clone of its handle, so that it can move to another task or thread.
    pub fn into_owned(self) -> Transfer<'static, M> {
        Transfer {
            request: self.request,
            handle: Cow::Owned(self.handle.into_owned()),
            patience: self.patience,
        }
    }

    /// Its name in the list of pending requests and in the completion queue.
    pub fn id(&self) -> RequestId {
        self.request.id()
    }

    /// Asks to withdraw it; it must still be awaited. See [`Endpoint::cancel`](crate::Endpoint::cancel).
    pub fn cancel(&self) -> Result<(), Error> {
        let mut endpoint = self.handle.lock();
        let id = endpoint.registry.check(&self.request.ticket)?;
        endpoint.cancel(id)
    }

    /// Blocks this thread until it has finished, without holding up the handle's other users.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Completion<M>, Error> {
        self.wait_until(None)
    }

    /// [`wait`](Self::wait), which also ends with [`Error::TimedOut`] at the deadline.
    #[inline(always)]
    pub fn wait_until(
        &mut self,
        deadline: impl Into<Option<Instant>>,
    ) -> Result<Completion<M>, Error> {
        // Most of a window of requests have finished by the time that they are waited for.
        if !self.patience.has_parked
            && let Some(completion) = self.handle.lock().take(&mut self.request)?
        {
            return Ok(completion);
        }
        block_on(self, deadline.into()).unwrap_or(Err(Error::TimedOut))
    }
}

impl<M: Memory> Future for Transfer<'_, M> {
    type Output = Result<Completion<M>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self {
            request,
            handle,
            patience,
        } = self.get_mut();
        if request.ticket.is_spent() {
            return Poll::Ready(Err(Error::StaleRequest));
        }
        let id = request.id();
        handle.hub().poll(
            context,
            patience,
            Interest::Request(id),
            |state, is_pause| {
                let taken = state.endpoint.take(request).transpose();
                taken.or_else(|| is_pause.then(|| state.endpoint.death_for(id).map(Err))?)
            },
        )
    }
}

impl<M> std::fmt::Debug for Transfer<'_, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Transfer").field(&self.request.id()).finish()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs a future on this thread, until the deadline if there is one.
#[inline(never)]
fn block_on<F: Future + Unpin>(future: &mut F, deadline: Option<Instant>) -> Option<F::Output> {
    thread_local! {
        static WAKER: Waker = Arc::new(Unpark(std::thread::current())).into();
    }
    WAKER.with(|waker| {
        loop {
            if let Poll::Ready(output) =
                Pin::new(&mut *future).poll(&mut Context::from_waker(waker))
            {
                return Some(output);
            }
            match deadline {
                Some(deadline) => {
                    std::thread::park_timeout(deadline.checked_duration_since(Instant::now())?)
                }
                None => std::thread::park(),
            }
        }
    })
}
