//! The calls and accidents that cut requests short.

use tensorway_core::device::DeviceId;
use tensorway_core::{Kind, Pattern};

use super::Simulation;

impl Simulation {
    pub(super) fn cancel(&mut self, index: usize) {
        let request = &mut self.requests[index];
        let node = request.node;
        request.is_cancelled = true;
        if let Some(message) = request.message.filter(|_| request.kind == Kind::Send) {
            self.messages[message].may_vanish = true;
        }
        self.cluster
            .engine(node)
            .cancel(request.id)
            .expect("the request is owned");
        self.observe(node);
    }

    pub(super) fn abandon(&mut self, index: usize) {
        self.cancel(index);
        let request = &mut self.requests[index];
        self.cluster
            .engine(request.node)
            .abandon(request.id)
            .expect("the request is owned");
        let Some(allocation) = &request.allocation else {
            return;
        };
        request.is_abandoned = true;
        let mut may_be_lent = allocation.traits.residence.is_some();
        if let Some(message) = request.message.map(|message| &mut self.messages[message]) {
            message.is_abandoned = true;
            let model = self
                .cluster
                .network
                .borrow()
                .model(self.routes[message.route].to.end);
            may_be_lent |= !model.methods.is_empty() || model.bridges == Some(true);
        }
        let (node, id) = (request.node, request.id);
        let pending = self.cluster.sleeper(node).describe(id);
        let is_back = self.take(index);
        assert!(
            is_back || may_be_lent,
            "an abandoned buffer that nothing has is not given back: {pending:?}"
        );
    }

    pub(super) fn detach(&mut self, index: usize) {
        let request = &self.requests[index];
        let (node, id) = (request.node, request.id);
        match (request.kind, request.message) {
            // Nothing would tell the reference which message it takes.
            (Kind::Receive, None) => return,
            (Kind::Claim, Some(message)) => self.messages[message].is_rejected = true,
            _ => {}
        }
        self.cluster
            .engine(node)
            .detach(id)
            .expect("the request is owned");
        self.disown(index);
    }

    /// Receives or rejects each claimed message.
    pub(super) fn decide_claims(&mut self, node: usize) {
        for index in self.nodes[node].owned.clone() {
            if !std::mem::take(&mut self.requests[index].awaits_decision) {
                continue;
            }
            let (id, memory) = (self.requests[index].id, self.draw_target(node));
            let (allocation, rejects) = (memory.allocation(), self.cluster.choices.one_in(4));
            let (request, engine) = (&mut self.requests[index], self.cluster.engine(node));
            if !rejects {
                let Err(refused) = engine.receive_claimed(id, memory) else {
                    (request.kind, request.allocation) = (Kind::Receive, Some(allocation));
                    request.is_watched = false;
                    continue;
                };
                self.check_refusal(node, Pattern::ANY, refused.reason);
            }
            let rejected = self.cluster.engine(node).reject(id);
            rejected.expect("the claim awaits a decision");
            let message = self.requests[index].message.expect("the claim has matched");
            self.messages[message].is_rejected = true;
            self.disown(index);
        }
    }

    /// Has the sender of `route` end its connection.
    pub(super) fn disconnect(&mut self, route: usize) {
        let contact = self.routes[route].from;
        let result = self.cluster.engine(contact.node).disconnect(contact.peer);
        assert!(
            result.is_ok() || !self.is_intact(&self.routes[route]),
            "{result:?}"
        );
        for route in self.routes.iter_mut().filter(|route| route.to == contact) {
            route.is_lossy |= result.is_ok();
        }
        self.observe(contact.node);
    }

    pub(super) fn close(&mut self, node: usize) {
        self.nodes[node].is_closing = true;
        self.cluster.engine(node).close();
        self.observe(node);
        assert!(
            self.nodes[node].posted.is_empty(),
            "a close left a receive posted"
        );
    }

    pub(super) fn lose_device(&mut self, node: usize) {
        if let devices @ 1.. = self.nodes[node].devices {
            let device = DeviceId(self.cluster.choices.below(devices) as u8);
            self.cluster.gpus().lose(node, device);
            self.cluster.engine(node);
        }
    }

    pub(super) fn die(&mut self, node: usize) {
        self.collect(node);
        let is_flushed = self.cluster.choices.one_in(2);
        self.cluster.kill(node, is_flushed);
        self.nodes[node].is_alive = false;
        for route in self
            .routes
            .iter_mut()
            .filter(|route| route.from.node == node)
        {
            route.is_lossy |= !is_flushed;
        }
    }
}
