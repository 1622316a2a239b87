//! Where a process listens.

use std::fmt;
use std::str::FromStr;

use rustix::net::SocketAddrUnix;

use crate::{Error, random_bytes};

/// What fits in `sun_path` after the zero byte that marks a name as abstract.
const NAME_BYTES_MAX: usize = 107;

/// A place to listen at or dial, written `shm:NAME`.
///
/// `NAME` is an abstract Unix socket name: it appears nowhere in the file system and vanishes with
/// its listener. Every user of the host can read it, so it must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    name: String,
}

impl Address {
    /// An address that nobody else uses.
    ///
    /// # Panics
    ///
    /// If the operating system has no source of random numbers.
    pub fn random() -> Self {
        let name = format!("tensorway-{}", hex::encode(random_bytes::<16>()));
        Self { name }
    }

    pub(crate) fn of_rank(job: &str, rank: u32) -> Self {
        let name = format!("tensorway-{job}-{rank}");
        Self { name }
    }

    pub(crate) fn socket_address(&self) -> rustix::io::Result<SocketAddrUnix> {
        SocketAddrUnix::new_abstract_name(self.name.as_bytes())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "shm:{}", self.name)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parts = text.split_once(':');
        let reason = match parts.map(|(scheme, name)| (scheme.trim(), name.trim())) {
            None => "it has no scheme; write shm:NAME",
            Some((scheme, _)) if !scheme.eq_ignore_ascii_case("shm") => {
                "its scheme is unknown; write shm:NAME"
            }
            Some((_, "")) => "its name is empty; write shm:NAME",
            Some((_, name)) if name.len() > NAME_BYTES_MAX => "its name is longer than 107 bytes",
            Some((_, name)) if name.contains(char::is_control) => {
                "its name holds a control character"
            }
            Some((_, name)) => return Ok(Self { name: name.into() }),
        };
        let text = text.into();
        Err(Error::InvalidAddress { text, reason })
    }
}
