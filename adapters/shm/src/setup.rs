//! The one packet that each side sends over the socket: its descriptors, and what they mean.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::EventfdFlags;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::PidfdFlags;
use rustix::rand::GetRandomFlags;
use rustix::thread::{MembarrierCommand, membarrier};
use tensorway_core::{Cause, Violation};

use crate::connection::{Connection, Ringer, system};
use crate::memory::{Arenas, Remote, RemoteArena, Segment, peer_process};
use crate::pair::{PAIR_BYTES, Side};
use crate::sync::Garbled;

/// Changes with the map of the shared memory, or with any protocol that runs over it.
const VERSION: u64 = 1;
const WORDS: usize = 9;
const DESCRIPTORS_MAX: usize = 6;
const BELL_BYTES: usize = 64;

/// What a process shows to all its peers.
pub(crate) struct Identity {
    pub bell: Segment,
    bell_file: OwnedFd,
    /// Peers write to it when the bell says that this process sleeps.
    pub alarm: OwnedFd,
    pub arenas: &'static Arenas,
    /// Readable once this process has ended, even if a forked child still holds its sockets.
    process: Option<OwnedFd>,
    cookie: Box<u64>,
    /// Whether `membarrier` works here, both to make barriers and to be reached by them.
    pub has_membarrier: bool,
}

impl Identity {
    pub fn new() -> io::Result<Self> {
        let (bell, bell_file) = Segment::create("tensorway-bell", BELL_BYTES)?;
        let mut cookie = [0; 8];
        rustix::rand::getrandom(&mut cookie, GetRandomFlags::empty())?;
        Ok(Self {
            bell,
            bell_file,
            alarm: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            arenas: Arenas::get()?,
            process: rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())
                .ok(),
            cookie: Box::new(u64::from_ne_bytes(cookie)),
            has_membarrier: membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok(),
        })
    }
}

/// Tells the other end of a socket, which its link is about to take, that there is no slot for it.
pub fn refuse(socket: OwnedFd) {
    let _ = rustix::net::send(
        &socket,
        &VERSION.to_ne_bytes(),
        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
    );
}

/// A connection whose packet has gone out, and whose peer's has not come.
pub(crate) struct Greeting {
    pub socket: OwnedFd,
    /// The shared memory, if this side made it.
    pair: Option<Segment>,
}

impl Greeting {
    pub fn send(socket: OwnedFd, me: &Identity, slot: u32, makes_memory: bool) -> io::Result<Self> {
        let pair = makes_memory
            .then(|| Segment::create("tensorway-pair", PAIR_BYTES))
            .transpose()?;
        let words: [u64; WORDS] = [
            VERSION,
            slot.into(),
            me.has_membarrier.into(),
            me.process.is_some().into(),
            me.arenas.data.address(),
            me.arenas.plans.address(),
            (&raw const *me.cookie).expose_provenance() as u64,
            *me.cookie,
            makes_memory.into(),
        ];
        let always = [
            &me.bell_file,
            &me.alarm,
            &me.arenas.data.file,
            &me.arenas.plans.file,
        ];
        let sometimes = me.process.iter().chain(pair.iter().map(|(_, file)| file));
        let descriptors: Vec<BorrowedFd<'_>> = always
            .into_iter()
            .chain(sometimes)
            .map(AsFd::as_fd)
            .collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let packet = [IoSlice::new(bytemuck::bytes_of(&words))];
        match rustix::net::sendmsg(
            &socket,
            &packet,
            &mut control,
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        ) {
            // A peer that has hung up may have said why, which `receive` finds out.
            Ok(_) | Err(Errno::PIPE | Errno::CONNRESET) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self {
            socket,
            pair: pair.map(|(segment, _)| segment),
        })
    }

    /// The peer's packet, if it has come.
    pub fn receive(&self) -> Result<Option<Packet>, Cause> {
        let mut words = [0_u64; WORDS];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut packet = [IoSliceMut::new(bytemuck::bytes_of_mut(&mut words))];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let received = match rustix::net::recvmsg(&self.socket, &mut packet, &mut control, flags) {
            Ok(received) if received.bytes > 0 => received,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            // The kernel reports a reset once, ahead of what the peer had sent.
            Err(Errno::CONNRESET) => return self.receive(),
            Ok(_) | Err(_) => return Err(Cause::HungUp),
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        if words[0] != VERSION {
            Err(Cause::Protocol(Violation::Version))
        } else if received.bytes == size_of_val(&VERSION) {
            Err(Cause::Full)
        } else if received.flags.contains(ReturnFlags::CTRUNC) {
            Err(system(Errno::MFILE.into()))
        } else {
            Ok(Some(Packet { words, descriptors }))
        }
    }

    pub fn finish<B>(self, packet: Packet, me: &Identity) -> Result<Connection<B>, Cause> {
        let [
            _,
            slot,
            has_membarrier,
            has_process,
            data,
            plans,
            address,
            cookie,
            made_memory,
        ] = packet.words;
        let mut descriptors = packet.descriptors.into_iter();
        let mut next = || descriptors.next().ok_or(Garbled);
        let (bell, alarm) = (
            Segment::open(&next()?, BELL_BYTES).map_err(system)?,
            next()?,
        );
        // A write to whatever the peer sent must never block.
        rustix::io::ioctl_fionbio(&alarm, true).map_err(|error| system(error.into()))?;
        let remote = Remote {
            data: RemoteArena::open(&next()?, data, true).map_err(system)?,
            plans: RemoteArena::open(&next()?, plans, false).map_err(system)?,
            process: peer_process(&self.socket),
            cookie: (address, cookie),
        };
        let process = (has_process != 0).then(&mut next).transpose()?;
        let (pair, side) = match (self.pair, made_memory != 0) {
            (Some(pair), false) => (pair, Side(0)),
            (None, true) => (
                Segment::open(&next()?, PAIR_BYTES).map_err(system)?,
                Side(1),
            ),
            _ => return Err(Garbled.into()),
        };
        let needs_fence = !(me.has_membarrier && has_membarrier != 0);
        let ringer = Ringer {
            bell,
            alarm,
            slot: slot as u32,
            needs_fence,
        };
        Ok(Connection::new(
            pair,
            side,
            ringer,
            remote,
            self.socket,
            process,
        ))
    }
}

pub(crate) struct Packet {
    words: [u64; WORDS],
    descriptors: Vec<OwnedFd>,
}
