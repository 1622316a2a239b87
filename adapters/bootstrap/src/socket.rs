//! Non-blocking sockets of either transport.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrAny, SocketFlags, SocketType, sockopt};

use crate::{Address, Error};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

fn new_socket(family: AddressFamily) -> Result<OwnedFd, Errno> {
    if family == AddressFamily::UNIX {
        return net::socket_with(family, SocketType::SEQPACKET, FLAGS, None);
    }
    let socket = net::socket_with(family, SocketType::STREAM, FLAGS, None)?;
    // Accepted sockets inherit this.
    sockopt::set_tcp_nodelay(&socket, true)?;
    // A restarted process takes its address back while the old connections linger.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if family == AddressFamily::INET6 {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    Ok(socket)
}

/// Listens at the first of the address's forms that this host has, and says which that was.
pub(crate) fn listen(address: &Address) -> Result<(OwnedFd, Address), Error> {
    let mut cause = Errno::ADDRNOTAVAIL;
    for name in address.resolve()? {
        let listening = new_socket(name.address_family()).and_then(|socket| {
            net::bind(&socket, &name)?;
            // The kernel lowers the backlog to the most that it allows.
            net::listen(&socket, i32::MAX).map(|()| socket)
        });
        match listening {
            Ok(socket) => {
                let bound = local_address(&socket).map_or_else(|| address.clone(), Address::from);
                return Ok((socket, bound));
            }
            Err(Errno::ADDRINUSE) => return Err(Error::AddressInUse(address.clone())),
            Err(other) => cause = other,
        }
    }
    Err(match cause {
        Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT => Error::NotThisHost(address.clone()),
        cause => Error::system("listen", cause),
    })
}

/// Gives `None` while nobody waits.
pub(crate) fn accept(listener: &OwnedFd) -> Result<Option<OwnedFd>, Error> {
    match net::accept_with(listener, FLAGS) {
        Ok(socket) => Ok(Some(socket)),
        Err(cause) if is_network_fault(cause) => Ok(None),
        Err(cause) => Err(Error::system("accept a connection", cause)),
    }
}

/// Gives `None` while nobody listens or the backlog is full. A TCP socket is still connecting, and
/// turns writable when that has ended.
pub(crate) fn connect(name: &SocketAddrAny) -> Result<Option<OwnedFd>, Error> {
    let socket = match new_socket(name.address_family()) {
        Ok(socket) => socket,
        Err(Errno::AFNOSUPPORT) => return Ok(None),
        Err(cause) => return Err(Error::system("make a socket", cause)),
    };
    match net::connect(&socket, name) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(Some(socket)),
        Err(cause) if is_network_fault(cause) => Ok(None),
        Err(cause) => Err(Error::system("connect", cause)),
    }
}

/// Whether a TCP socket has connected; nothing while it is still trying.
pub(crate) fn has_connected(socket: &OwnedFd) -> Option<bool> {
    if sockopt::socket_error(socket) != Ok(Ok(())) {
        return Some(false);
    }
    // A dial to a free port of this host may be given that very port, and reach itself.
    peer_address(socket).map(|peer| Some(peer) != local_address(socket))
}

/// Whether the error is about the peer or the way to it, so that another try may do better.
pub(crate) fn is_network_fault(cause: Errno) -> bool {
    matches!(
        cause,
        Errno::AGAIN
            | Errno::INTR
            | Errno::PIPE
            | Errno::CONNREFUSED
            | Errno::CONNRESET
            | Errno::CONNABORTED
            | Errno::TIMEDOUT
            | Errno::ADDRNOTAVAIL
            | Errno::HOSTUNREACH
            | Errno::HOSTDOWN
            | Errno::NETUNREACH
            | Errno::NETDOWN
    )
}

pub(crate) fn local_address(socket: &OwnedFd) -> Option<SocketAddr> {
    net::getsockname(socket).ok()?.try_into().ok()
}

pub(crate) fn peer_address(socket: &OwnedFd) -> Option<SocketAddr> {
    net::getpeername(socket).ok()??.try_into().ok()
}
