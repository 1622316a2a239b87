//! Start and end, time, versions and memory.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::time::Instant;

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};
use tensorway::{CloseError, Mappable};

use crate::abi::{self, Handle};
use crate::boundary::{self, Address, Array, Out, Phase, anytime, enter, required};
use crate::collective::Collective;
use crate::failure::{self, fail};

pub extern "C" fn init(_count: *mut c_void, _arguments: *mut c_void) -> c_int {
    anytime(|| boundary::start(abi::THREAD_SINGLE))
}

pub extern "C" fn init_thread(
    _count: *mut c_void,
    _arguments: *mut c_void,
    wanted: c_int,
    provided: Out<c_int>,
) -> c_int {
    anytime(|| {
        let level = [
            abi::THREAD_SINGLE,
            abi::THREAD_FUNNELED,
            abi::THREAD_SERIALIZED,
        ]
        .into_iter()
        .find(|&level| level >= wanted)
        .unwrap_or(abi::THREAD_MULTIPLE);
        required(provided)?.set(level);
        boundary::start(level)
    })
}

pub extern "C" fn finalize() -> c_int {
    let code = enter(abi::COMM_WORLD, |library| {
        // Closing has a deadline, and other ranks may take any time to get here.
        let mut everyone = Collective::new(library, abi::COMM_WORLD)?;
        everyone.barrier();
        let met = everyone.end();
        let deadline = Instant::now() + library.endpoint.config().close_timeout;
        let closed = library.endpoint.close_in_place(Some(deadline));
        met.and(closed.map_err(|error| match error {
            CloseError::Undelivered(error) => error.into(),
            _ => fail!(ERR_OTHER, "{error}"),
        }))
    });
    code.max(anytime(boundary::finish))
}

pub extern "C" fn abort(_communicator: Handle, code: c_int) -> c_int {
    failure::abort(code, &format!("MPI_Abort was called with code {code}"))
}

/// Gives a value that needs no library.
pub fn answer<T>(out: Out<T>, value: T) -> c_int {
    anytime(|| required(out).map(|out| out.set(value)))
}

pub extern "C" fn initialized(flag: Out<c_int>) -> c_int {
    answer(flag, (boundary::phase() != Phase::Unstarted).into())
}

pub extern "C" fn finalized(flag: Out<c_int>) -> c_int {
    answer(flag, (boundary::phase() == Phase::Finished).into())
}

pub extern "C" fn query_thread(level: Out<c_int>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        required(level).map(|out| out.set(library.thread_level))
    })
}

pub extern "C" fn is_thread_main(flag: Out<c_int>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let is_main = std::thread::current().id() == library.main_thread;
        required(flag).map(|out| out.set(is_main.into()))
    })
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub extern "C" fn wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub extern "C" fn wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

pub extern "C" fn get_version(major: Out<c_int>, minor: Out<c_int>) -> c_int {
    answer(major, abi::VERSION).max(answer(minor, abi::SUBVERSION))
}

pub extern "C" fn abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> c_int {
    answer(major, abi::ABI_VERSION).max(answer(minor, abi::ABI_SUBVERSION))
}

pub extern "C" fn get_library_version(text: Array<Cell<u8>>, length: Out<c_int>) -> c_int {
    let version = concat!("Tensorway ", env!("CARGO_PKG_VERSION")).as_bytes();
    anytime(|| {
        required(length)?.set(text.write_text(version, abi::MAX_LIBRARY_VERSION_STRING)?);
        Ok(())
    })
}

pub extern "C" fn get_processor_name(text: Array<Cell<u8>>, length: Out<c_int>) -> c_int {
    anytime(|| {
        let system = rustix::system::uname();
        let name = system.nodename().to_bytes();
        required(length)?.set(text.write_text(name, abi::MAX_PROCESSOR_NAME)?);
        Ok(())
    })
}

pub extern "C" fn alloc_mem(bytes: isize, _info: Handle, base: Out<usize>) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let base = required(base)?;
        let bytes = usize::try_from(bytes).map_err(|_| fail!(ERR_ARG, "the size is negative"))?;
        let mut memory = Mappable::zeroed(bytes).map_err(|error| fail!(ERR_NO_MEM, "{error}"))?;
        base.set(<[u8]>::as_mut_ptr(&mut memory).expose_provenance());
        library.allocations.insert(base.get(), memory);
        Ok(())
    })
}

pub extern "C" fn free_mem(base: Address) -> c_int {
    enter(abi::COMM_SELF, |library| {
        let freed = library.allocations.remove(&base.value()).map(drop);
        freed.ok_or_else(|| fail!(ERR_BASE, "the address is not from MPI_Alloc_mem"))
    })
}
