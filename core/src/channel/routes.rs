//! The choice of a send's channel. The fastest is tried first, and what stood in its way is kept.

use super::Channels;
use super::frames::Pair;
use super::loads::Vacancies;
use super::records::WAITING;
use super::tables::{Channel, Stage};
use crate::collections::List;
use crate::device::{
    DEVICES_MAX, Device, DeviceId, Direction, OUTBOX_SLOTS_MAX, Obstacle, Path, Pool,
};
use crate::link::Method;
use crate::protocol::State;
use crate::{Engine, Peer, Platform, Table, Violation};

/// Whether a peer's device can read this one's outbox.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reach {
    #[default]
    Unknown,
    /// It is worth trying, and no send has needed it.
    Possible,
    Wanted,
    Exported,
    Known(Result<(), Obstacle>),
}

/// A peer's outbox, as one of this side's devices sees it.
#[derive(Clone, Copy, Default)]
pub(super) struct Inbox {
    pub imported: Option<Result<Pool, Obstacle>>,
    pub owes_answer: bool,
    /// A bit for each slot that the peer has placed a chunk in, and for those of them that are done.
    pub placed: u8,
    pub freed: u8,
}

/// The way that the last large message took, and why it took no faster one.
pub(super) type Taken = Option<(Method, Option<Obstacle>)>;

/// What one device has to do with one peer's devices.
#[derive(Default)]
pub(super) struct Route {
    /// It has no slots until it is made.
    pub outbox: Vacancies,
    /// The chunk in each slot that the peer has yet to free.
    pub placed: [Option<u32>; OUTBOX_SLOTS_MAX as usize],
    /// Sends that wait for an outbox to be tried.
    pub routing: List<WAITING>,
    pub reach: [Reach; DEVICES_MAX],
    /// The ways to each of them, and last to host memory.
    taken: [Taken; DEVICES_MAX + 1],
    pub inboxes: [Inbox; DEVICES_MAX],
}

impl<P: Platform> Channels<P> {
    fn route_index(&self, peer: u32, device: DeviceId) -> u32 {
        peer * self.width + u32::from(device.0)
    }

    pub(super) fn route(&mut self, peer: u32, device: DeviceId) -> &mut Route {
        self.routes.reach(self.route_index(peer, device))
    }

    /// The route of a device that a peer has named.
    pub(super) fn named_route(
        &mut self,
        peer: u32,
        device: DeviceId,
    ) -> Result<&mut Route, Violation> {
        let exists = usize::from(device.0) < self.devices.items().len();
        exists
            .then(|| self.route(peer, device))
            .ok_or(Violation::Malformed)
    }

    /// The two devices of a send, if both ends are on one.
    fn pair(&self, index: u32) -> Option<Pair> {
        let operation = &self.operations[index];
        let (from, to) = operation.device().zip(operation.target)?;
        Some(Pair { from, to })
    }
}

impl<P: Platform> Engine<P> {
    /// The paths that large messages have taken from this engine's devices to a peer's. One with an
    /// end in host memory is listed only if the link could have taken it directly.
    pub fn device_paths(&self, peer: Peer) -> impl Iterator<Item = Path> {
        let state = &self.state;
        let is_known = state.has_channels() && state.peers.get(peer).is_ok();
        let sources = (0..state.attached().len() as u8)
            .map(|id| Some(DeviceId(id)))
            .chain([None]);
        sources.filter(move |_| is_known).flat_map(move |from| {
            let channels = &*state.channels;
            let route = |id| channels.routes.get(channels.route_index(peer.slot, id));
            let taken = match from {
                Some(id) => route(id).map(|it| &it.taken[..]),
                None => channels.contacts.get(peer.slot).map(|it| &it.taken[..]),
            };
            (0..)
                .zip(taken.unwrap_or_default())
                .filter_map(move |(to, taken)| {
                    let to = (usize::from(to) < DEVICES_MAX).then_some(DeviceId(to));
                    taken.map(|(method, obstacle)| Path {
                        from,
                        to,
                        method,
                        obstacle,
                    })
                })
        })
    }
}

impl<P: Platform> State<P> {
    /// Learns from a receiver's identity whether an outbox is worth trying.
    pub(super) fn size_up(&mut self, index: u32, identity: &[u8]) {
        let (channels, slot) = (&mut *self.channels, self.requests[index].slot());
        if let Some(Pair { from, to }) = channels.pair(index)
            && channels.route(slot, from).reach[usize::from(to.0)] == Reach::Unknown
        {
            let reach = match channels.device(from).may_reach(identity) {
                Ok(()) => Reach::Possible,
                refused => Reach::Known(refused),
            };
            channels.route(slot, from).reach[usize::from(to.0)] = reach;
        }
    }

    /// Has a receive open its transfer, or chooses a send's channel.
    pub(super) fn agree(&mut self, index: u32) {
        let (slot, operation) = (
            self.requests[index].slot(),
            &self.channels.operations[index],
        );
        let opens = operation.is_opened && operation.direction == Direction::Receive;
        match self.channels.pair(index) {
            Some(pair) if !self.choose_channel(index, pair) => {
                let channels = &mut *self.channels;
                let route = channels.route_index(slot, pair.from);
                (channels.routes[route].routing).push(channels.operations.records_mut(), index);
                channels.operations[index].is_routing = true;
            }
            None if opens => self.call(index),
            _ if self.channels.operations[index].channel == Channel::StagedSend => {
                self.try_direct(index)
            }
            _ => self.channels.operations[index].is_agreed = true,
        }
    }

    pub(super) fn stop_routing(&mut self, index: u32) {
        let channels = &mut *self.channels;
        if core::mem::take(&mut channels.operations[index].is_routing)
            && let Some(pair) = channels.pair(index)
        {
            let route = channels.route_index(self.requests[index].slot(), pair.from);
            (channels.routes[route].routing).remove(channels.operations.records_mut(), index);
        }
    }

    /// Chooses between the channels for two devices, or says that an outbox must be tried first.
    fn choose_channel(&mut self, index: u32, Pair { from, to }: Pair) -> bool {
        let (slot, to) = (self.requests[index].slot(), usize::from(to.0));
        let local = self.local_receive(index).map(|receive| {
            let (source, target) = (
                self.requests[index].buffer(),
                self.requests[receive].buffer(),
            );
            self.channels.device(from).can_copy(source, target)
        });
        let is_packed = self.is_packed(index);
        let route = self.channels.route(slot, from);
        let (channel, method, obstacle) = match (local, route.reach[to]) {
            (Some(Ok(())), _) => (Channel::Local, Method::Local, None),
            // Sharing a host slot beats having an outbox slot each.
            _ if is_packed => return true,
            (_, Reach::Known(Ok(()))) => (
                Channel::OutboxSend,
                Method::Outbox,
                local.and_then(Result::err),
            ),
            (_, Reach::Known(Err(obstacle))) => {
                (Channel::StagedSend, Method::Staged, Some(obstacle))
            }
            (_, Reach::Wanted | Reach::Exported) => return false,
            (_, Reach::Unknown | Reach::Possible) => {
                route.reach[to] = Reach::Wanted;
                self.owe_route(slot, from);
                return false;
            }
        };
        self.channels.operations[index].channel = channel;
        self.requests[index].status.method = method;
        self.note_path(index, obstacle);
        true
    }

    /// Keeps a send's method for the report.
    pub(super) fn note_path(&mut self, index: u32, obstacle: Option<Obstacle>) {
        let (request, channels) = (&self.requests[index], &mut *self.channels);
        let operation = &channels.operations[index];
        let to = operation.target.map_or(DEVICES_MAX, |it| it.0.into());
        let taken = match operation.device() {
            Some(from) => channels.route(request.slot(), from).taken.get_mut(to),
            None => channels.contacts[request.slot()].taken.get_mut(to),
        };
        taken
            .into_iter()
            .for_each(|it| *it = Some((request.status.method, obstacle)));
    }

    /// The receive of a send to oneself, if it still waits for all its bytes.
    pub(super) fn local_receive(&self, index: u32) -> Option<u32> {
        let request = &self.requests[index];
        let slot = Some(request.slot()).filter(|&slot| self.channels.contacts[slot].is_loop)?;
        self.named(slot, request.remote).filter(|&receive| {
            let operation = self
                .has_operation(receive)
                .then(|| &self.channels.operations[receive]);
            self.requests[receive].total == request.total
                && operation.is_some_and(|it| {
                    (it.direction, it.stage, it.announced)
                        == (Direction::Receive, Stage::Waiting, 0)
                        && it.is_opened
                        && it.residence.is_some()
                })
        })
    }
}
