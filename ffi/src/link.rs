//! A link with frames alone, from a table of C functions.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;

use tensorway::link::{ForeignLink, Link, LinkEvent, Progress, Terms, Time};
use tensorway::{Buffer, Cause, SetupError, Violation};

use crate::arguments::{read_sized, required};
use crate::connection::{tw_cause, tw_peer};
use crate::endpoint::{answer, tw_endpoint};
use crate::error::tw_result::TW_ERROR_HANDLE;
use crate::error::{fail, tw_result};
use crate::names::name_peer;

/// A link that has been added to an endpoint.
pub type tw_link = u64;

/// Every link carries frames of at least this many bytes.
pub const TW_FRAME_BYTES_MIN: usize = 768;

const _: () = assert!(TW_FRAME_BYTES_MIN == tensorway::link::FRAME_BYTES_MIN);

/// A link of the caller's own. It carries frames to and from peers, reliably and in order, and
/// knows each peer by its tw_peer_slot(). No function blocks, throws or calls the endpoint.
#[repr(C)]
pub struct tw_link_table {
    /// `sizeof(tw_link_table)`.
    pub struct_size: usize,
    /// Passed to each function.
    pub context: *mut c_void,
    /// The largest frame, at least TW_FRAME_BYTES_MIN.
    pub frame_bytes_max: usize,
    /// The largest message that is sent before its receive has been posted.
    pub small_bytes_max: usize,
    /// Optional. Does a bounded amount of the link's own work, and says whether there was any.
    pub poll: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Optional. After each `poll`, names once each peer that may have frames. Without it, every
    /// peer is peeked at.
    pub next_ready: Option<unsafe extern "C" fn(context: *mut c_void, slot: *mut u32) -> bool>,
    /// The oldest unconsumed frame from a peer, or null. It stays put until it is consumed.
    pub peek: Option<
        unsafe extern "C" fn(context: *mut c_void, slot: u32, length: *mut usize) -> *const c_void,
    >,
    /// Discards the frame that `peek` has just returned.
    pub consume: Option<unsafe extern "C" fn(context: *mut c_void, slot: u32)>,
    /// Room for a frame of `length` bytes, or null while the link is full or not connected. Room
    /// that is not committed is lent again.
    pub lend:
        Option<unsafe extern "C" fn(context: *mut c_void, slot: u32, length: usize) -> *mut c_void>,
    /// Sends the frame that was written into the room just lent.
    pub commit: Option<unsafe extern "C" fn(context: *mut c_void, slot: u32, length: usize)>,
    /// Optional. Whether every committed frame would reach the peer if this process ended now.
    pub is_flushed: Option<unsafe extern "C" fn(context: *mut c_void, slot: u32) -> bool>,
    /// Ends a connection without the peer's help. Committed frames still reach a peer that reads
    /// on, and `next_closed` reports the end.
    pub close: Option<unsafe extern "C" fn(context: *mut c_void, slot: u32)>,
    /// Reports, once, each connection that has ended, with a tw_cause. Unless this side closed it,
    /// all its frames have been consumed first. Its slot may then serve another peer.
    pub next_closed:
        Option<unsafe extern "C" fn(context: *mut c_void, slot: *mut u32, cause: *mut u32) -> bool>,
    /// Optional. A descriptor that is readable when a sleeping endpoint should poll, and stays open
    /// until `destroy`. Without it, or with -1, sleeps end every millisecond.
    pub descriptor: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
    /// Optional. Arms the descriptor for frames, for room that was refused, and for losses. One
    /// more poll follows before the sleep.
    pub prepare_sleep: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Optional. Called once, when the endpoint is destroyed.
    pub destroy: Option<unsafe extern "C" fn(context: *mut c_void)>,
}

/// Calls one of the table's functions, if it is there.
macro_rules! invoke {
    ($link:ident.$function:ident($($argument:expr),*)) => {
        // SAFETY: the caller of `tw_add_link` has vouched for the table until `destroy`.
        $link.table.$function.map(|function| unsafe { function($link.table.context $(, $argument)*) })
    };
}

struct TableLink {
    table: tw_link_table,
    /// The slots that it serves, in order. It is not believed about any other.
    slots: Vec<u32>,
    /// How many of them this round has named, where the table does not.
    named: usize,
}

// SAFETY: its functions are called on whichever thread the caller uses the endpoint from.
unsafe impl Send for TableLink {}

fn read_cause(code: u32) -> Cause {
    let causes = [
        Cause::Closed,
        Cause::Died,
        Cause::Disconnected,
        Cause::Unreachable,
        Cause::Silent,
        Cause::Full,
        Cause::Forked,
        Cause::Protocol(Violation::Malformed),
        Cause::System(0),
    ];
    let cause = causes
        .into_iter()
        .find(|&it| tw_cause::from(it) as u32 == code);
    cause.unwrap_or(Cause::HungUp)
}

impl Link<Buffer> for TableLink {
    fn terms(&self) -> Terms {
        Terms {
            frame_bytes_max: self.table.frame_bytes_max,
            small_bytes_max: self.table.small_bytes_max.try_into().unwrap_or(u32::MAX),
        }
    }

    fn poll(&mut self, _: Time) -> Progress {
        self.named = 0;
        match invoke!(self.poll()) {
            Some(true) => Progress::Busy,
            _ => Progress::IDLE,
        }
    }

    fn next_ready(&mut self) -> Option<u32> {
        let mut slot = 0;
        while let Some(is_ready) = invoke!(self.next_ready(&mut slot)) {
            if !is_ready || self.slots.binary_search(&slot).is_ok() {
                return is_ready.then_some(slot);
            }
        }
        self.named += 1;
        self.slots.get(self.named - 1).copied()
    }

    fn next_event(&mut self) -> Option<LinkEvent<Buffer>> {
        let (mut slot, mut code) = (0, 0);
        while invoke!(self.next_closed(&mut slot, &mut code))? {
            if let Ok(index) = self.slots.binary_search(&slot) {
                self.slots.remove(index);
                let cause = read_cause(code);
                return Some(LinkEvent::Closed { slot, cause });
            }
        }
        None
    }

    fn peek(&mut self, slot: u32) -> Option<&[u8]> {
        let mut length = 0;
        let start = invoke!(self.peek(slot, &mut length)).filter(|it| !it.is_null())?;
        // SAFETY: the frame stays put until the link's next call.
        Some(unsafe { std::slice::from_raw_parts(start.cast(), length) })
    }

    fn consume(&mut self, slot: u32) {
        invoke!(self.consume(slot));
    }

    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]> {
        self.slots.binary_search(&slot).ok()?;
        let start = invoke!(self.lend(slot, length)).filter(|it| !it.is_null())?;
        // SAFETY: the room is the engine's until the link's next call.
        Some(unsafe { std::slice::from_raw_parts_mut(start.cast(), length) })
    }

    fn commit(&mut self, slot: u32, length: usize) {
        invoke!(self.commit(slot, length));
    }

    fn is_flushed(&self, slot: u32) -> bool {
        invoke!(self.is_flushed(slot)).unwrap_or(true)
    }

    fn close(&mut self, slot: u32) {
        invoke!(self.close(slot));
    }
}

// SAFETY: it has frames alone.
unsafe impl ForeignLink for TableLink {
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        let descriptor = invoke!(self.descriptor()).filter(|&it| it >= 0)?;
        // SAFETY: it stays open until `destroy`.
        Some(unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    fn prepare_sleep(&mut self) {
        invoke!(self.prepare_sleep());
    }
}

impl Drop for TableLink {
    fn drop(&mut self) {
        invoke!(self.destroy());
    }
}

/// Adds a link, which has no peers yet. The table is copied, and its context is kept. A refused
/// link is not destroyed. The link itself decides whom to trust: no key is checked on it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_add_link(
    endpoint: tw_endpoint,
    table: *const tw_link_table,
    link: Option<&mut MaybeUninit<tw_link>>,
) -> tw_result {
    answer(endpoint, link, "link", |it| {
        // SAFETY: the header's conventions, and zeros are valid as every field.
        let mut table = unsafe { read_sized(table, std::mem::zeroed(), "table") }?;
        required(table.peek, "peek")?;
        required(table.consume, "consume")?;
        required(table.lend, "lend")?;
        required(table.commit, "commit")?;
        required(table.close, "close")?;
        required(table.next_closed, "next_closed")?;
        let destroy = table.destroy.take();
        let index = it.endpoint.add_link(TableLink {
            table,
            slots: Vec::new(),
            named: 0,
        })?;
        let added = it.endpoint.link_mut::<TableLink>(index);
        added.ok_or(SetupError::NoLink(index.0))?.table.destroy = destroy;
        Ok(it.names.name_link(index))
    })
}

/// Adds a peer that `link` reaches, now or later. Tell the link its tw_peer_slot() before the next
/// call. Requests can be posted at once, and the peer joins when its endpoint has added this one.
#[unsafe(no_mangle)]
pub extern "C" fn tw_add_peer(
    endpoint: tw_endpoint,
    link: tw_link,
    peer: Option<&mut MaybeUninit<tw_peer>>,
) -> tw_result {
    answer(endpoint, peer, "peer", |it| {
        let stale = || fail(TW_ERROR_HANDLE, "the link handle is not this endpoint's");
        let index = it.names.find_link(link).ok_or_else(stale)?;
        let peer = it.endpoint.add_peer(index)?;
        let link = it.endpoint.link_mut::<TableLink>(index).ok_or_else(stale)?;
        let place = link.slots.partition_point(|&slot| slot < peer.slot());
        link.slots.insert(place, peer.slot());
        Ok(name_peer(peer))
    })
}
