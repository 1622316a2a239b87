//! Waiting for the first of several requests.

use std::future::poll_fn;

use super::Handle;
use super::hub::{Patience, State};
use super::wakers::Interest;
use crate::{Error, RequestId};

impl Handle {
    /// Waits until one of `ids` has finished, and gives its index. It collects nothing, and nothing
    /// else may wait for those requests meanwhile. See
    /// [`Endpoint::wait_any`](crate::Endpoint::wait_any).
    pub async fn wait_any(&self, ids: &[RequestId]) -> Result<usize, Error> {
        let (&first, others) = ids.split_first().ok_or(Error::StaleRequest)?;
        let _watch = Watch { handle: self, ids };
        let mut patience = Patience::default();
        poll_fn(|context| {
            let waker = context.waker();
            let ready = |state: &mut State, is_pause| {
                let found = state.endpoint.first_finished(ids, is_pause);
                // A pause may end in sleep, and then leaves a waker only with the first.
                if is_pause && found.is_none() {
                    for &id in others {
                        state.wakers.insert(Interest::Request(id), waker);
                        let _ = state.endpoint.engine.signal(id);
                    }
                }
                found
            };
            let interest = Interest::Request(first);
            self.hub().poll(context, &mut patience, interest, ready)
        })
        .await
    }
}

/// Takes the wakers back, however the wait ends.
struct Watch<'a> {
    handle: &'a Handle,
    ids: &'a [RequestId],
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut guard = self.handle.lock();
        let wakers = &mut guard.state().wakers;
        let take = |&id| wakers.take(Interest::Request(id));
        let taken = Vec::from_iter(self.ids.iter().filter_map(take));
        // Dropping a waker may run any code, so the lock goes first.
        drop(guard);
        drop(taken);
    }
}
