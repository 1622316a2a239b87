//! Receives, combined sends and receives, and probes.

use std::ffi::c_int;
use std::rc::Rc;

use tensorway::{Claim, Pattern, RequestId};

use crate::abi::{self, Count, Handle, Status};
use crate::boundary::{Access, Address, Data, Out, enter, required};
use crate::communicator::Communicator;
use crate::datatype::dense;
use crate::failure::{Failure, Result, fail};
use crate::library::Library;
use crate::request::{FROM_NOBODY, Operation};

/// A call's communicator and pattern. There is no pattern for `MPI_PROC_NULL`.
#[inline(always)]
fn select(
    library: &Library,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
) -> Result<(Rc<Communicator>, Option<Pattern>)> {
    let communicator = library.communicators.get(communicator)?;
    let from = communicator.pattern(rank, tag)?;
    Ok((Rc::clone(communicator), from))
}

/// Posts a receive, unless it is from `MPI_PROC_NULL`.
#[inline(always)]
fn begin(
    library: &mut Library,
    buffer: Address,
    count: impl Count,
    datatype: Handle,
    from: Option<Pattern>,
) -> Result<Option<RequestId>> {
    if let (Some(from), Some(dense)) = (from, dense(buffer, count, datatype)) {
        return library.post_dense_receive(from, dense).map(Some);
    }
    let data = library.data(buffer, count, datatype)?;
    from.map(|from| library.post_receive(from, data))
        .transpose()
}

pub extern "C" fn receive<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    status: Option<&Status>,
) -> c_int {
    enter(communicator, move |library| {
        let (communicator, from) = select(library, rank, tag, communicator)?;
        let Some(posted) = begin(library, buffer, count, datatype, from)? else {
            Status::clear(status, abi::PROC_NULL);
            return Ok(());
        };
        library.conclude(posted, &communicator, status)
    })
}

pub extern "C" fn start_receive<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    request: Out<Handle>,
) -> c_int {
    enter(communicator, move |library| {
        let request = required(request)?;
        let (communicator, from) = select(library, rank, tag, communicator)?;
        let Some(posted) = begin(library, buffer, count, datatype, from)? else {
            request.set(FROM_NOBODY);
            return Ok(());
        };
        request.set(library.add_request(posted, communicator));
        Ok(())
    })
}

pub extern "C" fn prepare_receive<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    request: Out<Handle>,
) -> c_int {
    enter(communicator, |library| {
        let (request, data) = (required(request)?, library.data(buffer, count, datatype)?);
        let (communicator, from) = select(library, rank, tag, communicator)?;
        let operation = from.map_or(Operation::Nothing, |from| Operation::Receive(from, data));
        request.set(library.add_persistent(operation, communicator));
        Ok(())
    })
}

/// The bytes, rank and tag of one half of a combined call.
type Half = (Data, c_int, c_int);

/// The last argument of a combined call, which says whether it blocks.
pub trait Ending {
    fn exchange(self, library: &mut Access, out: Half, into: Half, within: Handle) -> Result;
}

impl Ending for Option<&Status> {
    fn exchange(self, library: &mut Access, out: Half, into: Half, within: Handle) -> Result {
        let (communicator, from) = select(library, into.1, into.2, within)?;
        let to = communicator.outgoing(out.1, out.2)?;
        library.exchange(
            to.zip(Some(&out.0)),
            from.zip(Some(&into.0)),
            &communicator,
            self,
        )
    }
}

impl Ending for Out<'_, Handle> {
    fn exchange(self, library: &mut Access, out: Half, into: Half, within: Handle) -> Result {
        let request = required(self)?;
        let (communicator, from) = select(library, into.1, into.2, within)?;
        let to = communicator.outgoing(out.1, out.2)?;
        let receive = from.map(|from| library.post_receive(from, into.0));
        let receive = receive.transpose()?;
        let send = to.map_or(Ok(None), |to| library.post_send(&to, out.0));
        request.set(library.add_compound(receive, send.map(Vec::from_iter), communicator));
        Ok(())
    }
}

pub extern "C" fn exchange<C: Count, E: Ending>(
    send_buffer: Address,
    send_count: C,
    send_datatype: Handle,
    destination: c_int,
    send_tag: c_int,
    buffer: Address,
    count: C,
    datatype: Handle,
    source: c_int,
    tag: c_int,
    communicator: Handle,
    ending: E,
) -> c_int {
    enter(communicator, |library| {
        let out = library.data(send_buffer, send_count, send_datatype)?;
        let into = (library.data(buffer, count, datatype)?, source, tag);
        ending.exchange(library, (out, destination, send_tag), into, communicator)
    })
}

pub extern "C" fn replace<C: Count, E: Ending>(
    buffer: Address,
    count: C,
    datatype: Handle,
    destination: c_int,
    send_tag: c_int,
    source: c_int,
    tag: c_int,
    communicator: Handle,
    ending: E,
) -> c_int {
    enter(communicator, |library| {
        let data = library.data(buffer, count, datatype)?;
        let out = (data.copy()?, destination, send_tag);
        ending.exchange(library, out, (data, source, tag), communicator)
    })
}

pub extern "C" fn probe(
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    status: Option<&Status>,
) -> c_int {
    enter(communicator, |library| {
        match select(library, rank, tag, communicator)? {
            (within, Some(from)) => within.report(&library.probe(from)?.status, status),
            (_, None) => Status::clear(status, abi::PROC_NULL),
        }
        Ok(())
    })
}

pub extern "C" fn try_probe(
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    flag: Out<c_int>,
    status: Option<&Status>,
) -> c_int {
    enter(communicator, |library| {
        let flag = required(flag)?;
        let (communicator, Some(from)) = select(library, rank, tag, communicator)? else {
            Status::clear(status, abi::PROC_NULL);
            flag.set(1);
            return Ok(());
        };
        let found = library.endpoint.try_probe(from)?;
        flag.set(found.is_some().into());
        found.inspect(|it| communicator.report(&it.status, status));
        Ok(())
    })
}

/// The handle of the message that `take` finds.
fn matched(
    library: &mut Access,
    (communicator, from): (Rc<Communicator>, Option<Pattern>),
    status: Option<&Status>,
    take: impl FnOnce(&mut Access, Pattern) -> Result<Option<Claim>>,
) -> Result<Option<Handle>> {
    let Some(from) = from else {
        Status::clear(status, abi::PROC_NULL);
        return Ok(Some(abi::MESSAGE_NO_PROC));
    };
    Ok(take(library, from)?.map(|claim| {
        communicator.report(&claim.status, status);
        library.messages.insert((claim, communicator))
    }))
}

pub extern "C" fn claim(
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    message: Out<Handle>,
    status: Option<&Status>,
) -> c_int {
    enter(communicator, |library| {
        let (message, from) = (
            required(message)?,
            select(library, rank, tag, communicator)?,
        );
        let found = matched(library, from, status, |it, from| it.claim(from).map(Some))?;
        message.set(found.unwrap_or(abi::MESSAGE_NULL));
        Ok(())
    })
}

pub extern "C" fn try_claim(
    rank: c_int,
    tag: c_int,
    communicator: Handle,
    flag: Out<c_int>,
    message: Out<Handle>,
    status: Option<&Status>,
) -> c_int {
    enter(communicator, |library| {
        let (flag, message) = (required(flag)?, required(message)?);
        let from = select(library, rank, tag, communicator)?;
        let found = matched(library, from, status, |it, from| it.try_claim(from))?;
        flag.set(found.is_some().into());
        message.set(found.unwrap_or(abi::MESSAGE_NULL));
        Ok(())
    })
}

/// Posts the receive of a matched message, unless that is from `MPI_PROC_NULL`.
fn post_claimed(
    library: &mut Library,
    data: Data,
    message: Out<Handle>,
) -> Result<Option<(RequestId, Rc<Communicator>)>> {
    let (message, handle) = required(message).map(|it| (it, it.get()))?;
    let posted = match library.messages.get_mut(handle) {
        Some((claim, communicator)) => {
            let posted = library
                .endpoint
                .post_receive_claimed(claim, data.for_receive()?);
            Some(
                posted
                    .map_err(|refused| Failure::from(refused.reason).on(communicator))?
                    .into_id(),
            )
        }
        None if handle == abi::MESSAGE_NO_PROC => None,
        None => return Err(fail!(ERR_REQUEST, "{handle:#x} is no message")),
    };
    message.set(abi::MESSAGE_NULL);
    Ok(posted.zip(library.messages.remove(handle).map(|it| it.1)))
}

pub extern "C" fn receive_claimed<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    message: Out<Handle>,
    status: Option<&Status>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let data = library.data(buffer, count, datatype)?;
        Status::clear(status, abi::PROC_NULL);
        let posted = post_claimed(library, data, message)?;
        posted.map_or(Ok(()), |(it, within)| library.conclude(it, &within, status))
    })
}

pub extern "C" fn start_receive_claimed<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    message: Out<Handle>,
    request: Out<Handle>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (request, data) = (required(request)?, library.data(buffer, count, datatype)?);
        let posted = post_claimed(library, data, message)?;
        request.set(posted.map_or(FROM_NOBODY, |(it, within)| library.add_request(it, within)));
        Ok(())
    })
}
