//! Collecting requests that have finished.

use super::request::{Flags, Kind, Phase};
use super::{Engine, State};
use crate::{Completion, Error, Platform, RequestId};

impl<P: Platform> Engine<P> {
    /// Whether a request is ready to be collected.
    #[inline]
    pub fn is_finished(&self, id: RequestId) -> Result<bool, Error> {
        Ok(self.state.requests[self.state.owned(id)?].phase == Phase::Finished)
    }

    /// Collects a send or a receive if it has finished, which gives its buffer back.
    #[inline]
    pub fn take(&mut self, id: RequestId) -> Result<Option<Completion<P::Buffer>>, Error> {
        let state = &mut self.state;
        let index = state.owned(id)?;
        let request = &mut state.requests[index];
        if request.phase != Phase::Finished {
            return state.take_unfinished(index);
        }
        let buffer = request.buffer.take().ok_or(Error::StaleRequest)?;
        let status = request.has(Flags::MATCHED).then_some(request.status);
        let completion = Completion {
            buffer,
            status,
            error: request.error,
        };
        state.unwatch(index);
        state.free(index);
        Ok(Some(completion))
    }

    /// Has [`next_finished`](Self::next_finished) report a request, with `token`, once it has
    /// finished. Watching it again replaces the token.
    #[inline]
    pub fn watch(&mut self, id: RequestId, token: u64) -> Result<(), Error> {
        let index = self.state.owned(id)?;
        self.state.requests[index].token = token;
        self.state.watch(index, Flags::WATCHED);
        Ok(())
    }

    /// The watched request that finished first, and its token. It is reported once, and has yet to
    /// be collected.
    #[inline]
    pub fn next_finished(&mut self) -> Option<(RequestId, u64)> {
        let index = self.state.finished[0].first()?;
        self.state.unwatch(index);
        Some((self.state.id(index), self.state.requests[index].token))
    }

    /// Whether [`next_finished`](Self::next_finished) has one.
    #[inline]
    pub fn has_finished(&self) -> bool {
        !self.state.finished[0].is_empty()
    }

    /// Like [`watch`](Self::watch), and instead of it, for a second queue. A layer that wakes tasks
    /// uses this one, and leaves the first to its callers.
    pub fn signal(&mut self, id: RequestId) -> Result<(), Error> {
        let index = self.state.owned(id)?;
        self.state.watch(index, Flags::WATCHED | Flags::SIGNALS);
        Ok(())
    }

    /// Like [`next_finished`](Self::next_finished), for the requests given to `signal`.
    #[inline]
    pub fn next_signalled(&mut self) -> Option<RequestId> {
        let index = self.state.finished[1].first()?;
        self.state.unwatch(index);
        Some(self.state.id(index))
    }

    /// Lets a send or a receive run on, and drops its buffer when it ends. A probe or a claim is
    /// withdrawn instead, and a message that it had claimed is rejected.
    pub fn detach(&mut self, id: RequestId) -> Result<(), Error> {
        let state = &mut self.state;
        let index = state.owned(id)?;
        state.unwatch(index);
        let request = &mut state.requests[index];
        request.flags.insert(Flags::DETACHED);
        match (request.kind, request.phase) {
            (Kind::Probe | Kind::Claim, Phase::Posted) => state.end(index, None),
            (Kind::Claim, _) if request.error.is_none() => state.drop_claim(index),
            (_, Phase::Finished) => state.free(index),
            _ => {}
        }
        Ok(())
    }
}

impl<P: Platform> State<P> {
    #[inline]
    fn watch(&mut self, index: u32, flags: Flags) {
        if self.requests[index].flags & (Flags::WATCHED | Flags::SIGNALS) == flags {
            return;
        }
        self.unwatch(index);
        let request = &mut self.requests[index];
        request.flags.insert(flags);
        if request.phase == Phase::Finished {
            let list = request.finished_list();
            self.finished[list].push(self.requests.records_mut(), index);
        }
    }

    #[inline]
    pub(super) fn unwatch(&mut self, index: u32) {
        let request = &mut self.requests[index];
        if request.has(Flags::WATCHED) {
            let list = request.finished_list();
            request.flags.remove(Flags::WATCHED | Flags::SIGNALS);
            if request.phase == Phase::Finished {
                self.finished[list].remove(self.requests.records_mut(), index);
            }
        }
    }

    /// An abandoned request gives its buffer back early. Its record stays until the peer is told.
    #[inline]
    fn take_unfinished(&mut self, index: u32) -> Result<Option<Completion<P::Buffer>>, Error> {
        let request = &mut self.requests[index];
        if matches!(request.kind, Kind::Probe | Kind::Claim) {
            return Err(Error::StaleRequest);
        }
        if !request.has(Flags::ABANDONED) || request.has(Flags::LENT | Flags::OFFERED) {
            return Ok(None);
        }
        request.flags.insert(Flags::DETACHED);
        request.flags.remove(Flags::WATCHED);
        let error = if request.phase == Phase::Ending {
            request.error
        } else {
            Some(Error::Abandoned)
        };
        let status = Some(request.status);
        Ok(request.buffer.take().map(|buffer| Completion {
            buffer,
            status,
            error,
        }))
    }
}
