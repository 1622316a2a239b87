//! Ending an endpoint, in good order or by dropping it.

use std::time::{Duration, Instant};

use tensorway_core::CloseState;

use super::Endpoint;
use crate::{CloseError, Peer, Wait};

/// How long dropping an endpoint waits for its sends.
const DROP_TIMEOUT: Duration = Duration::from_secs(1);

impl Endpoint {
    /// Lets pending sends finish, and waits up to [`close_timeout`](crate::Config::close_timeout)
    /// until every peer has confirmed them. Receives that have not matched are withdrawn. A peer
    /// confirms when it polls.
    pub fn close(mut self) -> Result<(), CloseError> {
        let deadline = Instant::now().checked_add(self.config.close_timeout);
        self.close_in_place(deadline)
    }

    /// [`close`](Self::close) with a deadline of its own. The endpoint takes no new requests
    /// afterwards, but the buffers of the old ones can still be collected.
    pub fn close_in_place(&mut self, deadline: Option<Instant>) -> Result<(), CloseError> {
        if self.wind_down(CloseState::Closed, deadline) {
            return self
                .engine
                .undelivered()
                .map(CloseError::Undelivered)
                .map_or(Ok(()), Err);
        }
        let pending = self
            .pending()
            .filter(|it| it.waits_for != Wait::Collection)
            .collect();
        let peers: Vec<Peer> = self.engine.peers().collect();
        for &peer in &peers {
            let _ = self.disconnect(peer);
        }
        Err(CloseError::TimedOut { peers, pending })
    }

    fn wind_down(&mut self, goal: CloseState, deadline: Option<Instant>) -> bool {
        self.stop_connecting();
        self.engine.close();
        self.make_connections();
        self.run_until(deadline, |it, _| {
            (it.engine.close_state() >= goal && it.has_left_job()).then_some(())
        });
        self.engine.close_state() >= goal
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.trace_events();
        // A panic is no orderly close, and peers that wait on any source must hear of it.
        let is_orderly = !std::thread::panicking() && !self.shm().is_forked();
        if is_orderly && self.engine.close_state() == CloseState::Open {
            self.wind_down(CloseState::Flushed, Some(Instant::now() + DROP_TIMEOUT));
        }
    }
}
