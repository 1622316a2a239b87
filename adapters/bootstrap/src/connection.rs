//! The handshake, carried out over one non-blocking Unix socket.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::handshake::{GREETING_BYTES, Handshake, Step};
use crate::{Address, Error, Introduction};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// How a handshake ended.
#[derive(Debug)]
pub(crate) enum Verdict {
    Trusted(Introduction),
    /// The peer left without giving a cause.
    Closed,
    Failed(Error),
}

/// A socket whose peer runs as our user and has yet to prove that it holds the key.
#[derive(Debug)]
pub(crate) struct Connection {
    socket: OwnedFd,
    handshake: Handshake,
    /// The peer has gone, but what it sent before may still tell why.
    peer_gone: bool,
}

impl Connection {
    /// Checks the peer's user and greets it.
    pub(crate) fn open(socket: OwnedFd, handshake: Handshake) -> Result<Self, Error> {
        // Not through rustix, whose type for this cannot hold the process id 0 that the kernel
        // reports for a peer in another PID namespace.
        let theirs = getsockopt(&socket, PeerCredentials)
            .map_err(|cause| Error::system("learn the peer's user", cause))?
            .uid();
        let ours = rustix::process::geteuid().as_raw();
        if theirs != ours {
            return Err(Error::OtherUser { ours, theirs });
        }
        Ok(Self {
            peer_gone: !send(&socket, handshake.greeting())?,
            socket,
            handshake,
        })
    }

    /// Handles what has arrived, up to the peer's proof and no further. `None` means "wait".
    pub(crate) fn advance(&mut self) -> Option<Verdict> {
        self.exchange()
            .unwrap_or_else(|error| Some(Verdict::Failed(error)))
    }

    fn exchange(&mut self) -> Result<Option<Verdict>, Error> {
        // One byte more than any message, so that a longer packet is not cut to a valid length.
        let mut packet = [0; GREETING_BYTES + 1];
        loop {
            let length = match net::recv(&self.socket, &mut packet, RecvFlags::empty()) {
                Ok((0, _)) => return Ok(Some(Verdict::Closed)),
                Ok((length, _)) => length,
                Err(Errno::AGAIN) => return Ok(self.peer_gone.then_some(Verdict::Closed)),
                // A reset is reported once, ahead of the packets that the peer had sent.
                Err(Errno::CONNRESET | Errno::INTR) => continue,
                Err(cause) => return Err(Error::system("read the handshake", cause)),
            };
            match self.handshake.handle_message(&packet[..length])? {
                Step::Prove(proof) => self.peer_gone |= !send(&self.socket, &proof)?,
                Step::Trust(_) if self.peer_gone => return Ok(Some(Verdict::Closed)),
                Step::Trust(peer) => return Ok(Some(Verdict::Trusted(peer))),
            }
        }
    }

    pub(crate) fn into_socket(self) -> OwnedFd {
        self.socket
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// Says whether the peer was still there. A new socket always has room for the two messages.
fn send(socket: &OwnedFd, message: &[u8]) -> Result<bool, Error> {
    match net::send(socket, message, SendFlags::NOSIGNAL) {
        Ok(_) => Ok(true),
        Err(Errno::PIPE | Errno::CONNRESET) => Ok(false),
        Err(cause) => Err(Error::system("write the handshake", cause)),
    }
}

fn new_socket() -> Result<OwnedFd, Error> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
        .map_err(|cause| Error::system("make a socket", cause))
}

pub(crate) fn listen(address: &Address) -> Result<OwnedFd, Error> {
    let socket = new_socket()?;
    let listening = address
        .socket_address()
        .and_then(|name| net::bind(&socket, &name))
        // The kernel lowers the backlog to the most that it allows.
        .and_then(|()| net::listen(&socket, i32::MAX));
    match listening {
        Ok(()) => Ok(socket),
        Err(Errno::ADDRINUSE) => Err(Error::AddressInUse(address.clone())),
        Err(cause) => Err(Error::system("listen", cause)),
    }
}

/// Gives `None` while nobody waits.
pub(crate) fn accept(listener: &OwnedFd) -> Result<Option<OwnedFd>, Error> {
    match net::accept_with(listener, FLAGS) {
        Ok(socket) => Ok(Some(socket)),
        Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => Ok(None),
        Err(cause) => Err(Error::system("accept a connection", cause)),
    }
}

/// Gives `None` while nobody listens or the backlog is full.
pub(crate) fn connect(address: &Address) -> Result<Option<OwnedFd>, Error> {
    let socket = new_socket()?;
    let name = address.socket_address();
    match name.and_then(|name| net::connect(&socket, &name)) {
        Ok(()) => Ok(Some(socket)),
        Err(Errno::CONNREFUSED | Errno::AGAIN | Errno::INTR) => Ok(None),
        Err(cause) => Err(Error::system("connect", cause)),
    }
}
