//! The naive matcher that every match is checked against.
//!
//! After each call or poll, the requests that have matched are replayed in posting order. Each must
//! have got the oldest remaining message of its source that fits, and no earlier request that is
//! still posted may want it. Lengths are made unique, so an envelope tells which message it is.

use std::rc::Rc;

use tensorway_core::{Description, Envelope, Error, Kind, Outgoing, Pattern, Status, Wait};

use super::Simulation;
use crate::Allocation;

/// What the simulation knows of a message.
pub(super) struct Message {
    pub route: usize,
    pub context: u32,
    pub tag: u64,
    pub length: u64,
    pub failure: Option<u32>,
    pub is_synchronous: bool,
    description: Option<Box<Description>>,
    pub source: Rc<Allocation>,
    /// The receive or claim that has matched it.
    pub taker: Option<usize>,
    /// How its send and its receive ended, once they have been collected.
    pub sent: Option<Result<(), Error>>,
    pub received: Option<Result<(), Error>>,
    /// Its sender has asked to cancel it.
    pub may_vanish: bool,
    /// A later message was matched in its place, so it must have been withdrawn.
    pub is_skipped: bool,
    /// Either side has abandoned it.
    pub is_abandoned: bool,
    pub is_rejected: bool,
}

impl Message {
    pub fn new(route: usize, to: &Outgoing<'_>, source: Rc<Allocation>) -> Self {
        let length = source.bytes().len() as u64;
        Self {
            route,
            context: to.context,
            tag: to.tag,
            length,
            failure: to.failure,
            is_synchronous: to.synchronous,
            description: to.description.cloned().map(Box::new),
            source,
            taker: None,
            sent: None,
            received: None,
            may_vanish: false,
            is_skipped: false,
            is_abandoned: false,
            is_rejected: false,
        }
    }
}

impl Simulation {
    fn find(&self, route: usize, context: u32, tag: u64, length: u64) -> Option<usize> {
        self.routes[route]
            .messages
            .iter()
            .copied()
            .find(|&message| {
                let message = &self.messages[message];
                (message.context, message.tag, message.length) == (context, tag, length)
            })
    }

    /// The first length from `length` on that no message with the same envelope has.
    pub(super) fn unique_length(&self, route: usize, to: &Outgoing<'_>, length: usize) -> usize {
        let is_new = |&length: &usize| {
            self.find(route, to.context, to.tag, length as u64)
                .is_none()
        };
        (length..usize::MAX)
            .find(is_new)
            .expect("there are more lengths than messages")
    }

    /// The message to `node` that has `length`, and the source, context and tag of `seen`.
    pub(super) fn identify(&self, node: usize, seen: Pattern, length: u64) -> usize {
        let route = self
            .routes
            .iter()
            .position(|it| (it.to.node, Some(it.to.peer)) == (node, seen.source));
        let found = route
            .zip(seen.tag)
            .and_then(|(route, tag)| self.find(route, seen.context, tag, length));
        found.unwrap_or_else(|| {
            panic!("node {node} saw {seen:?} of {length} bytes, which nobody sent")
        })
    }

    pub(super) fn fits(&self, pattern: Pattern, message: usize) -> bool {
        let message = &self.messages[message];
        pattern.context == message.context
            && pattern.tag.is_none_or(|tag| tag == message.tag)
            && pattern
                .source
                .is_none_or(|peer| peer == self.routes[message.route].to.peer)
    }

    /// Checks and records the matches that a node has made since the last look.
    pub(super) fn observe(&mut self, node: usize) {
        self.clock += 1;
        for index in std::mem::take(&mut self.nodes[node].posted) {
            let (id, pattern) = (self.requests[index].id, self.requests[index].pattern);
            let pending = self
                .cluster
                .sleeper(node)
                .describe(id)
                .expect("the request is owned");
            if pending.waits_for == Wait::Message {
                self.nodes[node].posted.push(index);
            } else if let Some(length) = pending.length {
                let message = self.identify(node, pending.pattern, length);
                self.check_match(node, pattern, message);
                let request = &mut self.requests[index];
                (request.message, request.matched_at) = (Some(message), self.clock);
                if request.kind != Kind::Probe {
                    self.messages[message].taker = Some(index);
                }
            }
        }
    }

    /// Checks that `message` is what `pattern` should find, after all that the node has posted.
    pub(super) fn check_match(&mut self, node: usize, pattern: Pattern, message: usize) {
        assert!(
            self.fits(pattern, message),
            "{pattern:?} does not fit message {message}"
        );
        let found = &self.messages[message];
        assert_eq!(
            found.taker, None,
            "message {message} was found after it had been taken"
        );
        assert!(!found.is_skipped, "message {message} was overtaken");
        assert_ne!(
            found.sent,
            Some(Err(Error::Cancelled)),
            "message {message} was withdrawn"
        );
        for &earlier in &self.nodes[node].posted {
            let earlier = &self.requests[earlier];
            let is_passed = earlier.kind != Kind::Probe && self.fits(earlier.pattern, message);
            assert!(
                !is_passed,
                "message {message} passed the earlier {:?}",
                earlier.pattern
            );
        }
        for &older in self.routes[found.route]
            .messages
            .iter()
            .take_while(|&&it| it != message)
        {
            if self.messages[older].taker.is_none() && self.fits(pattern, older) {
                let record = &mut self.messages[older];
                let is_gone = record.may_vanish && record.sent != Some(Ok(()));
                assert!(is_gone, "message {message} overtook message {older}");
                record.is_skipped = true;
            }
        }
    }

    pub(super) fn check_status(&self, message: usize, kind: Kind, status: Status) {
        let Message {
            route,
            context,
            tag,
            length,
            failure,
            ..
        } = self.messages[message];
        let side = match kind {
            Kind::Send => self.routes[route].from,
            _ => self.routes[route].to,
        };
        assert_eq!(status.peer, side.peer);
        assert_eq!(
            (status.context, status.tag, status.length, status.failure),
            (context, tag, length, failure)
        );
    }

    pub(super) fn check_envelope(&self, message: usize, envelope: &Envelope) {
        self.check_status(message, Kind::Probe, envelope.status);
        let description = self.messages[message]
            .description
            .clone()
            .unwrap_or_default();
        assert_eq!(envelope.description, *description);
    }

    /// Whether nobody has taken a message, and a receive that fits it must get it or an older one.
    pub(super) fn is_owed(&self, message: usize) -> bool {
        let message = &self.messages[message];
        let route = &self.routes[message.route];
        let receiver = &self.nodes[route.to.node];
        let is_there = match message.sent {
            Some(result) => result.is_ok() && !route.is_lossy,
            None => self.is_intact(route) && !message.may_vanish,
        };
        is_there && message.taker.is_none() && receiver.is_alive && !receiver.is_closing
    }

    /// Checks that small messages from one peer into one memory and stream finished in matching order.
    pub(super) fn check_completion_order(&self) {
        for (index, route) in self.routes.iter().enumerate() {
            let small = self.small_bytes_max(index) as u64;
            let receives = route.messages.iter().filter_map(|&message| {
                let message = &self.messages[message];
                let (taker, request) = message.taker.map(|it| (it, &self.requests[it]))?;
                let is_bound = message.length <= small && message.received == Some(Ok(()));
                let reported_at = request
                    .reported_at
                    .filter(|_| is_bound && !request.was_claim)?;
                let residence = request.allocation.as_ref()?.traits.residence;
                Some((residence, request.matched_at, taker, reported_at))
            });
            let receives: Vec<_> = receives.collect();
            for (older, first) in receives.iter().enumerate() {
                for (newer, second) in receives.iter().enumerate() {
                    // Within one poll, the order is known only where posting and sending agree.
                    let is_earlier = first.1 < second.1
                        || first.1 == second.1 && older < newer && first.2 < second.2;
                    let is_in_order = first.0 != second.0 || !is_earlier || first.3 < second.3;
                    assert!(
                        is_in_order,
                        "request {} finished before {}",
                        second.2, first.2
                    );
                }
            }
        }
    }
}
