//! Adding links from outside this crate, and peers on them or on a byte stream.

use std::any::Any;
use std::os::fd::OwnedFd;
use std::time::Instant;

use tensorway_core::LinkId;

use super::Endpoint;
use crate::link::{FRAME_BYTES_MIN, Foreign, ForeignLink, LinkIndex};
use crate::platform::AnyLink;
use crate::streams::Streams;
use crate::{Peer, SetupError};

impl Endpoint {
    /// Adds a link of the program's own, which has no peers yet. Three of [`Limits::links`] are
    /// taken by the built-in ones, and a fourth once RDMA is used. The link itself decides whom to
    /// trust: no key is checked on it.
    ///
    /// [`Limits::links`]: crate::Limits::links
    pub fn add_link(&mut self, link: impl ForeignLink) -> Result<LinkIndex, SetupError> {
        let id = self.install(link)?;
        self.foreign.push(id);
        Ok(LinkIndex(self.foreign.len() as u32 - 1))
    }

    fn install(&mut self, link: impl ForeignLink) -> Result<LinkId, SetupError> {
        let frame_bytes_max = link.terms().frame_bytes_max;
        if frame_bytes_max < FRAME_BYTES_MIN {
            return Err(SetupError::SmallFrames(frame_bytes_max));
        }
        self.engine.check_room_for_link()?;
        if let Some(descriptor) = link.descriptor() {
            self.watch(descriptor).map_err(SetupError::LinkDescriptor)?;
        }
        let link = AnyLink::Foreign(Foreign::new(Box::new(link)));
        let id = self.engine.add_link(link)?;
        // A preparation for sleep did not cover this link.
        self.keep_house();
        Ok(id)
    }

    /// Adds the peer at the other end of a serial port or a stream socket, which loses no byte. That
    /// end is another endpoint's `add_stream`, or a [`Serial`](tensorway_core::link::Serial) in firmware.
    ///
    /// The descriptor is made non-blocking, and a terminal raw at the speed that it has. No key is
    /// checked. All streams together count as one of [`Limits::links`](crate::Limits::links).
    pub fn add_stream(&mut self, stream: impl Into<OwnedFd>) -> Result<Peer, SetupError> {
        if self.shm().is_forked() {
            return Err(SetupError::Forked);
        }
        let id = match self.streams {
            Some(id) => id,
            None => self.install(Streams::new().map_err(SetupError::Stream)?)?,
        };
        self.streams = Some(id);
        let port = self.streams_at(id).open(stream.into());
        let port = port.map_err(SetupError::Stream)?;
        let peer = self.engine.add_peer(id)?;
        self.streams_at(id).attach(peer.slot(), port);
        Ok(peer)
    }

    fn streams_at(&mut self, id: LinkId) -> &mut Streams {
        let link = &mut *self.foreign_link(id).link as &mut dyn Any;
        link.downcast_mut().expect("the id is that of the streams")
    }

    /// Adds a peer that a foreign link reaches, now or later. Tell the link its
    /// [`slot`](Peer::slot) before the next call, through [`link_mut`](Self::link_mut).
    ///
    /// Requests can be posted at once. The peer joins when its own endpoint has added this one.
    pub fn add_peer(&mut self, link: LinkIndex) -> Result<Peer, SetupError> {
        let id = self.foreign.get(link.0 as usize);
        Ok(self
            .engine
            .add_peer(*id.ok_or(SetupError::NoLink(link.0))?)?)
    }

    /// A link that was added, if it is an `L`.
    pub fn link_mut<L: ForeignLink>(&mut self, link: LinkIndex) -> Option<&mut L> {
        let id = *self.foreign.get(link.0 as usize)?;
        (&mut *self.foreign_link(id).link as &mut dyn Any).downcast_mut()
    }

    fn foreign_link(&mut self, id: LinkId) -> &mut Foreign {
        match self.engine.link_mut(id) {
            AnyLink::Foreign(link) => link,
            _ => unreachable!("the id is that of a foreign link"),
        }
    }

    pub(super) fn prepare_foreign_sleep(&mut self) {
        for index in 0..self.foreign.len() {
            self.foreign_link(self.foreign[index]).link.prepare_sleep();
        }
        if let Some(id) = self.streams {
            self.streams_at(id).prepare_sleep();
        }
    }

    /// The earliest time at which the connector or a foreign link must be polled.
    pub(super) fn wake_at(&mut self) -> Option<Instant> {
        let connector = self.connector_wake_at();
        (0..self.foreign.len())
            .filter_map(|index| self.foreign_link(self.foreign[index]).wake_at())
            .chain(connector)
            .min()
    }
}
