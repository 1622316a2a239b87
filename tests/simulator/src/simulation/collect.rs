//! Collects requests, and checks that each ended in a way that something in the run explains.

use std::rc::Rc;

use tensorway_core::device::BUFFER_UNUSABLE;
use tensorway_core::link::Method;
use tensorway_core::{Buffer, Cause, Completion, Error, Event, Kind};

use super::{Request, Simulation};
use crate::{FAILURE, Memory, UNTOUCHED};

fn method_name(method: Method) -> &'static str {
    [
        "eager",
        "chunks",
        "pipelined",
        "write",
        "read",
        "shared",
        "staged",
        "direct",
        "outbox",
        "local",
    ][method as usize]
}

impl Simulation {
    /// Takes a node's events and everything that has finished.
    pub(super) fn collect(&mut self, node: usize) {
        while let Some((id, token)) = self.cluster.sleeper(node).next_finished() {
            let request = &mut self.requests[token as usize];
            assert_eq!(
                (request.id, request.reported_at),
                (id, None),
                "it is reported once"
            );
            self.clock += 1;
            request.reported_at = Some(self.clock);
            assert!(
                self.take(token as usize),
                "a request was reported before it had finished"
            );
        }
        for index in self.nodes[node].owned.clone() {
            let request = &self.requests[index];
            if !request.awaits_decision && (!request.is_watched || request.is_abandoned) {
                self.take(index);
            }
        }
        while let Some(event) = self.cluster.sleeper(node).next_event() {
            if let Event::Lost(peer, cause) = event {
                assert!(
                    self.explains_loss(node, Error::PeerLost { peer, cause }),
                    "{event:?}"
                );
            }
        }
    }

    /// Collects one request if the engine lets it go, and says whether it did.
    pub(super) fn take(&mut self, index: usize) -> bool {
        let request = &self.requests[index];
        let engine = self.cluster.sleeper(request.node);
        if request.allocation.is_some() {
            let taken = engine.take(request.id).expect("the request is owned");
            let Some(completion) = taken else {
                return false;
            };
            self.check_completion(index, &completion);
        } else {
            match engine.take_envelope(request.id) {
                Ok(None) => return false,
                Ok(Some(envelope)) => {
                    self.check_envelope(request.message.expect("it has matched"), &envelope);
                    if request.kind == Kind::Claim {
                        self.requests[index].awaits_decision = true;
                        return true;
                    }
                }
                Err(error) => self.check_error(index, error),
            }
        }
        self.disown(index);
        true
    }

    pub(super) fn disown(&mut self, index: usize) {
        let (node, id) = (self.requests[index].node, self.requests[index].id);
        self.nodes[node].owned.retain(|&other| other != index);
        self.nodes[node].posted.retain(|&other| other != index);
        assert_eq!(
            self.cluster.sleeper(node).is_finished(id),
            Err(Error::StaleRequest)
        );
    }

    fn check_completion(&mut self, index: usize, completion: &Completion<Memory>) {
        let (request, allocation) = (&self.requests[index], completion.buffer.allocation());
        let is_same = request
            .allocation
            .as_ref()
            .is_some_and(|it| Rc::ptr_eq(it, &allocation));
        assert!(is_same, "request {index} gave back another's buffer");
        let Some(message) = request.message else {
            assert_eq!(completion.status, None);
            assert!(allocation.bytes()[..] == vec![UNTOUCHED; completion.buffer.length() as usize]);
            return self.check_error(index, completion.error.expect("it has no message"));
        };
        let status = completion.status.expect("it has a message");
        self.check_status(message, request.kind, status);
        let outcome = if request.kind == Kind::Send {
            let (outcome, record) = (
                completion.error.map_or(Ok(()), Err),
                &mut self.messages[message],
            );
            record.sent = Some(outcome);
            assert!(
                outcome.is_err() || !record.is_skipped,
                "message {message} was overtaken"
            );
            // Eight random bytes are as good as a name.
            let (end, network) = (
                self.routes[record.route].to.end,
                self.cluster.network.borrow(),
            );
            let is_gathered = |last: &[u8; 8]| network.is_gathered(end, last);
            assert!(
                outcome.is_err() || !allocation.bytes().last_chunk().is_some_and(is_gathered),
                "a send finished before its frames had left"
            );
            let is_early = record.is_synchronous && record.taker.is_none();
            assert!(
                outcome.is_err() || !is_early,
                "a synchronous send finished with no match"
            );
            outcome
        } else {
            let outcome = self.check_bytes(message, completion);
            self.messages[message].received = Some(outcome);
            outcome
        };
        match outcome {
            Ok(()) => _ = self.coverage.insert(method_name(status.method)),
            Err(error) => self.check_error(index, error),
        }
    }

    /// Checks a receive's buffer, and returns any error but the one that its envelope implies.
    fn check_bytes(
        &mut self,
        message: usize,
        completion: &Completion<Memory>,
    ) -> Result<(), Error> {
        let (message, buffer) = (&self.messages[message], &completion.buffer);
        let (length, capacity, element_bytes) =
            (message.length, buffer.length(), buffer.element_bytes());
        let (name, implied) = match message.failure {
            Some(code) => ("failure mark", Some(Error::Failed(code))),
            None if length > capacity => ("truncated", Some(Error::Truncated { length, capacity })),
            None if !length.is_multiple_of(element_bytes.into()) => (
                "split element",
                Some(Error::SplitElement {
                    length,
                    element_bytes,
                }),
            ),
            None if buffer.is_on_device() => ("device memory", None),
            None => ("host memory", None),
        };
        let allocation = buffer.allocation();
        let bytes = allocation.bytes();
        let (filled, rest) = bytes.split_at(length.min(capacity) as usize);
        assert!(
            rest == vec![UNTOUCHED; rest.len()],
            "bytes were written past the message's end"
        );
        if completion.error != implied {
            return Err(completion
                .error
                .unwrap_or_else(|| panic!("{implied:?} was not reported")));
        }
        assert!(
            message.source.bytes().starts_with(filled),
            "a receive got the wrong bytes"
        );
        assert!(
            !allocation.has_unordered_writes.get(),
            "a receive finished before its device could see the NIC's writes"
        );
        self.coverage.insert(name);
        Ok(())
    }

    fn check_error(&mut self, index: usize, error: Error) {
        let request = &self.requests[index];
        let message = request.message.map(|message| &self.messages[message]);
        let has_failed_copy = |index: usize| {
            let Request {
                node, allocation, ..
            } = &self.requests[index];
            allocation
                .as_ref()
                .is_some_and(|it| self.cluster.gpus().has_failed(*node, it))
        };
        let (name, is_explained) = match (error, message) {
            (Error::Cancelled, None) => (
                "receive cancelled",
                request.is_cancelled || self.nodes[request.node].is_closing,
            ),
            (Error::Cancelled, Some(message)) => (
                "send cancelled",
                request.is_cancelled && message.taker.is_none(),
            ),
            (Error::Abandoned, _) => ("abandoned", request.is_abandoned),
            (Error::Aborted(_), Some(message)) => {
                let sender = self.routes[message.route].from.node;
                let has_failed = self.cluster.gpus().has_failed(sender, &message.source);
                let has_failed = has_failed || message.taker.is_some_and(has_failed_copy);
                ("aborted", message.is_abandoned || has_failed)
            }
            (Error::Rejected, Some(message)) => ("rejected", message.is_rejected),
            (Error::Device(FAILURE | BUFFER_UNUSABLE), _) => {
                ("failed copy", has_failed_copy(index))
            }
            (Error::PeerLost { peer, .. } | Error::StalePeer(peer), _) => {
                let involved = match message.map(|message| &self.routes[message.route]) {
                    Some(route) if request.kind != Kind::Send => Some(route.to.peer),
                    _ => request.pattern.source,
                };
                (
                    "peer lost",
                    involved == Some(peer) && self.explains_loss(request.node, error),
                )
            }
            _ => ("", false),
        };
        assert!(
            is_explained,
            "{:?} {index} ended for no reason: {error:?}",
            request.kind
        );
        self.coverage.insert(name);
    }

    /// Whether the peer that `error` names is gone, and for the cause that it gives.
    pub(super) fn explains_loss(&self, node: usize, error: Error) -> bool {
        let (Error::PeerLost { peer, .. } | Error::StalePeer(peer)) = error else {
            return false;
        };
        let route = self
            .routes
            .iter()
            .find(|it| (it.to.node, it.to.peer) == (node, peer));
        let Some(route) = route else {
            let cause = Cause::Disconnected;
            return self.cluster.turned_away.contains(&(node, peer))
                && error == Error::PeerLost { peer, cause };
        };
        let (here, there) = (&self.nodes[node], &self.nodes[route.from.node]);
        match error {
            Error::PeerLost {
                cause: Cause::Closed,
                ..
            } => here.is_closing || there.is_closing,
            Error::PeerLost {
                cause: Cause::Died, ..
            } => !there.is_alive,
            Error::PeerLost {
                cause: Cause::Protocol(_),
                ..
            } => false,
            _ => !self.is_intact(route),
        }
    }
}
