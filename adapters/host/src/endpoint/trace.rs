//! `tracing` events for connections, paths and failures. No message that succeeds makes one.

use super::Endpoint;
use crate::{Cause, Error, Event, RequestId};

#[cold]
pub(super) fn trace_failure(request: RequestId, error: Error) {
    tracing::debug!(?request, %error, "a request failed");
}

impl Endpoint {
    #[cold]
    pub(super) fn trace_events(&mut self) {
        let serials = self.events_traced..self.engine.events_reported();
        self.events_traced = serials.end;
        for event in serials.filter_map(|serial| self.engine.event(serial)) {
            match event {
                Event::Joined(peer) | Event::Lost(peer, _) if peer == self.me() => {}
                Event::Joined(peer) => {
                    tracing::info!(%peer, "a peer joined");
                    if tracing::enabled!(tracing::Level::DEBUG)
                        && let Ok(paths) = self.paths(peer)
                    {
                        tracing::debug!(%peer, %paths, "paths were chosen");
                    }
                }
                Event::Lost(peer, cause @ (Cause::Closed | Cause::Disconnected)) => {
                    tracing::info!(%peer, %cause, "a peer left");
                }
                Event::Lost(peer, cause) => tracing::warn!(%peer, %cause, "a peer was lost"),
            }
        }
    }
}
