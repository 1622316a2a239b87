//! Futures for everything but sends and receives. Dropping any of them loses nothing.

use std::future::poll_fn;

use super::Handle;
use super::hub::{Interest, Patience, State};
use crate::{
    Address, Claim, Envelope, Error, Event, Kind, Pattern, Peer, Pending, Queued, RequestId,
    SetupError,
};

impl Handle {
    async fn until<T>(
        &self,
        interest: Interest,
        mut ready: impl FnMut(&mut State, bool) -> Option<T>,
    ) -> T {
        let mut patience = Patience::default();
        poll_fn(|context| {
            self.hub()
                .poll(context, &mut patience, interest, &mut ready)
        })
        .await
    }

    /// The next join or loss.
    pub async fn next_event(&self) -> Event {
        self.until(Interest::News, |state, _| state.endpoint.next_event())
            .await
    }

    /// The next request that was enqueued or dropped and has finished, with its buffer.
    pub async fn next_completion(&self) -> Queued {
        self.until(Interest::News, |state, _| state.endpoint.next_completion())
            .await
    }

    /// Connects to an endpoint that listens at `address`. See
    /// [`Endpoint::connect`](crate::Endpoint::connect). If this is dropped, the connection is still
    /// made, and shows as an event.
    pub async fn connect(&self, address: &Address) -> Result<Peer, SetupError> {
        let peer = self.lock().start_connect(address)?;
        let joined = self
            .until(Interest::News, |state, _| state.endpoint.joined(peer))
            .await;
        joined
            .map(|()| peer)
            .inspect_err(|_| self.lock().forget(peer))
    }

    /// Waits until there is a message that a receive would take, and describes it.
    pub async fn probe(&self, from: impl Into<Pattern>) -> Result<Envelope, Error> {
        let id = self.lock().engine.probe(from.into())?;
        self.envelope(Inspection {
            handle: self,
            id: Some(id),
        })
        .await
    }

    /// Waits for a message, and takes it out of matching without receiving it. See
    /// [`Endpoint::claim`](crate::Endpoint::claim). If this is dropped just as a message has
    /// matched, the next claim that fits gets that message.
    pub async fn claim(&self, from: impl Into<Pattern>) -> Result<Claim, Error> {
        let pattern = from.into();
        let id = loop {
            if let Some(id) = self.lock().state().adopt_orphan(pattern) {
                break id;
            }
            // A probe takes nothing, so for nearly all of the wait there is nothing to lose.
            self.probe(pattern).await?;
            let mut endpoint = self.lock();
            let id = endpoint.engine.claim(pattern)?;
            if endpoint.engine.is_finished(id)? || endpoint.engine.may_be_held(pattern) {
                break id;
            }
            // Another task was quicker.
            endpoint.engine.detach(id)?;
        };
        let envelope = self
            .envelope(Inspection {
                handle: self,
                id: Some(id),
            })
            .await?;
        Ok(Claim {
            ticket: self.lock().registry.ticket(id),
            envelope,
        })
    }

    async fn envelope(&self, mut inspection: Inspection<'_>) -> Result<Envelope, Error> {
        let id = inspection.id.ok_or(Error::StaleRequest)?;
        self.until(Interest::Request(id), |state, is_pause| {
            let taken = state.endpoint.engine.take_envelope(id).transpose();
            if taken.is_some() {
                inspection.id = None;
            }
            taken.or_else(|| is_pause.then(|| state.endpoint.death_for(id).map(Err))?)
        })
        .await
    }
}

/// A probe or a claim that is withdrawn if its future is dropped.
struct Inspection<'a> {
    handle: &'a Handle,
    id: Option<RequestId>,
}

impl Drop for Inspection<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        let mut guard = self.handle.lock();
        let state = guard.state();
        let engine = &mut state.endpoint.engine;
        match engine.describe(id) {
            Some(
                pending @ Pending {
                    kind: Kind::Claim,
                    length: Some(_),
                    ..
                },
            ) => {
                state.orphans.push(pending);
            }
            _ => drop(engine.detach(id)),
        }
    }
}

impl State {
    /// The oldest claim that had matched a message for `pattern` when its future was dropped.
    fn adopt_orphan(&mut self, pattern: Pattern) -> Option<RequestId> {
        let index = self.orphans.iter().position(
            |Pending {
                 pattern: message, ..
             }| {
                let (source, tag) = (
                    pattern.source.or(message.source),
                    pattern.tag.or(message.tag),
                );
                *message
                    == Pattern {
                        source,
                        tag,
                        ..pattern
                    }
            },
        )?;
        Some(self.orphans.remove(index).id)
    }
}
