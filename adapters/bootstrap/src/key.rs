//! The secret that the members of a job share.

use std::fmt;
use std::sync::Arc;

use crate::{Error, random_bytes};

/// A shared secret. Peers prove that they hold it; it never crosses a connection.
#[derive(Clone)]
pub struct Key(Arc<[u8]>);

impl Key {
    /// A fresh key of 256 random bits.
    ///
    /// # Panics
    ///
    /// If the operating system has no source of random numbers.
    pub fn random() -> Self {
        // Text, so that it can pass through the environment unchanged.
        Self(hex::encode(random_bytes::<32>()).as_bytes().into())
    }

    /// The key made of exactly these bytes, of which there must be at least one.
    pub fn new(secret: impl AsRef<[u8]>) -> Result<Self, Error> {
        match secret.as_ref() {
            [] => Err(Error::EmptyKey),
            secret => Ok(Self(secret.into())),
        }
    }

    pub(crate) fn secret(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(hidden)")
    }
}
