//! Learning about a message before receiving it.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tensorway::Memory;

use crate::arguments::{array_mut, region, required};
use crate::blocking::conclude;
use crate::buffer::tw_buffer;
use crate::counts::Held;
use crate::endpoint::{State, tw_endpoint, with_endpoint};
use crate::error::{AGAIN, Outcome, tw_result};
use crate::message::{read_pattern, tw_envelope, tw_pattern, tw_status, write_envelope};
use crate::request::tw_request;
use crate::time::tw_deadline;

/// A message that has been taken out of matching, until it is received or rejected.
pub type tw_claim = u64;

impl State {
    #[inline(always)]
    fn post_receive_claimed(
        &mut self,
        claim: tw_claim,
        memory: impl Memory,
        request: Option<&mut MaybeUninit<tw_request>>,
    ) -> Outcome {
        let id = self.names.of_claims().find(claim);
        let request = required(request, "request")?;
        self.endpoint.by_id().post_receive_claimed(id, memory)?;
        request.write(self.names.name(id));
        Ok(())
    }
}

/// Waits until there is a message that a receive would take, and describes it. It takes nothing.
#[unsafe(no_mangle)]
pub extern "C" fn tw_probe(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    deadline: tw_deadline,
    envelope: Option<&mut MaybeUninit<tw_envelope>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let (from, envelope) = (read_pattern(from)?, required(envelope, "envelope")?);
        let found = it.endpoint.probe_until(from, it.deadline(deadline));
        write_envelope(envelope, found.as_ref().map_err(|&error| error)?);
        Ok(())
    })
}

/// tw_probe() that polls once, and then says TW_AGAIN.
#[unsafe(no_mangle)]
pub extern "C" fn tw_try_probe(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    envelope: Option<&mut MaybeUninit<tw_envelope>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let (from, envelope) = (read_pattern(from)?, required(envelope, "envelope")?);
        let found = it.endpoint.try_probe(from);
        let found = found.as_ref().map_err(|&error| error)?;
        write_envelope(envelope, found.as_ref().ok_or(AGAIN)?);
        Ok(())
    })
}

/// Waits for a message, and takes it out of matching without receiving it. So its name, dtype and
/// shape can decide which memory it gets.
#[unsafe(no_mangle)]
pub extern "C" fn tw_claim_message(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    deadline: tw_deadline,
    envelope: Option<&mut MaybeUninit<tw_envelope>>,
    claim: Option<&mut MaybeUninit<tw_claim>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        let (envelope, claim) = (required(envelope, "envelope")?, required(claim, "claim")?);
        let (from, deadline) = (read_pattern(from)?, it.deadline(deadline).into());
        let id = it
            .endpoint
            .by_id()
            .claim_until(from, deadline, |found| write_envelope(envelope, found))?;
        claim.write(it.names.of_claims().name(id));
        Ok(())
    })
}

/// tw_receive() of a claimed message. The claim is spent, unless the call is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_receive_claimed(
    endpoint: tw_endpoint,
    claim: tw_claim,
    data: *mut c_void,
    bytes: usize,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions.
        let data = unsafe { array_mut(data.cast::<u8>(), bytes, "data") }?;
        let id = it.names.of_claims().find(claim);
        conclude(it.endpoint.by_id().receive_claimed(id, data), status)
    })
}

/// tw_post_receive() of a claimed message. The claim is spent, unless the call is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_receive_claimed(
    endpoint: tw_endpoint,
    claim: tw_claim,
    data: *mut c_void,
    bytes: usize,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the caller keeps the memory.
        it.post_receive_claimed(claim, unsafe { region(data, bytes, true) }?, request)
    })
}

/// tw_post_receive_buffer() of a claimed message. The claim is spent, unless the call is refused.
#[unsafe(no_mangle)]
pub extern "C" fn tw_post_receive_claimed_buffer(
    endpoint: tw_endpoint,
    claim: tw_claim,
    buffer: tw_buffer,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: it is posted here.
        let buffer = unsafe { Held::to_post(buffer, endpoint) }?;
        it.post_receive_claimed(claim, buffer, request)
    })
}

/// Drops a claimed message. A sender that still waits gets TW_ERROR_REJECTED.
#[unsafe(no_mangle)]
pub extern "C" fn tw_reject(endpoint: tw_endpoint, claim: tw_claim) -> tw_result {
    with_endpoint(endpoint, |it| {
        let id = it.names.of_claims().find(claim);
        Ok(it.endpoint.by_id().reject(id)?)
    })
}
