//! Lends a slice to the engine for the length of a blocking call.

use bytemuck::Pod;

use super::{Buffer, Region};

/// Proof that the engine has given a borrowed buffer back.
pub(crate) struct Returned(());

impl From<Buffer> for Returned {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        std::mem::forget(buffer);
        Self(())
    }
}

/// Runs `call` with a buffer for `elements`, which it must hand back.
#[inline(always)]
pub(crate) fn lend<T: Pod, R>(elements: &[T], call: impl FnOnce(Buffer) -> (Returned, R)) -> R {
    // SAFETY: the borrow outlasts the buffer, which is only read.
    with(unsafe { Region::of(elements, false) }, call)
}

/// Runs `call` with a writable buffer for `elements`, which it must hand back.
#[inline(always)]
pub(crate) fn lend_mut<T: Pod, R>(
    elements: &mut [T],
    call: impl FnOnce(Buffer) -> (Returned, R),
) -> R {
    // SAFETY: the exclusive borrow outlasts the buffer.
    with(unsafe { Region::of(&raw mut *elements, true) }, call)
}

#[inline(always)]
fn with<R>(region: Region, call: impl FnOnce(Buffer) -> (Returned, R)) -> R {
    /// Unwinding would end the borrow while the engine still has its address.
    struct AbortOnUnwind;

    impl Drop for AbortOnUnwind {
        fn drop(&mut self) {
            std::process::abort();
        }
    }

    let guard = AbortOnUnwind;
    let (Returned(()), result) = call(Buffer::new(Region {
        is_borrowed: true,
        ..region
    }));
    std::mem::forget(guard);
    result
}
