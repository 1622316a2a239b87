//! Reading and writing a status.

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::{self, Count, Handle, Status};
use crate::boundary::{Out, anytime, enter, required};
use crate::datatype::too_large;

pub const SOURCE: u8 = 0;
pub const TAG: u8 = 1;
pub const ERROR: u8 = 2;
pub const CANCELLED: u8 = 3;

fn field<const FIELD: u8>(status: &Status) -> &Cell<c_int> {
    [
        &status.source,
        &status.tag,
        &status.error,
        &status.cancelled,
    ][usize::from(FIELD)]
}

pub extern "C" fn get<const FIELD: u8>(status: Option<&Status>, value: Out<c_int>) -> c_int {
    anytime(|| {
        required(value)?.set(field::<FIELD>(required(status)?).get());
        Ok(())
    })
}

pub extern "C" fn set<const FIELD: u8>(status: Option<&Status>, value: c_int) -> c_int {
    anytime(|| required(status).map(|it| field::<FIELD>(it).set(value)))
}

pub extern "C" fn get_count<C: Count>(
    status: Option<&Status>,
    datatype: Handle,
    count: Out<C>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let (bytes, size) = (
            required(status)?.bytes(),
            library.datatypes.get(datatype)?.size(),
        );
        let whole = bytes.is_multiple_of(size).then(|| bytes / size.max(1));
        required(count).map(|out| out.set(C::or_undefined(whole)))
    })
}

pub extern "C" fn get_elements<C: Count>(
    status: Option<&Status>,
    datatype: Handle,
    count: Out<C>,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let signature = &library.datatypes.get(datatype)?.signature;
        let elements = signature.elements_in(required(status)?.bytes());
        required(count).map(|out| out.set(C::or_undefined(elements)))
    })
}

pub extern "C" fn set_elements<C: Count>(
    status: Option<&Status>,
    datatype: Handle,
    count: C,
) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let signature = &library.datatypes.get(datatype)?.signature;
        let bytes = signature.bytes_of(count.checked()?).ok_or_else(too_large)?;
        required(status).map(|it| it.set_bytes(bytes))
    })
}
