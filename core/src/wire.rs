//! Frames as bytes. `docs/wire.md` has the tables.
//!
//! Decoding copies each field out once, so a peer that rewrites a frame in shared memory cannot
//! change a value after it has been checked. Descriptions and payloads are only ever copied.

use crate::description::ENCODED_BYTES_MAX;
use crate::link::{FRAME_BYTES_MIN, Method, Methods, TOKEN_BYTES_MAX, Token};
use crate::{Description, RequestId};

pub(crate) const VERSION: u32 = 1;

/// The most patterns in one [`Frame::Find`].
pub(crate) const FIND_MAX: usize = 32;

pub(crate) const HEADER_BYTES: usize = 40;
pub(crate) const PLAIN_BYTES_MAX: usize = 16;

pub(crate) const DATA_BYTES: usize = 24;

const _: () = assert!(HEADER_BYTES + ENCODED_BYTES_MAX + TOKEN_BYTES_MAX <= FRAME_BYTES_MIN);

pub(crate) mod kind {
    pub const SHORT: u8 = 1;
    pub const PLAIN: u8 = 2;
    pub const EAGER: u8 = 3;
    pub const ANNOUNCE: u8 = 4;
    pub const SHOW: u8 = 5;
    pub const MORE: u8 = 6;
    pub const CUT: u8 = 7;
    pub const GRANT: u8 = 8;
    pub const DATA: u8 = 9;
    pub const TAKE: u8 = 10;
    pub const CANCEL: u8 = 11;
    pub const WITHDRAWN: u8 = 12;
    pub const REJECT: u8 = 13;
    pub const ABORT: u8 = 14;
    pub const HELLO: u8 = 15;
    pub const CREDIT: u8 = 16;
    pub const STANDING: u8 = 17;
    pub const NEXT: u8 = 18;
    pub const FIND: u8 = 19;
    pub const LEAVING: u8 = 20;
    pub const BYE: u8 = 21;
    pub const OPEN: u8 = 22;
    pub const READY: u8 = 23;
    pub const EXPORT: u8 = 24;
    pub const IMPORTED: u8 = 25;
    pub const PLACED: u8 = 26;
    pub const FREED: u8 = 27;
    pub const DIRECT: u8 = 28;
}

/// A whole small message with nothing but a context and a tag: the fast path.
#[derive(Clone, Copy)]
pub(crate) struct Plain {
    pub context: u32,
    pub tag: u64,
}

impl Plain {
    #[inline]
    fn is_short(self) -> bool {
        self.context < 1 << 24 && self.tag < 1 << 32
    }

    #[inline]
    pub fn bytes(self) -> usize {
        if self.is_short() { 8 } else { PLAIN_BYTES_MAX }
    }

    /// Has `fill` write the payload, and then writes the header. A reader may be polling the
    /// header's cache line, and a store there would hold up the copy behind it.
    #[inline(always)]
    pub fn encode(self, room: &mut [u8], fill: impl FnOnce(&mut [u8])) {
        let (header, payload) = room.split_at_mut(self.bytes());
        fill(payload);
        let context = u64::from(self.context);
        if self.is_short() {
            let word = u64::from(kind::SHORT) | context << 8 | self.tag << 32;
            return header.copy_from_slice(&word.to_le_bytes());
        }
        header[..8].copy_from_slice(&(u64::from(kind::PLAIN) | context << 32).to_le_bytes());
        header[8..].copy_from_slice(&self.tag.to_le_bytes());
    }

    #[inline(always)]
    pub fn decode(frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(frame);
        let word = reader.u64()?;
        let plain = match word as u8 {
            kind::SHORT => Self {
                context: word as u32 >> 8,
                tag: word >> 32,
            },
            kind::PLAIN => Self {
                context: (word >> 32) as u32,
                tag: reader.u64()?,
            },
            _ => return None,
        };
        Some((plain, reader.0))
    }
}

/// Why an envelope is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The payload follows, here and in [`MORE`] frames. It spends credit.
    Eager,
    /// The payload waits for a grant, and the offer's token follows. It spends credit.
    Announce,
    /// The send is held, and this answers a question.
    Show {
        /// Which pattern of a [`Frame::Find`] it fits.
        pattern: u8,
        /// Whether no other send is shown.
        alone: bool,
    },
}

/// An envelope in full. The description follows, and then payload or token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub form: Form,
    pub context: u32,
    pub tag: u64,
    pub length: u64,
    pub send: RequestId,
    pub failure: Option<u32>,
    pub methods: Methods,
    /// The bytes are in device memory.
    pub is_on_device: bool,
    pub description_bytes: u16,
}

impl Header {
    /// Puts it and its description into `room`, after `fill` has put in what follows them.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn write(
        &self,
        description: Option<&Description>,
        room: &mut [u8],
        fill: impl FnOnce(&mut [u8]),
    ) {
        let (fields, rest) = room.split_at_mut(HEADER_BYTES);
        let (described, body) = rest.split_at_mut(self.description_bytes.into());
        fill(body);
        if let Some(description) = description {
            description.encode(described);
        }
        fields.copy_from_slice(self.encode().as_flattened());
    }

    #[inline]
    fn encode(&self) -> [[u8; 8]; HEADER_BYTES / 8] {
        let (kind, pattern, alone) = match self.form {
            Form::Eager => (kind::EAGER, 0, false),
            Form::Announce => (kind::ANNOUNCE, 0, false),
            Form::Show { pattern, alone } => (kind::SHOW, pattern, alone),
        };
        let flags = u8::from(self.failure.is_some())
            | u8::from(alone) << 1
            | u8::from(self.is_on_device) << 2;
        let first = first_word([kind, flags, pattern, self.methods.bits()], self.context);
        let last = u64::from(self.failure.unwrap_or(0)) | u64::from(self.description_bytes) << 32;
        [first, self.tag, self.length, self.send.to_bits(), last].map(u64::to_le_bytes)
    }

    #[inline]
    pub fn decode(frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(frame);
        let [kind, flags, pattern, methods] = reader.array()?;
        let alone = flags & 2 != 0;
        let header = Self {
            form: match kind {
                kind::EAGER => Form::Eager,
                kind::ANNOUNCE => Form::Announce,
                kind::SHOW => Form::Show { pattern, alone },
                _ => return None,
            },
            context: reader.u32()?,
            methods: Methods::from_bits(methods)?,
            is_on_device: flags & 4 != 0,
            tag: reader.u64()?,
            length: reader.u64()?,
            send: reader.id()?,
            failure: Some(reader.u32()?).filter(|_| flags & 1 != 0),
            description_bytes: reader.u32()?.try_into().ok()?,
        };
        Some((header, reader.0))
    }
}

/// Starts a frame with the next bytes of the eager message that is under way.
pub(crate) const MORE: [u8; 8] = (kind::MORE as u64).to_le_bytes();

/// Every frame starts with a kind, three bytes and a 32-bit number. Then come 64-bit words.
#[inline]
fn first_word(bytes: [u8; 4], number: u32) -> u64 {
    u64::from(u32::from_le_bytes(bytes)) | u64::from(number) << 32
}

/// An amount of room at a receiver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Credit {
    pub messages: u32,
    pub blocks: u32,
}

bitflags::bitflags! {
    /// What a sender that is out of credit holds. Empty while it holds nothing.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Standing: u8 {
        const SHOWN = 1;
        const UNSHOWN = 2;
        /// It wants to cancel sends that have been shown.
        const RETRACTING = 4;
    }
}

/// The receiver's leave to send a message's bytes.
#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub send: RequestId,
    pub receive: RequestId,
    /// How many bytes to send in all.
    pub total: u64,
    /// How far chunks may go for now. A later grant moves it on.
    pub window: u64,
    pub method: Method,
    pub token: Token,
}

/// A context, and one tag or any.
pub(crate) type Sought = (u32, Option<u64>);

/// Every frame but a [`Plain`] one, a [`Header`] and [`MORE`], without the bytes that follow its fields.
#[derive(Clone, Debug)]
pub(crate) enum Frame {
    /// The eager message that is under way gets no more bytes.
    Cut,
    Grant(Grant),
    /// Followed by granted bytes.
    Data {
        receive: RequestId,
        position: u64,
    },
    /// A shown send is matched, and now counts as announced.
    Take(RequestId),
    /// Asks to withdraw an announced send. No answer comes if it has been matched.
    Cancel(RequestId),
    Withdrawn(RequestId),
    Reject(RequestId),
    /// The other side of this request has given up.
    Abort(RequestId),
    Hello {
        version: u32,
        credit: Credit,
        /// It takes the frames of the device channels.
        has_channels: bool,
    },
    /// Also lets shown sends spend credit again and, with `retract`, be withdrawn.
    Credit {
        credit: Credit,
        retract: bool,
    },
    /// With `answered`, ends the answer to a question.
    Standing {
        standing: Standing,
        answered: bool,
    },
    /// Asks to be shown up to this many more held sends.
    Next(u32),
    /// Asks for the oldest shown send that fits each of the patterns that follow.
    Find,
    /// This side is closing, and matches nothing more.
    Leaving,
    /// This side's last frame, with how many eager messages it has read.
    Bye {
        read: u64,
    },
}

/// The most that a frame's fields take, with a token.
pub(crate) const FIELDS_BYTES_MAX: usize = HEADER_BYTES + TOKEN_BYTES_MAX;

/// The bytes of a frame's fields.
pub(crate) type Fields = heapless::Vec<u8, FIELDS_BYTES_MAX>;

const SOUGHT_BYTES: usize = 13;

/// The bytes that follow a [`Frame::Find`].
pub(crate) type Search = heapless::Vec<u8, { SOUGHT_BYTES * FIND_MAX }>;

/// Appends a pattern to a search.
pub(crate) fn push_sought(bytes: &mut Search, (context, tag): Sought) {
    bytes.extend(context.to_le_bytes());
    bytes.extend([u8::from(tag.is_some())]);
    bytes.extend(tag.unwrap_or(0).to_le_bytes());
}

/// One of the patterns of a search.
pub(crate) fn nth_sought(bytes: &Search, index: u8) -> Option<Sought> {
    let mut reader = Reader(bytes.get(usize::from(index) * SOUGHT_BYTES..)?);
    let (context, [has_tag], tag) = (reader.u32()?, reader.array()?, reader.u64()?);
    Some((context, (has_tag != 0).then_some(tag)))
}

pub(crate) fn fields(kind: u8, [a, b, c]: [u8; 3], number: u32, words: &[u64]) -> Fields {
    let first = first_word([kind, a, b, c], number);
    let mut fields = Fields::new();
    for word in core::iter::once(&first).chain(words) {
        let fits = fields.extend_from_slice(&word.to_le_bytes()).is_ok();
        debug_assert!(fits);
    }
    fields
}

impl Frame {
    pub fn encode(&self) -> Fields {
        let bare = |kind: u8, words: &[u64]| fields(kind, [0; 3], 0, words);
        match *self {
            Self::Cut => bare(kind::CUT, &[]),
            Self::Grant(Grant {
                send,
                receive,
                total,
                window,
                method,
                ref token,
            }) => {
                let words = [send.to_bits(), receive.to_bits(), total, window];
                let mut grant = fields(kind::GRANT, [method as u8, 0, 0], 0, &words);
                let fits = grant.extend_from_slice(token).is_ok();
                debug_assert!(fits);
                grant
            }
            Self::Data { receive, position } => bare(kind::DATA, &[receive.to_bits(), position]),
            Self::Take(send) => bare(kind::TAKE, &[send.to_bits()]),
            Self::Cancel(send) => bare(kind::CANCEL, &[send.to_bits()]),
            Self::Withdrawn(send) => bare(kind::WITHDRAWN, &[send.to_bits()]),
            Self::Reject(send) => bare(kind::REJECT, &[send.to_bits()]),
            Self::Abort(request) => bare(kind::ABORT, &[request.to_bits()]),
            Self::Hello {
                version,
                credit,
                has_channels,
            } => fields(
                kind::HELLO,
                [has_channels.into(), 0, 0],
                version,
                &[credit.word()],
            ),
            Self::Credit { credit, retract } => {
                fields(kind::CREDIT, [retract.into(), 0, 0], 0, &[credit.word()])
            }
            Self::Standing { standing, answered } => fields(
                kind::STANDING,
                [standing.bits(), answered.into(), 0],
                0,
                &[],
            ),
            Self::Next(count) => fields(kind::NEXT, [0; 3], count, &[]),
            Self::Find => bare(kind::FIND, &[]),
            Self::Leaving => bare(kind::LEAVING, &[]),
            Self::Bye { read } => bare(kind::BYE, &[read]),
        }
    }

    /// The frame's fields, and the bytes that follow them.
    pub fn decode(frame: &[u8]) -> Option<(Self, &[u8])> {
        let mut reader = Reader(frame);
        let ([kind, a, b, _], number) = (reader.array()?, reader.u32()?);
        let frame = match kind {
            kind::CUT => Self::Cut,
            kind::GRANT => Self::Grant(Grant {
                send: reader.id()?,
                receive: reader.id()?,
                total: reader.u64()?,
                window: reader.u64()?,
                method: *Method::ALL.get(usize::from(a))?,
                token: Token::from_slice(reader.0).ok()?,
            }),
            kind::DATA => Self::Data {
                receive: reader.id()?,
                position: reader.u64()?,
            },
            kind::TAKE => Self::Take(reader.id()?),
            kind::CANCEL => Self::Cancel(reader.id()?),
            kind::WITHDRAWN => Self::Withdrawn(reader.id()?),
            kind::REJECT => Self::Reject(reader.id()?),
            kind::ABORT => Self::Abort(reader.id()?),
            kind::HELLO => Self::Hello {
                version: number,
                has_channels: a != 0,
                credit: reader.credit()?,
            },
            kind::CREDIT => Self::Credit {
                credit: reader.credit()?,
                retract: a != 0,
            },
            kind::STANDING => Self::Standing {
                standing: Standing::from_bits(a)?,
                answered: b != 0,
            },
            kind::NEXT => Self::Next(number),
            kind::FIND => Self::Find,
            kind::LEAVING => Self::Leaving,
            kind::BYE => Self::Bye {
                read: reader.u64()?,
            },
            _ => return None,
        };
        Some((frame, reader.0))
    }
}

impl Credit {
    fn word(self) -> u64 {
        u64::from(self.messages) | u64::from(self.blocks) << 32
    }
}

pub(crate) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    #[inline]
    pub fn id(&mut self) -> Option<RequestId> {
        self.u64().map(RequestId::from_bits)
    }

    fn credit(&mut self) -> Option<Credit> {
        Some(Credit {
            messages: self.u32()?,
            blocks: self.u32()?,
        })
    }
}
