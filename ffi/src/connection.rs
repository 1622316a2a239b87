//! Peers: finding them, connecting and disconnecting, and hearing of joins and losses.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use tensorway::{Address, Cause, Event};

use crate::arguments::{text, write_list};
use crate::endpoint::{answer, tw_endpoint, with_endpoint};
use crate::error::{AGAIN, Outcome, invalid, tw_result};
use crate::names::{find_peer, name_peer};
use crate::time::tw_deadline;

/// One connection of one endpoint. A peer that comes back gets a new handle.
pub type tw_peer = u64;

/// Why a connection ended.
#[repr(u32)]
#[derive(Clone, Copy)]
pub enum tw_cause {
    /// It has not.
    TW_CAUSE_NONE,
    /// The peer closed in good order.
    TW_CAUSE_CLOSED,
    /// The peer's process ended without closing.
    TW_CAUSE_DIED,
    /// This side disconnected the peer.
    TW_CAUSE_DISCONNECTED,
    /// The peer hung up without closing.
    TW_CAUSE_HUNG_UP,
    /// Nothing answered, or it did not pass the handshake.
    TW_CAUSE_UNREACHABLE,
    /// The peer has no slot for another connection.
    TW_CAUSE_FULL,
    /// This process is a forked child, and the connection is its parent's.
    TW_CAUSE_FORKED,
    /// The peer broke the protocol.
    TW_CAUSE_PROTOCOL,
    /// The system refused something that the connection needs.
    TW_CAUSE_SYSTEM,
    /// The peer's host stopped answering.
    TW_CAUSE_SILENT,
}

impl From<Cause> for tw_cause {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Closed => Self::TW_CAUSE_CLOSED,
            Cause::Died => Self::TW_CAUSE_DIED,
            Cause::Disconnected => Self::TW_CAUSE_DISCONNECTED,
            Cause::HungUp => Self::TW_CAUSE_HUNG_UP,
            Cause::Unreachable => Self::TW_CAUSE_UNREACHABLE,
            Cause::Silent => Self::TW_CAUSE_SILENT,
            Cause::Full => Self::TW_CAUSE_FULL,
            Cause::Forked => Self::TW_CAUSE_FORKED,
            Cause::Protocol(_) => Self::TW_CAUSE_PROTOCOL,
            _ => Self::TW_CAUSE_SYSTEM,
        }
    }
}

/// A join or a loss. After a loss, the messages that had arrived can still be received.
#[repr(C)]
pub struct tw_event {
    /// Who has joined, or is lost.
    pub peer: tw_peer,
    /// TW_CAUSE_NONE for a join.
    pub cause: tw_cause,
}

impl From<Event> for tw_event {
    fn from(event: Event) -> Self {
        let (peer, cause) = match event {
            Event::Joined(peer) => (peer, tw_cause::TW_CAUSE_NONE),
            Event::Lost(peer, cause) => (peer, cause.into()),
        };
        let peer = name_peer(peer);
        Self { peer, cause }
    }
}

/// # Safety
///
/// As for [`text`].
pub(crate) unsafe fn read_address(address: *const c_char) -> Outcome<Address> {
    // SAFETY: the caller's.
    unsafe { text(address, "address") }?
        .parse()
        .map_err(invalid)
}

pub(crate) fn checked_rank(rank: u32, size: u32) -> Outcome<u32> {
    if rank >= size {
        let message = format_args!("there is no rank {rank} in a job of {size}");
        return Err(invalid(message));
    }
    Ok(rank)
}

/// This process's rank in its job.
#[unsafe(no_mangle)]
pub extern "C" fn tw_rank(endpoint: tw_endpoint, rank: Option<&mut MaybeUninit<u32>>) -> tw_result {
    answer(endpoint, rank, "rank", |it| Ok(it.endpoint.rank()))
}

/// How many ranks the job has.
#[unsafe(no_mangle)]
pub extern "C" fn tw_size(endpoint: tw_endpoint, size: Option<&mut MaybeUninit<u32>>) -> tw_result {
    answer(endpoint, size, "size", |it| Ok(it.endpoint.size()))
}

/// The peer that has `rank` in the job, which may be this process.
#[unsafe(no_mangle)]
pub extern "C" fn tw_peer_of_rank(
    endpoint: tw_endpoint,
    rank: u32,
    peer: Option<&mut MaybeUninit<tw_peer>>,
) -> tw_result {
    answer(endpoint, peer, "peer", |it| {
        let rank = checked_rank(rank, it.endpoint.size())?;
        Ok(name_peer(it.endpoint.peer(rank)))
    })
}

/// The number by which links know a peer, which a later peer may reuse. In a job it is the rank.
#[unsafe(no_mangle)]
pub extern "C" fn tw_peer_slot(peer: tw_peer) -> u32 {
    find_peer(peer).slot()
}

/// Lists up to `capacity` of the other processes that are connected or connecting, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_list_peers(
    endpoint: tw_endpoint,
    list: *mut MaybeUninit<tw_peer>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions.
        unsafe { write_list(it.endpoint.peers().map(name_peer), list, capacity, count) }
    })
}

/// Accepts connections at an address such as "shm:cache" or "tcp:0.0.0.0:7000", from processes that
/// know the key, and at an "shm" address only from this user's. Each shows as an event.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_listen(endpoint: tw_endpoint, address: *const c_char) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions.
        Ok(it.endpoint.listen(&unsafe { read_address(address) }?)?)
    })
}

/// Lists up to `capacity` of the addresses that tw_listen() has bound, in order, and counts all.
/// Each has the port that the system chose for port 0. The texts last as long as the endpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_list_listening(
    endpoint: tw_endpoint,
    list: *mut MaybeUninit<*const c_char>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let kept = &mut it.texts.listening;
        let new = it.endpoint.listening().iter().skip(kept.len());
        kept.extend(new.map(|address| CString::new(address.to_string()).unwrap_or_default()));
        let texts = kept.iter().map(|text| text.as_ptr());
        // SAFETY: the header's conventions.
        unsafe { write_list(texts, list, capacity, count) }
    })
}

/// Connects to an endpoint that listens at `address`, or starts to within the connect timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_connect(
    endpoint: tw_endpoint,
    address: *const c_char,
    peer: Option<&mut MaybeUninit<tw_peer>>,
) -> tw_result {
    answer(endpoint, peer, "peer", |it| {
        // SAFETY: the header's conventions.
        let address = unsafe { read_address(address) }?;
        Ok(name_peer(it.endpoint.connect(&address)?))
    })
}

/// Starts to connect. Requests can be posted to the peer at once, and it then joins or is lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_start_connect(
    endpoint: tw_endpoint,
    address: *const c_char,
    peer: Option<&mut MaybeUninit<tw_peer>>,
) -> tw_result {
    answer(endpoint, peer, "peer", |it| {
        // SAFETY: the header's conventions.
        let address = unsafe { read_address(address) }?;
        Ok(name_peer(it.endpoint.start_connect(&address)?))
    })
}

/// Ends a connection without the peer's help, drops its unclaimed messages, and frees its slot.
#[unsafe(no_mangle)]
pub extern "C" fn tw_disconnect(endpoint: tw_endpoint, peer: tw_peer) -> tw_result {
    with_endpoint(endpoint, |it| {
        Ok(it.endpoint.disconnect(find_peer(peer))?)
    })
}

/// The oldest join or loss that a poll has found, or TW_AGAIN.
#[unsafe(no_mangle)]
pub extern "C" fn tw_next_event(
    endpoint: tw_endpoint,
    event: Option<&mut MaybeUninit<tw_event>>,
) -> tw_result {
    answer(endpoint, event, "event", |it| {
        Ok(it.endpoint.next_event().ok_or(AGAIN)?.into())
    })
}

/// Waits for tw_next_event().
#[unsafe(no_mangle)]
pub extern "C" fn tw_wait_event(
    endpoint: tw_endpoint,
    deadline: tw_deadline,
    event: Option<&mut MaybeUninit<tw_event>>,
) -> tw_result {
    answer(endpoint, event, "event", |it| {
        Ok(it.endpoint.wait_event(it.deadline(deadline))?.into())
    })
}
