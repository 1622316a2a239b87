//! Starting, waiting for, testing, cancelling and freeing requests.

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::{self, Count, Handle, Status};
use crate::boundary::{Access, Array, Out, enter, required};
use crate::failure::{Failure, Result};
use crate::library::Library;
use crate::request::Progress;

/// Blocks, and completes requests.
pub const WAIT: u8 = 0;
/// Polls once, and completes requests.
pub const TEST: u8 = 1;
/// Polls once, and only describes requests.
pub const PEEK: u8 = 2;

type Requests = [Cell<Handle>];

#[inline(never)]
fn end<const HOW: u8>(
    library: &mut Access,
    request: &Cell<Handle>,
    status: Option<&Status>,
) -> Result {
    match HOW {
        PEEK => library.peek(request.get(), status),
        _ => library.complete(request, status),
    }
}

/// Ends several requests. After a failure, each status says how its own request has ended.
#[inline(always)]
fn end_each<'a>(
    requests: impl IntoIterator<Item = &'a Cell<Handle>>,
    statuses: &[Status],
    mut end: impl FnMut(&Cell<Handle>, Option<&Status>) -> Result,
) -> Result {
    let mut first = None;
    for (index, request) in requests.into_iter().enumerate() {
        let result = end(request, statuses.get(index));
        if result.is_err() || first.is_some() {
            record(result, &mut first, statuses, index);
        }
    }
    first.map_or(Ok(()), |failure| Err(failure.in_status()))
}

#[cold]
fn record(result: Result, first: &mut Option<Failure>, statuses: &[Status], index: usize) {
    let unmarked = if first.is_none() { 0 } else { index };
    for status in statuses.get(unmarked..=index).unwrap_or_default() {
        status.error.set(abi::SUCCESS);
    }
    if let Err(failure) = result {
        statuses
            .get(index)
            .inspect(|it| it.error.set(failure.class()));
        first.get_or_insert(failure);
    }
}

fn is_any_pending(library: &mut Library, requests: &Requests) -> Result<bool> {
    for request in requests {
        if let Progress::Pending(_) = library.progress(request.get())? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether all have finished, after one poll if that is needed.
fn are_finished(library: &mut Library, requests: &Requests) -> Result<bool> {
    if is_any_pending(library, requests)? {
        library.endpoint.poll();
    }
    Ok(!is_any_pending(library, requests)?)
}

/// The indices of up to `limit` finished requests, or nothing if none is active.
fn find<const HOW: u8>(
    library: &mut Access,
    requests: &Requests,
    limit: usize,
) -> Result<Option<Vec<usize>>> {
    if HOW != WAIT {
        library.endpoint.poll();
    }
    loop {
        let (mut finished, mut pending) = (Vec::new(), Vec::new());
        for (index, request) in requests.iter().enumerate() {
            match library.progress(request.get())? {
                Progress::Inactive => {}
                Progress::Pending(id) => pending.push(id),
                Progress::Finished => finished.push(index),
            }
            if finished.len() == limit {
                break;
            }
        }
        if finished.is_empty() && pending.is_empty() {
            return Ok(None);
        }
        if HOW != WAIT || !finished.is_empty() {
            return Ok(Some(finished));
        }
        library.await_any(&pending).map_err(|failure| {
            let blame =
                |failure, request: &Cell<Handle>| library.blame_request(failure, request.get());
            requests.iter().fold(failure, blame)
        })?;
    }
}

pub extern "C" fn wait(request: Out<Handle>, status: Option<&Status>) -> c_int {
    enter(abi::COMM_SELF, move |library| {
        library.complete(required(request)?, status)
    })
}

pub extern "C" fn wait_all(
    count: c_int,
    requests: Array<Cell<Handle>>,
    statuses: Array<Status>,
) -> c_int {
    enter(abi::COMM_SELF, move |library| {
        let count = count.checked()?;
        end_each(
            requests.required(count)?,
            statuses.optional(count),
            |request, status| library.complete(request, status),
        )
    })
}

fn test_one<const HOW: u8>(
    request: Out<Handle>,
    flag: Out<c_int>,
    status: Option<&Status>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (request, flag) = (required(request)?, required(flag)?);
        let is_finished = are_finished(library, std::slice::from_ref(request))?;
        flag.set(is_finished.into());
        if is_finished {
            end::<HOW>(library, request, status)?;
        }
        Ok(())
    })
}

pub extern "C" fn test(request: Out<Handle>, flag: Out<c_int>, status: Option<&Status>) -> c_int {
    test_one::<TEST>(request, flag, status)
}

pub extern "C" fn peek(request: Handle, flag: Out<c_int>, status: Option<&Status>) -> c_int {
    test_one::<PEEK>(Some(&Cell::new(request)), flag, status)
}

pub extern "C" fn test_all<const HOW: u8>(
    count: c_int,
    requests: Array<Cell<Handle>>,
    flag: Out<c_int>,
    statuses: Array<Status>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (count, flag) = (count.checked()?, required(flag)?);
        let requests = requests.required(count)?;
        let is_finished = are_finished(library, requests)?;
        flag.set(is_finished.into());
        if !is_finished {
            return Ok(());
        }
        end_each(requests, statuses.optional(count), |it, status| {
            end::<HOW>(library, it, status)
        })
    })
}

pub extern "C" fn wait_any(
    count: c_int,
    requests: Array<Cell<Handle>>,
    index: Out<c_int>,
    status: Option<&Status>,
) -> c_int {
    any::<WAIT>(count, requests, index, Some(&Cell::new(0)), status)
}

pub extern "C" fn any<const HOW: u8>(
    count: c_int,
    requests: Array<Cell<Handle>>,
    index: Out<c_int>,
    flag: Out<c_int>,
    status: Option<&Status>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (index, flag) = (required(index)?, required(flag)?);
        let requests = requests.required(count.checked()?)?;
        index.set(abi::UNDEFINED);
        let found = find::<HOW>(library, requests, 1)?;
        flag.set(found.as_ref().is_none_or(|it| !it.is_empty()).into());
        match found.as_deref() {
            None => Status::clear(status, abi::ANY_SOURCE),
            Some([]) => {}
            Some(&[first, ..]) => {
                index.set(first as c_int);
                end::<HOW>(library, &requests[first], status)?;
            }
        }
        Ok(())
    })
}

pub extern "C" fn some<const HOW: u8>(
    count: c_int,
    requests: Array<Cell<Handle>>,
    found_count: Out<c_int>,
    indices: Array<Cell<c_int>>,
    statuses: Array<Status>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (count, found_count) = (count.checked()?, required(found_count)?);
        let (requests, indices) = (requests.required(count)?, indices.required(count)?);
        found_count.set(0);
        let Some(found) = find::<HOW>(library, requests, usize::MAX)? else {
            found_count.set(abi::UNDEFINED);
            return Ok(());
        };
        found_count.set(found.len() as c_int);
        for (place, &index) in indices.iter().zip(&found) {
            place.set(index as c_int);
        }
        let found = found.into_iter().map(|index| &requests[index]);
        end_each(found, statuses.optional(count), |it, status| {
            end::<HOW>(library, it, status)
        })
    })
}

pub extern "C" fn start(request: Out<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        library.start(required(request)?.get())
    })
}

pub extern "C" fn start_all(count: c_int, requests: Array<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let requests = requests.required(count.checked()?)?;
        requests.iter().try_for_each(|&it| library.start(it))
    })
}

pub extern "C" fn cancel(request: Out<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        library.cancel(required(request)?.get())
    })
}

pub extern "C" fn free(request: Out<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let request = required(request)?;
        library.free_request(request.get())?;
        request.set(abi::REQUEST_NULL);
        Ok(())
    })
}
