//! The secret that the members of a job share.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::{Error, random_bytes};

const FILE_BYTES_MAX: u64 = 4096;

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

    /// The key that is the one line of text in a file, without the space around it. The file must
    /// be this user's, and closed to all others.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        let text = read_private(path).map_err(|problem| Error::KeyFile {
            path: path.into(),
            problem,
        })?;
        Self::new(text)
    }

    /// The secret, if it is text, as a random key is. Keep it out of logs and command lines.
    pub fn reveal(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok()
    }

    /// A key for one purpose, which tells nothing of this one.
    pub(crate) fn derive(&self, purpose: &[u8]) -> Self {
        let derived = self
            .mac("tensorway derived")
            .chain_update(purpose)
            .finalize();
        Self(derived.into_bytes()[..].into())
    }

    pub(crate) fn mac(&self, label: &str) -> Hmac<Sha256> {
        let mac = Hmac::<Sha256>::new_from_slice(&self.0);
        mac.expect("HMAC takes a key of any length")
            .chain_update(label)
    }

    pub(crate) fn secret(&self) -> &[u8] {
        &self.0
    }
}

fn read_private(path: &Path) -> Result<String, String> {
    let unreadable = |cause| format!("cannot be read: {cause}");
    let file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.is_dir() {
        return Err("is a directory".into());
    }
    if metadata.uid() != rustix::process::geteuid().as_raw() {
        return Err("belongs to another user".into());
    }
    if metadata.mode() & 0o077 != 0 {
        return Err("is open to other users; run chmod 600 on it".into());
    }
    let mut bytes = Vec::new();
    file.take(FILE_BYTES_MAX + 1)
        .read_to_end(&mut bytes)
        .map_err(unreadable)?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("is longer than {FILE_BYTES_MAX} bytes"));
    }
    let text = str::from_utf8(&bytes).or(Err("is not UTF-8 text"))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("is empty".into()),
        line if line.contains(char::is_control) => Err("must hold one line of text".into()),
        line => Ok(line.into()),
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Key(hidden)")
    }
}
