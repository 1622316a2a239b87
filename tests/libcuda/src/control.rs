//! What only the stand-in has: counters and injected errors.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::sync::{Mutex, MutexGuard};

use crate::driver::Driver;
use crate::status::{Result, Status};

struct Injection {
    /// The start of the names of the calls that it applies to.
    prefix: String,
    skip: u64,
    status: Status,
    is_sticky: bool,
}

struct Control {
    counters: BTreeMap<&'static str, u64>,
    injection: Option<Injection>,
}

fn control() -> MutexGuard<'static, Control> {
    static CONTROL: Mutex<Control> = Mutex::new(Control {
        counters: BTreeMap::new(),
        injection: None,
    });
    CONTROL.lock().expect("a panic in a C call aborts")
}

pub fn count(name: &'static str, amount: u64) {
    *control().counters.entry(name).or_default() += amount;
}

/// Notes something whose effect the reference leaves undefined.
pub fn undefined(what: &str) {
    eprintln!("libcuda stand-in: undefined behaviour: {what}");
    count("undefined", 1);
}

/// Counts a call, and fails it if it is the one that was to fail.
pub fn enter(name: &'static str) -> Result {
    count(name, 1);
    // These only change the thread's own state, and cannot fail for valid arguments.
    let is_exempt = matches!(
        name,
        "cuCtxPushCurrent" | "cuCtxPopCurrent" | "cuThreadExchangeStreamCaptureMode"
    );
    let is_due = |it: &mut Injection| {
        if is_exempt || !name.starts_with(&it.prefix) {
            return false;
        }
        it.skip = it.skip.wrapping_sub(1);
        it.skip == u64::MAX
    };
    let Some(injection) = control().injection.take_if(is_due) else {
        return Ok(());
    };
    count("injected", 1);
    if injection.is_sticky {
        standInFault(injection.status);
    }
    Err(injection.status)
}

/// The sum of the counters whose names start with `prefix`, which are then cleared if asked.
#[unsafe(no_mangle)]
unsafe extern "C" fn standInCount(prefix: *const c_char, clears: bool) -> u64 {
    // SAFETY: the caller passes a C string.
    let prefix = unsafe { CStr::from_ptr(prefix) }.to_string_lossy();
    let mut control = control();
    let counters = control
        .counters
        .iter_mut()
        .filter(|(name, _)| name.starts_with(&*prefix));
    counters
        .map(|(_, count)| {
            if clears {
                std::mem::take(count)
            } else {
                *count
            }
        })
        .sum()
}

/// Fails one call whose name starts with `prefix`, after `skip` others. Status 0 calls it off.
#[unsafe(no_mangle)]
unsafe extern "C" fn standInFail(
    prefix: *const c_char,
    skip: u64,
    status: Status,
    is_sticky: bool,
) {
    // SAFETY: the caller passes a C string.
    let prefix = unsafe { CStr::from_ptr(prefix) }.to_string_lossy().into();
    control().injection = (status != 0).then_some(Injection {
        prefix,
        skip,
        status,
        is_sticky,
    });
}

/// Ends all work in every context, as a faulting kernel does in its own.
#[unsafe(no_mangle)]
extern "C" fn standInFault(status: Status) {
    let contexts = Vec::from_iter(Driver::lock().contexts.values().cloned());
    contexts.iter().for_each(|context| context.poison(status));
}

/// How many contexts, streams, events, modules and mappings exist.
#[unsafe(no_mangle)]
extern "C" fn standInObjects() -> u64 {
    let driver = Driver::lock();
    let streams = driver
        .streams
        .values()
        .filter(|it| it.is_explicit())
        .count();
    let others = driver.contexts.len() + driver.events.len() + driver.modules.len();
    (streams + others + driver.mappings.len()) as u64
}
