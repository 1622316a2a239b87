//! The arguments of the collectives.

use std::ffi::c_int;

use crate::abi::{self, Count, Handle};
use crate::boundary::{Address, Data, enter};
use crate::collective::{Collective, Parts};
use crate::datatype::too_large;
use crate::failure::{Result, fail};
use crate::reduction::Reduction;

/// A buffer, a count and a datatype.
type Typed = (Address, i64, Handle);

fn run(communicator: Handle, steps: impl FnOnce(&mut Collective) -> Result) -> c_int {
    enter(communicator, |library| {
        let mut collective = Collective::new(library, communicator)?;
        steps(&mut collective)?;
        collective.end()
    })
}

fn data(collective: &Collective, (buffer, count, datatype): Typed) -> Result<Data> {
    collective.library.data(buffer, count, datatype)
}

pub extern "C" fn barrier(communicator: Handle) -> c_int {
    run(communicator, |collective| {
        collective.barrier();
        Ok(())
    })
}

pub extern "C" fn broadcast<C: Count>(
    buffer: Address,
    count: C,
    datatype: Handle,
    root: c_int,
    communicator: Handle,
) -> c_int {
    run(communicator, |collective| {
        let data = data(collective, (buffer, count.into(), datatype))?;
        collective.broadcast(&data, collective.root(root)?);
        Ok(())
    })
}

/// With no root, every rank gets the result.
fn reduce_to(
    collective: &mut Collective,
    input: Address,
    output @ (_, count, datatype): Typed,
    operation: Handle,
    root: Option<usize>,
) -> Result {
    let combine = (collective.library.datatypes.get(datatype)?.operations)(operation);
    let combine = combine.ok_or_else(|| fail!(ERR_OP, "the datatype has no such operation"))?;
    let gets_result = root.is_none_or(|root| root == collective.rank);
    let output = gets_result.then(|| data(collective, output)).transpose()?;
    let input = match &output {
        Some(output) if input.value() == abi::IN_PLACE => output.clone(),
        _ => data(collective, (input, count, datatype))?,
    };
    let element_bytes = input.bytes().checked_div(count as u64).unwrap_or(1);
    let by = Reduction {
        combine,
        element_bytes,
    };
    collective.reduce(&input, output.as_ref(), by, root);
    Ok(())
}

pub extern "C" fn reduce<C: Count>(
    input: Address,
    output: Address,
    count: C,
    datatype: Handle,
    operation: Handle,
    root: c_int,
    communicator: Handle,
) -> c_int {
    run(communicator, |collective| {
        let (output, root) = ((output, count.into(), datatype), collective.root(root)?);
        reduce_to(collective, input, output, operation, Some(root))
    })
}

pub extern "C" fn reduce_all<C: Count>(
    input: Address,
    output: Address,
    count: C,
    datatype: Handle,
    operation: Handle,
    communicator: Handle,
) -> c_int {
    run(communicator, |collective| {
        reduce_to(
            collective,
            input,
            (output, count.into(), datatype),
            operation,
            None,
        )
    })
}

fn parts(collective: &Collective, (buffer, count, datatype): Typed) -> Result<Parts> {
    let size = collective.size as i64;
    let total = count.checked_mul(size).ok_or_else(too_large)?;
    let whole = data(collective, (buffer, total, datatype))?;
    let scattered = if whole.as_slice().is_some() { 0 } else { size };
    let scattered = (0..scattered).map(|rank| {
        let offset = (collective.library.datatypes.get(datatype)?).distance(rank * count)?;
        data(collective, (buffer.offset(offset), count, datatype))
    });
    Ok(Parts {
        part_bytes: whole.bytes() / size as u64,
        scattered: scattered.collect::<Result<_>>()?,
        whole,
    })
}

/// With no root, every rank gets the result.
fn gather_to(
    collective: &mut Collective,
    input: Typed,
    output: Typed,
    root: Option<usize>,
) -> Result {
    let gets_result = root.is_none_or(|root| root == collective.rank);
    let parts = gets_result.then(|| parts(collective, output)).transpose()?;
    let input = match &parts {
        Some(parts) if input.0.value() == abi::IN_PLACE => parts.of(collective.rank),
        _ => data(collective, input)?,
    };
    match (root, &parts) {
        (None, Some(parts)) => collective.gather_all(&input, parts),
        _ => collective.gather(&input, parts.as_ref(), root.unwrap_or(0)),
    }
    Ok(())
}

pub extern "C" fn gather<C: Count>(
    input: Address,
    input_count: C,
    input_datatype: Handle,
    output: Address,
    count: C,
    datatype: Handle,
    root: c_int,
    communicator: Handle,
) -> c_int {
    run(communicator, |collective| {
        let (input, root) = (
            (input, input_count.into(), input_datatype),
            collective.root(root)?,
        );
        gather_to(
            collective,
            input,
            (output, count.into(), datatype),
            Some(root),
        )
    })
}

pub extern "C" fn gather_all<C: Count>(
    input: Address,
    input_count: C,
    input_datatype: Handle,
    output: Address,
    count: C,
    datatype: Handle,
    communicator: Handle,
) -> c_int {
    run(communicator, |collective| {
        let input = (input, input_count.into(), input_datatype);
        gather_to(collective, input, (output, count.into(), datatype), None)
    })
}
