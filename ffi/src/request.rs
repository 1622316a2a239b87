//! Posting requests, and collecting them by handle or from the queue.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tensorway::{Buffer, Completion, Memory, Outgoing, Queued, RequestId};

use crate::arguments::{array, give, region, required};
use crate::buffer::tw_buffer;
use crate::counts::Held;
use crate::endpoint::{State, tw_endpoint, with_endpoint};
use crate::error::{AGAIN, Outcome, tw_result};
use crate::message::{read_outgoing, read_pattern, tw_outgoing, tw_pattern, tw_status};
use crate::time::tw_deadline;

/// A send or a receive, from posting until it is collected. Its memory is in use for that long.
pub type tw_request = u64;

/// A request from the completion queue.
#[repr(C)]
#[derive(Default)]
pub struct tw_completion {
    /// Which request it was, or zero if none was collected.
    pub request: tw_request,
    /// What it was enqueued with.
    pub token: u64,
    /// Its message.
    pub status: tw_status,
}

impl State {
    #[inline(always)]
    fn post_send(
        &mut self,
        to: Outgoing<'_>,
        memory: impl Memory,
        request: Option<&mut MaybeUninit<tw_request>>,
    ) -> Outcome {
        let request = required(request, "request")?;
        let id = self.endpoint.post_send(to, memory)?.into_id();
        request.write(self.names.name(id));
        Ok(())
    }

    /// Posts memory that has no dtype or shape of its own.
    ///
    /// # Safety
    ///
    /// As for [`read_outgoing`].
    #[inline(always)]
    pub(crate) unsafe fn post_bytes(
        &mut self,
        to: Option<&tw_outgoing>,
        memory: impl Memory,
        request: Option<&mut MaybeUninit<tw_request>>,
    ) -> Outcome {
        let mut room = None;
        // SAFETY: the caller's.
        let to = unsafe { read_outgoing(to, None, &mut room) }?;
        self.post_send(to, memory, request)
    }

    #[inline(always)]
    pub(crate) fn post_receive(
        &mut self,
        from: Option<&tw_pattern>,
        memory: impl Memory,
        request: Option<&mut MaybeUninit<tw_request>>,
    ) -> Outcome {
        let (from, request) = (read_pattern(from)?, required(request, "request")?);
        let id = self.endpoint.post_receive(from, memory)?.into_id();
        request.write(self.names.name(id));
        Ok(())
    }

    /// Collects a request, with `work` done first if it has not finished.
    #[inline(always)]
    fn collect(
        &mut self,
        request: Option<&mut tw_request>,
        status: Option<&mut MaybeUninit<tw_status>>,
        work: impl FnOnce(&mut Self, RequestId) -> Outcome,
    ) -> Outcome {
        let request = required(request, "request")?;
        let id = self.names.find(*request);
        if !self.endpoint.by_id().is_finished(id)? {
            work(self, id)?;
        }
        let Some(completion) = self.endpoint.by_id().take(id)? else {
            return Err(AGAIN);
        };
        *request = 0;
        finish(completion, |found| give(status, found))
    }

    #[inline(always)]
    fn hand_over(&self, queued: Queued, output: &mut tw_completion) -> Outcome {
        (output.request, output.token) = (self.names.name(queued.id), queued.token);
        finish(queued.completion, |status| output.status = status)
    }
}

#[inline(always)]
fn finish(completion: Completion<Buffer>, report: impl FnOnce(tw_status)) -> Outcome {
    let Completion {
        buffer,
        status,
        error,
    } = completion;
    // A `tw_buffer` goes first, because its deleter may make calls that replace the last error.
    // Other memory owns nothing, and is forgotten because its erased drop would copy it.
    drop(buffer.downcast::<Held>().map_err(std::mem::forget));
    report(status.map(Into::into).unwrap_or_default());
    error.map_or(Ok(()), |error| Err(error.into()))
}

/// Posts a send. `data` stays valid and unchanged until the request is collected. A finished send
/// means that the memory is free, not that the message has arrived.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_send(
    endpoint: tw_endpoint,
    to: Option<&tw_outgoing>,
    data: *const c_void,
    bytes: usize,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions, and the caller keeps the memory.
        unsafe { it.post_bytes(to, region(data, bytes, false)?, request) }
    })
}

/// Posts a receive. `data` stays valid and untouched until the request is collected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_receive(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    data: *mut c_void,
    bytes: usize,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the caller keeps the memory.
        it.post_receive(from, unsafe { region(data, bytes, true) }?, request)
    })
}

/// Posts a send of a buffer, which the request keeps alive. A tensor's dtype and shape go with it,
/// unless `to` describes another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_send_buffer(
    endpoint: tw_endpoint,
    to: Option<&tw_outgoing>,
    buffer: tw_buffer,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: it is posted here.
        let buffer = unsafe { Held::to_post(buffer, endpoint) }?;
        let mut room = None;
        // SAFETY: the header's conventions.
        let to = unsafe { read_outgoing(to, buffer.tensor(), &mut room) }?;
        it.post_send(to, buffer, request)
    })
}

/// Posts a receive into a buffer, which the request keeps alive.
#[unsafe(no_mangle)]
pub extern "C" fn tw_post_receive_buffer(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    buffer: tw_buffer,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: it is posted here.
        let buffer = unsafe { Held::to_post(buffer, endpoint) }?;
        it.post_receive(from, buffer, request)
    })
}

/// Waits for a request. If it has finished, this collects it, sets `*request` to zero, fills in
/// `status`, which may be null, and returns how the request ended.
///
/// While `*request` is not zero, an error has ended only the wait: the deadline has passed, or a
/// peer has died that an any-source receive might have been waiting for.
#[unsafe(no_mangle)]
pub extern "C" fn tw_wait(
    endpoint: tw_endpoint,
    request: Option<&mut tw_request>,
    deadline: tw_deadline,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        it.collect(request, status, |it, id| {
            let deadline = it.deadline(deadline);
            Ok(it.endpoint.by_id().await_finish(id, deadline.into())?)
        })
    })
}

/// tw_wait() that polls once if the request has not finished, and then says TW_AGAIN.
#[unsafe(no_mangle)]
pub extern "C" fn tw_test(
    endpoint: tw_endpoint,
    request: Option<&mut tw_request>,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        it.collect(request, status, |it, _| {
            it.endpoint.poll();
            Ok(())
        })
    })
}

/// tw_test() that does no work.
#[unsafe(no_mangle)]
pub extern "C" fn tw_take(
    endpoint: tw_endpoint,
    request: Option<&mut tw_request>,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        it.collect(request, status, |_, _| Err(AGAIN))
    })
}

/// TW_OK if a request is ready to be collected, and otherwise TW_AGAIN. It does no work.
#[unsafe(no_mangle)]
pub extern "C" fn tw_is_finished(endpoint: tw_endpoint, request: tw_request) -> tw_result {
    with_endpoint(endpoint, |it| {
        let is_finished = it.endpoint.by_id().is_finished(it.names.find(request))?;
        is_finished.then_some(()).ok_or(AGAIN)
    })
}

/// Waits until one of `requests` has finished, and gives its index. It collects nothing, and ends
/// early as tw_wait() does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_wait_any(
    endpoint: tw_endpoint,
    requests: *const tw_request,
    count: usize,
    deadline: tw_deadline,
    index: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions.
        let requests = unsafe { array(requests, count, "requests") }?;
        let (index, names) = (required(index, "index")?, it.names);
        it.ids.clear();
        it.ids
            .extend(requests.iter().map(|&request| names.find(request)));
        index.write(it.endpoint.wait_any(&it.ids, it.deadline(deadline))?);
        Ok(())
    })
}

/// Asks to withdraw a request, which must still be collected. It ends with TW_ERROR_CANCELLED, as
/// it would have anyway, or with the loss of its peer. An announced send needs its peer to poll.
#[unsafe(no_mangle)]
pub extern "C" fn tw_cancel(endpoint: tw_endpoint, request: tw_request) -> tw_result {
    with_endpoint(endpoint, |it| {
        Ok(it.endpoint.cancel(it.names.find(request))?)
    })
}

/// Lets a request run on with nobody to collect it, and spends its handle. A tw_buffer is let go
/// when the request ends. Other memory must last until the endpoint is destroyed.
#[unsafe(no_mangle)]
pub extern "C" fn tw_detach(endpoint: tw_endpoint, request: tw_request) -> tw_result {
    with_endpoint(endpoint, |it| {
        Ok(it.endpoint.by_id().detach(it.names.find(request))?)
    })
}

/// Has the completion queue return a request, with `token`, when it has finished.
#[unsafe(no_mangle)]
pub extern "C" fn tw_enqueue(endpoint: tw_endpoint, request: tw_request, token: u64) -> tw_result {
    with_endpoint(endpoint, |it| {
        Ok(it.endpoint.by_id().enqueue(it.names.find(request), token)?)
    })
}

/// Collects the enqueued request that finished first, and returns how it ended, or says TW_AGAIN.
/// It does no work.
#[unsafe(no_mangle)]
pub extern "C" fn tw_next_completion(
    endpoint: tw_endpoint,
    completion: Option<&mut MaybeUninit<tw_completion>>,
) -> tw_result {
    let completion = completion.map(|it| it.write(tw_completion::default()));
    with_endpoint(endpoint, |it| {
        let completion = required(completion, "completion")?;
        let queued = it.endpoint.next_completion().ok_or(AGAIN)?;
        it.hand_over(queued, completion)
    })
}

/// Waits for tw_next_completion(). If `completion->request` is zero, an error has ended only the
/// wait, as in tw_wait().
#[unsafe(no_mangle)]
pub extern "C" fn tw_wait_completion(
    endpoint: tw_endpoint,
    deadline: tw_deadline,
    completion: Option<&mut MaybeUninit<tw_completion>>,
) -> tw_result {
    let completion = completion.map(|it| it.write(tw_completion::default()));
    with_endpoint(endpoint, |it| {
        let completion = required(completion, "completion")?;
        let queued = it.endpoint.wait_completion(it.deadline(deadline))?;
        it.hand_over(queued, completion)
    })
}
