//! Listeners and bare Unix sockets, all at random addresses that the tests make themselves.

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use tensorway_bootstrap::{Address, Key, Switchboard};

use crate::support::switchboard;

pub fn listener(key: &Key) -> (Switchboard, Address) {
    let (mut board, address) = (switchboard(key, Some(0)), Address::random());
    board.listen(&address).unwrap();
    (board, address)
}

pub fn socket_address(address: &Address) -> SocketAddrUnix {
    let text = address.to_string();
    SocketAddrUnix::new_abstract_name(text.strip_prefix("shm:").unwrap().as_bytes()).unwrap()
}

pub fn bare_socket() -> OwnedFd {
    net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap()
}

pub fn bare_connection(address: &Address) -> OwnedFd {
    let socket = bare_socket();
    net::connect(&socket, &socket_address(address)).unwrap();
    socket
}
