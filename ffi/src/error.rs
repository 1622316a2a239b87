//! Result codes, each thread's last error, and the barrier that panics stop at.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char};
use std::fmt::Display;
use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use tensorway::flow::Failure;
use tensorway::{BootstrapError, CloseError, Error, LayoutError, LeaseError, Refused, SetupError};

use crate::arguments::write_sized;
use crate::connection::{tw_cause, tw_peer};
use crate::names::name_peer;

const MESSAGE_BYTES_MAX: usize = 511;

/// How a call ended.
#[repr(i32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum tw_result {
    /// Success.
    TW_OK = 0,
    /// A call that never waits has nothing yet. It is no error, and has no message.
    TW_AGAIN = 1,
    /// A pointer is null, or a value makes no sense.
    TW_ERROR_ARGUMENT = -1,
    /// A handle is zero, spent, of another kind, or another endpoint's.
    TW_ERROR_HANDLE = -2,
    /// The endpoint or the flow is inside another call.
    TW_ERROR_BUSY = -3,
    /// A table or a pool is full. The message names the limit.
    TW_ERROR_FULL = -4,
    /// The system refused memory or a descriptor.
    TW_ERROR_SYSTEM = -5,
    /// A job was not joined, or a connection was not made.
    TW_ERROR_SETUP = -6,
    /// The peer has not connected yet.
    TW_ERROR_NOT_CONNECTED = -7,
    /// The endpoint has been closed.
    TW_ERROR_CLOSING = -8,
    /// The buffer may not be written.
    TW_ERROR_READ_ONLY = -9,
    /// This release does not know the tensor's device, dtype or version, or a setting. Or there is
    /// no driver, or the buffer's GPU was not added.
    TW_ERROR_UNSUPPORTED = -10,
    /// The message was longer than the buffer, which holds its start.
    TW_ERROR_TRUNCATED = -11,
    /// The message ended inside an element of a scattered buffer.
    TW_ERROR_SPLIT_ELEMENT = -12,
    /// The sender marked the message as failed, or an op has failed.
    TW_ERROR_FAILED = -13,
    /// The receiver rejected the message.
    TW_ERROR_REJECTED = -14,
    /// The deadline passed.
    TW_ERROR_TIMED_OUT = -15,
    /// The request was withdrawn, and left no trace.
    TW_ERROR_CANCELLED = -16,
    /// This side took its buffer back before the peer had answered.
    TW_ERROR_ABANDONED = -17,
    /// The peer gave up its side of the transfer.
    TW_ERROR_ABORTED = -18,
    /// The connection to a peer is over.
    TW_ERROR_PEER_LOST = -19,
    /// A close cannot vouch that every completed send was delivered.
    TW_ERROR_UNDELIVERED = -20,
    /// A fault in Tensorway. If the call had an endpoint, that has been destroyed.
    TW_ERROR_INTERNAL = -21,
    /// A GPU or its driver has failed. The message has the driver's code.
    TW_ERROR_DEVICE = -22,
}

use tw_result::*;

/// The particulars of an error. Those that do not apply are zero.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_error {
    /// What the call returned.
    pub result: tw_result,
    /// Why the peer was lost.
    pub cause: tw_cause,
    /// The peer that it concerns.
    pub peer: tw_peer,
    /// The length of a message that was truncated, or that ended inside an element.
    pub length: u64,
    /// The code with which the sender marked the message as failed, or an op failed.
    pub failure: u32,
}

/// Why a call stops early. Unless that is `TW_AGAIN`, the last error has been recorded.
pub(crate) struct Stop(tw_result);

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

pub(crate) const AGAIN: Stop = Stop(TW_AGAIN);

// Neither has a destructor, so both still work in C++'s static destructors.
thread_local! {
    /// An engine's error is put into words only when somebody asks, unless the flag says that it has
    /// words of its own.
    static LAST: Cell<(tw_result, Option<Error>, bool)> = const { Cell::new((TW_OK, None, false)) };
    static MESSAGE: RefCell<[u8; MESSAGE_BYTES_MAX + 1]> = const { RefCell::new([0; _]) };
}

fn set_message(message: impl Display) {
    MESSAGE.with_borrow_mut(|text| {
        let mut room = &mut text[..MESSAGE_BYTES_MAX];
        // A longer message is cut, after a whole character.
        let _ = write!(room, "{message}");
        let written = MESSAGE_BYTES_MAX - room.len();
        let end = str::from_utf8(&text[..written]).map_or_else(|cut| cut.valid_up_to(), str::len);
        text[end] = 0;
    });
}

#[cold]
#[inline(never)]
pub(crate) fn fail(result: tw_result, message: impl Display) -> Stop {
    set_message(message);
    LAST.set((result, None, true));
    Stop(result)
}

#[inline]
pub(crate) fn invalid(message: impl Display) -> Stop {
    fail(TW_ERROR_ARGUMENT, message)
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Outcome) -> tw_result {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => TW_OK,
        Ok(Err(Stop(result))) => result,
        Err(payload) => record_panic(payload),
    }
}

#[cold]
fn record_panic(payload: Box<dyn Any + Send>) -> tw_result {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref().copied()).unwrap_or("");
    fail(
        TW_ERROR_INTERNAL,
        format_args!("a fault in Tensorway: {text}"),
    )
    .0
}

impl From<Error> for Stop {
    #[cold]
    #[inline(never)]
    fn from(error: Error) -> Self {
        let result = match error {
            Error::StalePeer(_) => {
                let message = "the peer handle is zero, or its slot now serves another peer";
                return fail(TW_ERROR_HANDLE, message);
            }
            Error::StaleRequest | Error::OtherFlow => TW_ERROR_HANDLE,
            Error::Full { .. } => TW_ERROR_FULL,
            Error::BadLimit(_)
            | Error::TooManyDimensions(_)
            | Error::TooManyArguments(_)
            | Error::NoEndpoint
            | Error::HeaderTooLong(_)
            | Error::ShapeMismatch { .. } => TW_ERROR_ARGUMENT,
            Error::NotConnected(_) => TW_ERROR_NOT_CONNECTED,
            Error::ReadOnly => TW_ERROR_READ_ONLY,
            Error::NoDevice => TW_ERROR_UNSUPPORTED,
            Error::Unfit(_) => TW_ERROR_ARGUMENT,
            Error::Device(_) => TW_ERROR_DEVICE,
            Error::Closing => TW_ERROR_CLOSING,
            Error::Truncated { .. } => TW_ERROR_TRUNCATED,
            Error::SplitElement { .. } => TW_ERROR_SPLIT_ELEMENT,
            Error::Failed(_) | Error::Unfulfilled => TW_ERROR_FAILED,
            Error::Rejected => TW_ERROR_REJECTED,
            Error::TimedOut => TW_ERROR_TIMED_OUT,
            Error::Cancelled => TW_ERROR_CANCELLED,
            Error::Abandoned => TW_ERROR_ABANDONED,
            Error::Aborted(_) => TW_ERROR_ABORTED,
            Error::PeerLost { .. } => TW_ERROR_PEER_LOST,
            _ => TW_ERROR_SYSTEM,
        };
        LAST.set((result, Some(error), false));
        Self(result)
    }
}

impl<B> From<Refused<B>> for Stop {
    #[cold]
    fn from(Refused { buffer, reason }: Refused<B>) -> Self {
        drop(buffer);
        reason.into()
    }
}

impl From<Failure> for Stop {
    #[cold]
    #[inline(never)]
    fn from(failure: Failure) -> Self {
        if failure.is_undelivered() {
            return undelivered(failure.error(), failure);
        }
        let error = failure.error().unwrap_or(Error::Failed(failure.code()));
        let Self(result) = error.into();
        set_message(failure);
        LAST.set((result, Some(error), true));
        Self(result)
    }
}

/// The failure of a callback that has returned `returned`, which should be this thread's last error.
#[cold]
#[inline(never)]
pub(crate) fn last_failure(returned: i32) -> Failure {
    // SAFETY: it is a C string until the next error.
    let words = || unsafe { CStr::from_ptr(tw_error_message()) }.to_string_lossy();
    match LAST.get() {
        (result, ..) if result as i32 != returned => format!("it returned {returned}").into(),
        (_, Some(Error::Failed(code)), _) => Failure::new(words()).with_code(code),
        _ => Failure::new(words()),
    }
}

impl From<SetupError> for Stop {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Engine(error) => error.into(),
            SetupError::Cuda(error) => error.into(),
            SetupError::System(_)
            | SetupError::Bootstrap(BootstrapError::TooManyOpenFiles { .. }) => {
                fail(TW_ERROR_SYSTEM, error)
            }
            SetupError::NoLink(_) => fail(TW_ERROR_HANDLE, error),
            SetupError::TableMemory { .. }
            | SetupError::SmallFrames(_)
            | SetupError::LinkDescriptor(_) => invalid(error),
            SetupError::NoKey => {
                let message = "listening and connecting need a key that both sides know: set \
                    `key` or `key_file` in tw_config";
                fail(TW_ERROR_SETUP, message)
            }
            _ => fail(TW_ERROR_SETUP, error),
        }
    }
}

impl From<CloseError> for Stop {
    fn from(error: CloseError) -> Self {
        Failure::from(error).into()
    }
}

fn undelivered(loss: Option<Error>, words: Failure) -> Stop {
    let stop = fail(TW_ERROR_UNDELIVERED, words);
    if loss.is_some() {
        LAST.set((TW_ERROR_UNDELIVERED, loss, true));
    }
    stop
}

impl From<LeaseError> for Stop {
    fn from(error: LeaseError) -> Self {
        match error {
            LeaseError::Exhausted { .. } => fail(TW_ERROR_FULL, error),
            LeaseError::System(error) => error.into(),
            _ => invalid(error),
        }
    }
}

impl<M> From<LayoutError<M>> for Stop {
    fn from(error: LayoutError<M>) -> Self {
        invalid(error.reason)
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::InvalidInput => invalid(error),
            _ => fail(TW_ERROR_SYSTEM, error),
        }
    }
}

/// Describes this thread's last error, or is empty. The text lasts until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn tw_error_message() -> *const c_char {
    if let (_, Some(error), false) = LAST.get() {
        set_message(error);
    }
    MESSAGE.with(|text| text.as_ptr().cast())
}

/// Gives the particulars of this thread's last error. `size` is `sizeof *error`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_last_error(
    error: *mut MaybeUninit<tw_error>,
    size: usize,
) -> tw_result {
    let (result, last, _) = LAST.get();
    let mut details = tw_error {
        result,
        cause: tw_cause::TW_CAUSE_NONE,
        peer: 0,
        length: 0,
        failure: 0,
    };
    match last {
        Some(Error::PeerLost { peer, cause }) => {
            (details.peer, details.cause) = (name_peer(peer), cause.into());
        }
        Some(Error::Aborted(peer) | Error::NotConnected(peer)) => details.peer = name_peer(peer),
        Some(Error::Truncated { length, .. } | Error::SplitElement { length, .. }) => {
            details.length = length;
        }
        Some(Error::Failed(code)) => details.failure = code,
        _ => {}
    }
    // SAFETY: the caller has given its size.
    call(|| unsafe { write_sized(error, size, details) })
}
