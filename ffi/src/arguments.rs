//! Pointers, arrays and structs of other sizes, checked as far as they can be.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use tensorway::Region;

use crate::error::tw_result::TW_ERROR_UNSUPPORTED;
use crate::error::{Outcome, Stop, fail, invalid};

#[cold]
#[inline(never)]
fn null(name: &str) -> Stop {
    invalid(format_args!("`{name}` is null"))
}

#[inline]
pub(crate) fn required<T>(pointer: Option<T>, name: &str) -> Outcome<T> {
    pointer.ok_or_else(|| null(name))
}

/// Writes an output that the caller may have declined.
#[inline]
pub(crate) fn give<T>(output: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(output) = output {
        output.write(value);
    }
}

#[inline]
fn start_of<T>(start: *const T, count: usize, name: &str) -> Outcome<NonNull<T>> {
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(invalid("a length is more than memory can hold"));
    }
    match NonNull::new(start.cast_mut()) {
        Some(start) => Ok(start),
        None if count == 0 => Ok(NonNull::dangling()),
        None => Err(null(name)),
    }
}

/// # Safety
///
/// Unless `start` is null, `count` elements are there for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    let start = start_of(start, count, name)?;
    // SAFETY: the caller's.
    Ok(unsafe { NonNull::slice_from_raw_parts(start, count).as_ref() })
}

/// # Safety
///
/// As for [`array`], and nothing else uses them.
#[inline]
pub(crate) unsafe fn array_mut<'a, T>(
    start: *mut T,
    count: usize,
    name: &str,
) -> Outcome<&'a mut [T]> {
    let start = start_of(start, count, name)?;
    // SAFETY: the caller's.
    Ok(unsafe { NonNull::slice_from_raw_parts(start, count).as_mut() })
}

/// # Safety
///
/// Unless `data` is null, as for [`Region::new`].
#[inline]
pub(crate) unsafe fn region(
    data: *const c_void,
    bytes: usize,
    is_writable: bool,
) -> Outcome<Region> {
    let start = start_of(data.cast::<u8>(), bytes, "data")?;
    // SAFETY: the caller's.
    Ok(unsafe { Region::new(start.as_ptr(), bytes, is_writable) })
}

/// # Safety
///
/// `start` is null, or a C string for `'a`.
pub(crate) unsafe fn c_string<'a>(start: *const c_char, name: &str) -> Outcome<&'a CStr> {
    let start = start_of(start, 1, name)?;
    // SAFETY: the caller's.
    Ok(unsafe { CStr::from_ptr(start.as_ptr()) })
}

/// # Safety
///
/// As for [`c_string`].
pub(crate) unsafe fn text<'a>(start: *const c_char, name: &str) -> Outcome<&'a str> {
    // SAFETY: the caller's.
    let text = unsafe { c_string(start, name) }?.to_str();
    text.map_err(|_| invalid(format_args!("`{name}` is not UTF-8")))
}

/// Writes as many of `items` as fit, and counts them all.
///
/// # Safety
///
/// As for [`array_mut`].
pub(crate) unsafe fn write_list<T>(
    items: impl Iterator<Item = T>,
    list: *mut MaybeUninit<T>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> Outcome {
    let count = required(count, "count")?;
    // SAFETY: the caller's.
    let mut places = unsafe { array_mut(list, capacity, "list") }?.iter_mut();
    count.write(items.fold(0, |count, item| {
        give(places.next(), item);
        count + 1
    }));
    Ok(())
}

/// Writes a report for a caller whose header may be older or newer. Newer fields are zero.
///
/// # Safety
///
/// Unless `output` is null, `size` bytes can be written there.
pub(crate) unsafe fn write_sized<T: Copy>(
    output: *mut MaybeUninit<T>,
    size: usize,
    value: T,
) -> Outcome {
    let output = required(NonNull::new(output), "the output")?.cast::<u8>();
    // SAFETY: neither side is touched past its size.
    unsafe {
        output.write_bytes(0, size);
        output.copy_from(NonNull::from(&value).cast(), size.min(size_of::<T>()));
    }
    Ok(())
}

/// Reads settings from a caller whose header may be older or newer. Fields that it does not have
/// keep their `defaults`, and those that this release does not have must be zero.
///
/// # Safety
///
/// `T` starts with a `usize`. Unless `input` is null, that many bytes are there, and are valid as
/// the fields of a `T`.
pub(crate) unsafe fn read_sized<T>(input: *const T, mut defaults: T, name: &str) -> Outcome<T> {
    let input = start_of(input.cast::<usize>(), 1, name)?;
    // SAFETY: the caller's.
    let size = unsafe { input.read() };
    // Anything else is a field that was never set, or would cut a pointer in two.
    if !(1..=4096).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
        return Err(invalid(format_args!(
            "`{name}` has a struct_size of {size}; set it to the struct's sizeof"
        )));
    }
    let (input, known) = (input.cast::<u8>(), size.min(size_of::<T>()));
    // SAFETY: the caller's.
    let unknown = unsafe { array(input.as_ptr().add(known), size - known, name) }?;
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(unknown_setting(name));
    }
    // SAFETY: the caller's, and both have `known` bytes.
    unsafe { input.copy_to(NonNull::from(&mut defaults).cast(), known) };
    Ok(defaults)
}

/// [`read_sized`] for a `config` that may be null.
///
/// # Safety
///
/// As for [`read_sized`].
pub(crate) unsafe fn read_or_default<T>(config: *const T, defaults: T) -> Outcome<T> {
    if config.is_null() {
        return Ok(defaults);
    }
    // SAFETY: the caller's.
    unsafe { read_sized(config, defaults, "config") }
}

#[cold]
pub(crate) fn unknown_setting(name: &str) -> Stop {
    let message = format_args!("`{name}` sets a field that this release does not know");
    fail(TW_ERROR_UNSUPPORTED, message)
}

#[cold]
pub(crate) fn unknown_flags(flags: u32) -> Stop {
    let message = format_args!("the flags {flags:#x} hold one that this call does not know");
    fail(TW_ERROR_UNSUPPORTED, message)
}
