//! What an endpoint can say about itself: counters, pending requests and paths.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use tensorway::{Kind, MemoryKind, Wait};

use crate::arguments::{write_list, write_sized};
use crate::connection::tw_peer;
use crate::endpoint::{answer, tw_endpoint, with_endpoint};
use crate::error::tw_result;
use crate::message::{tw_method, tw_pattern};
use crate::names::find_peer;

/// Totals since the endpoint was made.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_counters {
    /// Messages whose envelopes have gone out.
    pub messages_sent: u64,
    /// The lengths of those messages.
    pub bytes_sent: u64,
    /// Messages whose envelopes have come in.
    pub messages_received: u64,
    /// The lengths of those messages.
    pub bytes_received: u64,
    /// Messages that came before their receives.
    pub unexpected: u64,
    /// Sends that had no credit, and were shown to a receiver that asked.
    pub held: u64,
    /// Transfers that a link carried out itself, in either direction.
    pub moves: u64,
    /// Joins and losses that were dropped because nobody collected them.
    pub events_dropped: u64,
}

/// What a request was posted as.
#[repr(u32)]
pub enum tw_kind {
    TW_KIND_SEND,
    TW_KIND_RECEIVE,
    TW_KIND_CLAIM,
}

/// What a request waits for.
#[repr(u32)]
pub enum tw_waits_for {
    /// Its peer to connect.
    TW_WAITS_FOR_CONNECTION,
    /// The peer to receive earlier messages, or this one.
    TW_WAITS_FOR_CREDIT,
    /// Room in the link, which the peer makes by polling.
    TW_WAITS_FOR_ROOM,
    /// A message that fits.
    TW_WAITS_FOR_MESSAGE,
    /// The peer to post a receive that fits.
    TW_WAITS_FOR_RECEIVE,
    /// The peer to answer a cancellation.
    TW_WAITS_FOR_WITHDRAWAL,
    /// Its bytes to move.
    TW_WAITS_FOR_TRANSFER,
    /// Small messages that were matched before it.
    TW_WAITS_FOR_TURN,
    /// The peer or the link to stop touching its memory.
    TW_WAITS_FOR_RELEASE,
    /// The caller to receive or reject it.
    TW_WAITS_FOR_DECISION,
    /// The caller to collect it.
    TW_WAITS_FOR_COLLECTION,
    /// The work that its stream had when it was posted.
    TW_WAITS_FOR_STREAM,
    /// A staging or outbox slot.
    TW_WAITS_FOR_SLOT,
    /// A device copy.
    TW_WAITS_FOR_DEVICE,
}

impl From<Wait> for tw_waits_for {
    fn from(wait: Wait) -> Self {
        match wait {
            Wait::Connection => Self::TW_WAITS_FOR_CONNECTION,
            Wait::Credit => Self::TW_WAITS_FOR_CREDIT,
            Wait::Room => Self::TW_WAITS_FOR_ROOM,
            Wait::Message => Self::TW_WAITS_FOR_MESSAGE,
            Wait::Receive => Self::TW_WAITS_FOR_RECEIVE,
            Wait::Withdrawal => Self::TW_WAITS_FOR_WITHDRAWAL,
            Wait::Turn => Self::TW_WAITS_FOR_TURN,
            Wait::Release => Self::TW_WAITS_FOR_RELEASE,
            Wait::Decision => Self::TW_WAITS_FOR_DECISION,
            Wait::Collection => Self::TW_WAITS_FOR_COLLECTION,
            Wait::Stream => Self::TW_WAITS_FOR_STREAM,
            Wait::Slot => Self::TW_WAITS_FOR_SLOT,
            Wait::Device => Self::TW_WAITS_FOR_DEVICE,
            _ => Self::TW_WAITS_FOR_TRANSFER,
        }
    }
}

/// A request or a claim that has not been collected.
#[repr(C)]
pub struct tw_pending {
    /// Its tw_request or tw_claim.
    pub handle: u64,
    /// Its context, peer and tag. Only an unmatched receive leaves any of them open.
    pub pattern: tw_pattern,
    /// Its message's length, or zero while it has none.
    pub length: u64,
    /// What it was posted as.
    pub kind: tw_kind,
    /// What it waits for.
    pub waits_for: tw_waits_for,
}

/// How messages travel to and from one peer. Its texts last until the endpoint's next report.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_paths {
    /// The link that reaches the peer: "self", "shm", "tcp", "verbs" or "foreign".
    pub link: *const c_char,
    /// All of this in words, with why each path is not faster and what the system has refused.
    pub text: *const c_char,
    /// Messages up to this length travel with their envelopes.
    pub small_bytes_max: usize,
    /// The method for longer ones, by whether the sender's and then the receiver's memory is
    /// mappable and posted.
    pub large: [[tw_method; 2]; 2],
}

/// Replaces `kept`, and points to it.
pub(crate) fn keep(kept: &mut CString, text: impl Into<Vec<u8>>) -> *const c_char {
    *kept = CString::new(text).unwrap_or_default();
    kept.as_ptr()
}

/// Gives the totals. `size` is `sizeof *counters`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_read_counters(
    endpoint: tw_endpoint,
    counters: *mut MaybeUninit<tw_counters>,
    size: usize,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let totals = it.endpoint.counters();
        let totals = tw_counters {
            messages_sent: totals.messages_sent,
            bytes_sent: totals.bytes_sent,
            messages_received: totals.messages_received,
            bytes_received: totals.bytes_received,
            unexpected: totals.unexpected,
            held: totals.held,
            moves: totals.moves,
            events_dropped: totals.events_dropped,
        };
        // SAFETY: the caller has given its size.
        unsafe { write_sized(counters, size, totals) }
    })
}

/// Lists up to `capacity` of the requests and claims that have not been collected, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_list_pending(
    endpoint: tw_endpoint,
    list: *mut MaybeUninit<tw_pending>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let items = it.endpoint.pending().map(|pending| {
            let (kind, names) = match pending.kind {
                Kind::Send => (tw_kind::TW_KIND_SEND, it.names),
                Kind::Receive => (tw_kind::TW_KIND_RECEIVE, it.names),
                // A probe never outlasts its call.
                Kind::Claim | Kind::Probe => (tw_kind::TW_KIND_CLAIM, it.names.of_claims()),
            };
            tw_pending {
                handle: names.name(pending.id),
                pattern: pending.pattern.into(),
                length: pending.length.unwrap_or(0),
                kind,
                waits_for: pending.waits_for.into(),
            }
        });
        // SAFETY: the header's conventions.
        unsafe { write_list(items, list, capacity, count) }
    })
}

/// tw_list_pending() in words, one line each. The text lasts until the endpoint's next report.
#[unsafe(no_mangle)]
pub extern "C" fn tw_describe_pending(
    endpoint: tw_endpoint,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> tw_result {
    answer(endpoint, text, "text", |it| {
        let lines: String = it.endpoint.pending().map(|it| format!("{it}\n")).collect();
        Ok(keep(&mut it.texts.report, lines))
    })
}

/// Says how messages travel to and from a connected peer. `size` is `sizeof *paths`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_read_paths(
    endpoint: tw_endpoint,
    peer: tw_peer,
    paths: *mut MaybeUninit<tw_paths>,
    size: usize,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let found = it.endpoint.paths(find_peer(peer))?;
        let mut large = [[tw_method::TW_METHOD_CHUNKS; 2]; 2];
        let kinds = [MemoryKind::Ordinary, MemoryKind::Mappable];
        let index = |kind| kinds.iter().position(|&it| it == kind);
        for path in &found.large {
            if let Some((from, to)) = index(path.from).zip(index(path.to)) {
                large[from][to] = path.method.into();
            }
        }
        let report = tw_paths {
            link: keep(&mut it.texts.link_name, found.link),
            text: keep(&mut it.texts.report, found.to_string()),
            small_bytes_max: found.small_bytes_max as usize,
            large,
        };
        // SAFETY: the caller has given its size.
        unsafe { write_sized(paths, size, report) }
    })
}
