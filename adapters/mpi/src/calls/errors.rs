//! Error handlers, classes and strings. An error's code is its class.

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::{self, Handle};
use crate::boundary::{Array, Callback, Out, anytime, enter, required};
use crate::failure::{Failure, Handler, Result, describe, fail};
use crate::library::Library;

fn class_of(code: c_int) -> Result<c_int> {
    let is_known = (abi::SUCCESS..=abi::ERR_ABI).contains(&code);
    let class = is_known.then_some(code);
    class.ok_or_else(|| fail!(ERR_ARG, "{code} is no error code"))
}

fn handler(library: &Library, handle: Handle) -> Result<Handler> {
    let found = library.handlers.iter().find(|it| it.handle() == handle);
    (found.copied()).ok_or_else(|| fail!(ERR_ERRHANDLER, "{handle:#x} is no error handler"))
}

pub extern "C" fn error_class(code: c_int, class: Out<c_int>) -> c_int {
    anytime(|| {
        required(class)?.set(class_of(code)?);
        Ok(())
    })
}

pub extern "C" fn error_string(code: c_int, text: Array<Cell<u8>>, length: Out<c_int>) -> c_int {
    anytime(|| {
        let description = describe(class_of(code)?).as_bytes();
        required(length)?.set(text.write_text(description, abi::MAX_ERROR_STRING)?);
        Ok(())
    })
}

pub extern "C" fn create_handler(callback: Option<Callback>, made: Out<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let new = Handler::User(required(callback)?);
        required(made)?.set(new.handle());
        library.handlers.retain(|it| it.handle() != new.handle());
        library.handlers.push(new);
        Ok(())
    })
}

pub extern "C" fn free_handler(handle: Out<Handle>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let handle = required(handle)?;
        handler(library, handle.get()).map(|_| handle.set(abi::ERRHANDLER_NULL))
    })
}

pub extern "C" fn set_handler(communicator: Handle, handle: Handle) -> c_int {
    enter(communicator, |library| {
        let communicator = library.communicators.get(communicator)?;
        handler(library, handle).map(|it| communicator.handler.set(it))
    })
}

pub extern "C" fn get_handler(communicator: Handle, handle: Out<Handle>) -> c_int {
    enter(communicator, |library| {
        let current = library.communicators.get(communicator)?.handler.get();
        required(handle).map(|out| out.set(current.handle()))
    })
}

pub extern "C" fn call_handler(communicator: Handle, code: c_int) -> c_int {
    let mut failure = None;
    let outcome = enter(communicator, |library| {
        let raised = Failure::new(code, || format!("the program raised code {code}"));
        failure = Some(raised.on(library.communicators.get(communicator)?));
        Ok(())
    });
    failure.map(Failure::raise);
    outcome
}
