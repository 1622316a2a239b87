//! Sends and receives that borrow their memory for one call.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tensorway::{Error, Status};

use crate::arguments::{array, array_mut, give};
use crate::endpoint::{tw_endpoint, with_endpoint};
use crate::error::{AGAIN, Outcome, tw_result};
use crate::message::{read_outgoing, read_pattern, tw_outgoing, tw_pattern, tw_status};
use crate::time::tw_deadline;

#[inline(always)]
pub(crate) fn conclude(
    received: Result<Status, Error>,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> Outcome {
    give(status, received.map(tw_status::from).unwrap_or_default());
    Ok(received.map(drop)?)
}

/// Sends, and returns when `data` may be changed again. A small message is buffered, within the
/// receiver's limits; a large one waits for its receive.
///
/// At the deadline the send is withdrawn. A transfer that has begun goes on while it makes
/// progress, and ends with TW_ERROR_ABANDONED if the peer does nothing for 50 ms.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_send(
    endpoint: tw_endpoint,
    to: Option<&tw_outgoing>,
    data: *const c_void,
    bytes: usize,
    deadline: tw_deadline,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let mut room = None;
        // SAFETY: the header's conventions.
        let (to, data) = unsafe {
            (
                read_outgoing(to, None, &mut room)?,
                array(data.cast::<u8>(), bytes, "data")?,
            )
        };
        Ok(it.endpoint.send_until(to, data, it.deadline(deadline))?)
    })
}

/// Sends a plain small message if that can be done in full at once, and otherwise says TW_AGAIN,
/// also where tw_send() would give an error about the peer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_try_send(
    endpoint: tw_endpoint,
    to: Option<&tw_outgoing>,
    data: *const c_void,
    bytes: usize,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let mut room = None;
        // SAFETY: the header's conventions.
        let (to, data) = unsafe {
            (
                read_outgoing(to, None, &mut room)?,
                array(data.cast::<u8>(), bytes, "data")?,
            )
        };
        it.endpoint.try_send(to, data).then_some(()).ok_or(AGAIN)
    })
}

/// Receives a message into the start of `data`, with a deadline as in tw_send(). From any source,
/// it ends with TW_ERROR_PEER_LOST once for each peer that dies. `status` may be null, and is all
/// zeros if the receive fails: see tw_last_error().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_receive(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    data: *mut c_void,
    bytes: usize,
    deadline: tw_deadline,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let (from, deadline) = (read_pattern(from)?, it.deadline(deadline));
        // SAFETY: the header's conventions.
        let data = unsafe { array_mut(data.cast::<u8>(), bytes, "data") }?;
        conclude(it.endpoint.receive_until(from, data, deadline), status)
    })
}
