//! The structs that address a message, and those that describe one.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use tensorway::{DType, Description, Envelope, Method, Outgoing, Pattern, Status};

use crate::arguments::{array, required, unknown_flags};
use crate::connection::tw_peer;
use crate::dlpack::Tensor;
use crate::error::{Outcome, invalid};
use crate::names::{find_peer, name_peer};

/// The most dimensions that a shape has.
pub const TW_DIMENSIONS_MAX: usize = 8;
/// The most bytes that a name or user header has.
pub const TW_HEADER_BYTES_MAX: usize = 512;
/// Room for the longest header, and a zero byte.
pub const TW_HEADER_ROOM: usize = TW_HEADER_BYTES_MAX + 1;

const _: () = assert!(TW_DIMENSIONS_MAX == tensorway::DIMENSIONS_MAX);
const _: () = assert!(TW_HEADER_BYTES_MAX == tensorway::HEADER_BYTES_MAX);

/// In tw_outgoing: the send completes only once a receive has matched it.
pub const TW_SYNCHRONOUS: u32 = 1 << 0;
/// In tw_outgoing: the message is marked as failed, with the code in `failure`.
pub const TW_FAILED: u32 = 1 << 1;
/// In tw_pattern: `source` is not read.
pub const TW_ANY_SOURCE: u32 = 1 << 2;
/// In tw_pattern: `tag` is not read.
pub const TW_ANY_TAG: u32 = 1 << 3;

/// The type of a tensor's elements. It is passed as a uint32_t.
#[repr(u32)]
#[allow(dead_code, reason = "it names the wire codes for C")]
pub enum tw_dtype {
    /// The message is no tensor.
    TW_DTYPE_NONE,
    TW_DTYPE_F64,
    TW_DTYPE_F32,
    TW_DTYPE_F16,
    TW_DTYPE_BF16,
    TW_DTYPE_F8E4M3,
    TW_DTYPE_F8E5M2,
    TW_DTYPE_I64,
    TW_DTYPE_I32,
    TW_DTYPE_I16,
    TW_DTYPE_I8,
    TW_DTYPE_U64,
    TW_DTYPE_U32,
    TW_DTYPE_U16,
    TW_DTYPE_U8,
    TW_DTYPE_BOOL,
}

const _: () = assert!(tw_dtype::TW_DTYPE_BOOL as usize == DType::ALL.len());

pub(crate) fn read_dtype(code: u32) -> Outcome<DType> {
    let dtype = DType::ALL.into_iter().find(|&dtype| dtype as u32 == code);
    dtype.ok_or_else(|| invalid(format_args!("{code} is not a dtype")))
}

/// What travels ahead of a message's bytes.
#[repr(C)]
pub struct tw_description {
    /// A tw_dtype. With TW_DTYPE_NONE the shape is not read.
    pub dtype: u32,
    /// How many entries the shape has. None is a scalar.
    pub dimensions: u32,
    /// The dimensions, outermost first. With the dtype they must give the message's length.
    pub shape: *const u64,
    /// A name, or any other bytes.
    pub header: *const c_void,
    /// The header's length.
    pub header_bytes: usize,
}

/// Where a message goes, and what its envelope says. Fields that are zero ask for nothing.
#[repr(C)]
pub struct tw_outgoing {
    /// The receiver.
    pub peer: tw_peer,
    /// What receives select by.
    pub tag: u64,
    /// Messages match only within a context. Contexts need no opening.
    pub context: u32,
    /// TW_SYNCHRONOUS and TW_FAILED.
    pub flags: u32,
    /// What the receiver can learn before it chooses a buffer, or null.
    pub description: *const tw_description,
    /// The code for TW_FAILED.
    pub failure: u32,
}

/// Which messages a receive, probe or claim takes.
#[repr(C)]
pub struct tw_pattern {
    /// The sender.
    pub source: tw_peer,
    /// The tag.
    pub tag: u64,
    /// The one context to look in.
    pub context: u32,
    /// TW_ANY_SOURCE and TW_ANY_TAG.
    pub flags: u32,
}

/// How a message's bytes travel, from the slowest way for a large one to the fastest.
#[repr(u32)]
#[derive(Clone, Copy, Default)]
pub enum tw_method {
    /// With the envelope.
    #[default]
    TW_METHOD_EAGER,
    /// In frames, once the receiver has granted them.
    TW_METHOD_CHUNKS,
    /// Through the link's buffers, with both sides copying at once.
    TW_METHOD_PIPELINED,
    /// The sender writes into the receiver's buffer.
    TW_METHOD_WRITE,
    /// The receiver reads from the sender's buffer.
    TW_METHOD_READ,
    /// The two sides share the one copy.
    TW_METHOD_SHARED,
    /// In chunks through slots of host memory, because one end or both are on a device.
    TW_METHOD_STAGED,
    /// In chunks through device memory that the sender has exported.
    TW_METHOD_OUTBOX,
    /// By one device copy, within one endpoint.
    TW_METHOD_LOCAL,
    /// By a NIC, straight from or into device memory.
    TW_METHOD_DIRECT,
}

/// The message that a request sent or matched. It is all zeros where there is none.
#[repr(C)]
#[derive(Default)]
pub struct tw_status {
    /// The other side.
    pub peer: tw_peer,
    /// The message's tag.
    pub tag: u64,
    /// The bytes that the sender gave, even if fewer fitted.
    pub length: u64,
    /// The message's context.
    pub context: u32,
    /// How the bytes travelled.
    pub method: tw_method,
    /// TW_FAILED, if the sender marked it so.
    pub flags: u32,
    /// The code for TW_FAILED.
    pub failure: u32,
}

/// What a probe or a claim learns about a message. The arrays' unused entries are not written.
#[repr(C)]
pub struct tw_envelope {
    /// Its source, tag and length.
    pub status: tw_status,
    /// A tw_dtype.
    pub dtype: u32,
    /// How many entries of the shape are used.
    pub dimensions: u32,
    /// The dimensions, outermost first.
    pub shape: [u64; TW_DIMENSIONS_MAX],
    /// The header's length.
    pub header_bytes: usize,
    /// The name or header. A zero byte follows it.
    pub header: [c_char; TW_HEADER_ROOM],
}

/// Converts `to`. A `tensor` gives the dtype and shape, unless `to` has its own.
///
/// # Safety
///
/// Its description is null, or is as its fields' comments say.
#[inline(always)]
pub(crate) unsafe fn read_outgoing<'a>(
    to: Option<&tw_outgoing>,
    tensor: Option<&Tensor>,
    room: &'a mut Option<Description>,
) -> Outcome<Outgoing<'a>> {
    let to = required(to, "to")?;
    let mut outgoing = Outgoing::new(find_peer(to.peer), to.tag).context(to.context);
    if to.flags != 0 {
        if to.flags & !(TW_SYNCHRONOUS | TW_FAILED) != 0 {
            return Err(unknown_flags(to.flags));
        }
        outgoing.synchronous = to.flags & TW_SYNCHRONOUS != 0;
        outgoing.failure = (to.flags & TW_FAILED != 0).then_some(to.failure);
    }
    if !to.description.is_null() || tensor.is_some() {
        // SAFETY: the caller's.
        let description = unsafe { read_description(to.description.as_ref(), tensor) }?;
        outgoing.description = Some(room.insert(description));
    }
    Ok(outgoing)
}

/// # Safety
///
/// As for [`read_outgoing`].
#[inline(never)]
unsafe fn read_description(
    given: Option<&tw_description>,
    tensor: Option<&Tensor>,
) -> Outcome<Description> {
    let description = match (given.filter(|it| it.dtype != 0), tensor) {
        (Some(given), _) => {
            // SAFETY: the caller's.
            let shape = unsafe { array(given.shape, given.dimensions as usize, "shape") }?;
            Description::tensor(read_dtype(given.dtype)?, shape)?
        }
        (None, Some(tensor)) => Description::tensor(tensor.dtype, &tensor.shape)?,
        (None, None) => Description::default(),
    };
    let Some(given) = given else {
        return Ok(description);
    };
    // SAFETY: the caller's.
    let header = unsafe { array(given.header.cast::<u8>(), given.header_bytes, "header") }?;
    Ok(description.named(header)?)
}

#[inline(always)]
pub(crate) fn read_pattern(from: Option<&tw_pattern>) -> Outcome<Pattern> {
    let from = required(from, "from")?;
    if from.flags & !(TW_ANY_SOURCE | TW_ANY_TAG) != 0 {
        return Err(unknown_flags(from.flags));
    }
    Ok(Pattern {
        context: from.context,
        source: (from.flags & TW_ANY_SOURCE == 0).then(|| find_peer(from.source)),
        tag: (from.flags & TW_ANY_TAG == 0).then_some(from.tag),
    })
}

impl From<Pattern> for tw_pattern {
    fn from(pattern: Pattern) -> Self {
        Self {
            source: pattern.source.map_or(0, name_peer),
            tag: pattern.tag.unwrap_or(0),
            context: pattern.context,
            flags: pattern.source.map_or(TW_ANY_SOURCE, |_| 0)
                | pattern.tag.map_or(TW_ANY_TAG, |_| 0),
        }
    }
}

impl From<Method> for tw_method {
    #[inline]
    fn from(method: Method) -> Self {
        match method {
            Method::Eager => Self::TW_METHOD_EAGER,
            Method::Chunks => Self::TW_METHOD_CHUNKS,
            Method::Pipelined => Self::TW_METHOD_PIPELINED,
            Method::Write => Self::TW_METHOD_WRITE,
            Method::Read => Self::TW_METHOD_READ,
            Method::Shared => Self::TW_METHOD_SHARED,
            Method::Staged => Self::TW_METHOD_STAGED,
            Method::Direct => Self::TW_METHOD_DIRECT,
            Method::Outbox => Self::TW_METHOD_OUTBOX,
            Method::Local => Self::TW_METHOD_LOCAL,
        }
    }
}

impl From<Status> for tw_status {
    #[inline]
    fn from(status: Status) -> Self {
        Self {
            peer: name_peer(status.peer),
            tag: status.tag,
            length: status.length,
            context: status.context,
            method: status.method.into(),
            flags: status.failure.map_or(0, |_| TW_FAILED),
            failure: status.failure.unwrap_or(0),
        }
    }
}

/// Writes only the entries that are used, because a plain message should not pay for 600 bytes.
#[inline(always)]
pub(crate) fn write_envelope(output: &mut MaybeUninit<tw_envelope>, envelope: &Envelope) {
    let (output, description) = (output.as_mut_ptr(), &envelope.description);
    let (shape, header) = (description.shape(), description.header());
    // SAFETY: each write is within a field, because the arrays have the description's limits.
    unsafe {
        (&raw mut (*output).status).write(envelope.status.into());
        (*output).dtype = description.dtype().map_or(0, |dtype| dtype as u32);
        (*output).dimensions = shape.len() as u32;
        (*output).header_bytes = header.len();
        (*output).header[header.len()] = 0;
        if !(shape.is_empty() && header.is_empty()) {
            (&raw mut (*output).shape)
                .cast::<u64>()
                .copy_from(shape.as_ptr(), shape.len());
            (&raw mut (*output).header)
                .cast::<u8>()
                .copy_from(header.as_ptr(), header.len());
        }
    }
}
