//! Why a tensor will never be ready.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use crate::{CloseError, Error, Peer, Refused, SetupError};

/// Why a tensor has failed, or a wait has ended without it. Clones are cheap.
///
/// Everything that depends on a failed tensor fails with the same cause. So does a peer's receive
/// of it, which gets the [`code`](Self::code) and the first 512 bytes of the words.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    cause: Cause,
    code: u32,
    op: Option<&'static str>,
}

#[derive(Clone, PartialEq, Eq)]
enum Cause {
    Engine(Error),
    Words(Cow<'static, str>),
    Panic(String),
    Reported(Peer, String),
    /// With the loss of a peer, if that is why.
    Undelivered(Option<Error>, String),
}

impl Failure {
    /// A failure in the caller's own words.
    #[cold]
    pub fn new(words: impl fmt::Display) -> Self {
        words.to_string().into()
    }

    /// The same with a number for programs to tell it by. Without one that is 0.
    pub fn with_code(mut self, code: u32) -> Self {
        Arc::make_mut(&mut self.0).code = code;
        self
    }

    /// What [`with_code`](Self::with_code) gave it, in this process or in the one that reported it.
    pub fn code(&self) -> u32 {
        self.0.code
    }

    /// The engine's error, if that is the cause: a cancellation, a deadline or a lost peer, say.
    /// A failure that a peer has sent gives [`Error::Failed`].
    pub fn error(&self) -> Option<Error> {
        match self.0.cause {
            Cause::Engine(error) => Some(error),
            Cause::Reported(..) => Some(Error::Failed(self.0.code)),
            Cause::Undelivered(loss, _) => loss,
            _ => None,
        }
    }

    /// Whether it is a flow's [`CloseError`]: a completed send may not have been delivered.
    pub fn is_undelivered(&self) -> bool {
        matches!(self.0.cause, Cause::Undelivered(..))
    }

    /// The peer that sent this failure in place of a tensor.
    pub fn reporter(&self) -> Option<Peer> {
        match self.0.cause {
            Cause::Reported(peer, _) => Some(peer),
            _ => None,
        }
    }

    /// The name of the op of this process in which it arose.
    pub fn op(&self) -> Option<&'static str> {
        self.0.op
    }

    #[cold]
    #[inline(never)]
    fn of(cause: Cause) -> Self {
        let (code, op) = (0, None);
        Self(Arc::new(Details { cause, code, op }))
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn fixed(words: &'static str) -> Self {
        Self::of(Cause::Words(words.into()))
    }

    #[cold]
    pub(super) fn reused() -> Self {
        Self::fixed("the tensor's bytes have been taken over by a result")
    }

    #[cold]
    #[inline(never)]
    pub(super) fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let words = payload.downcast_ref::<String>().map(String::as_str);
        let words = words.or(payload.downcast_ref().copied());
        Self::of(Cause::Panic(words.unwrap_or("no message").into()))
    }

    pub(super) fn reported(peer: Peer, code: u32, words: &[u8]) -> Self {
        let words = String::from_utf8_lossy(words).into_owned();
        Self::of(Cause::Reported(peer, words)).with_code(code)
    }

    /// Notes the op in which it arose, unless that is known.
    #[cold]
    #[inline(never)]
    pub(super) fn within(mut self, op: &'static str) -> Self {
        if self.0.op.is_none() && self.reporter().is_none() && !op.is_empty() {
            Arc::make_mut(&mut self.0).op = Some(short_name(op));
        }
        self
    }

    /// The words for a peer. Those of a reported failure go on as they came, so that the first
    /// cause survives any number of processes.
    pub(super) fn explain(&self, words: &mut dyn fmt::Write) -> fmt::Result {
        match &self.0.cause {
            Cause::Reported(_, reported) => words.write_str(reported),
            _ => write!(words, "{self}"),
        }
    }
}

/// A type's name without its path and its parameters. Any other name stays as it is.
pub(super) fn short_name(name: &'static str) -> &'static str {
    let path = name.split('<').next().filter(|path| path.contains("::"));
    path.and_then(|path| path.rsplit("::").next())
        .unwrap_or(name)
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(op) = self.0.op {
            write!(f, "op `{op}`: ")?;
        }
        match &self.0.cause {
            Cause::Engine(error) => error.fmt(f),
            Cause::Words(words) => f.write_str(words),
            Cause::Undelivered(_, words) => f.write_str(words),
            Cause::Panic(words) => write!(f, "panicked: {words}"),
            Cause::Reported(peer, words) if words.is_empty() => {
                write!(f, "{peer} reported a failure with code {}", self.0.code)
            }
            Cause::Reported(peer, words) => {
                write!(f, "{peer} reported: ")?;
                // A terminal would obey a peer's control characters.
                words.chars().try_for_each(|it| match it.is_control() {
                    true => it.escape_debug().fmt(f),
                    false => fmt::Write::write_char(f, it),
                })
            }
        }
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Failure({self})")
    }
}

impl std::error::Error for Failure {}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        Self::of(Cause::Engine(error))
    }
}

impl<B> From<Refused<B>> for Failure {
    fn from(refused: Refused<B>) -> Self {
        refused.reason.into()
    }
}

impl From<String> for Failure {
    #[cold]
    fn from(words: String) -> Self {
        Self::of(Cause::Words(words.into()))
    }
}

impl From<&str> for Failure {
    fn from(words: &str) -> Self {
        Self::new(words)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error)
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::new(error)
    }
}

impl From<CloseError> for Failure {
    fn from(error: CloseError) -> Self {
        let loss = match error {
            CloseError::Undelivered(loss) => Some(loss),
            CloseError::TimedOut { .. } => None,
        };
        Self::of(Cause::Undelivered(loss, error.to_string()))
    }
}
