//! A tensor, in either kind of memory.

use std::ops::DerefMut;

use anyhow::{Context, Result};
use tensorway::{Description, Mappable, Memory};
use xxhash_rust::xxh3::Xxh3Default;

/// Bytes that can be allocated, sent from and received into.
pub trait Storage: Memory + DerefMut<Target = [u8]> + Sized {
    const NAME: &str;

    fn allocate(bytes: u64) -> Result<Self>;
}

impl Storage for Mappable<u8> {
    const NAME: &str = "mappable";

    fn allocate(bytes: u64) -> Result<Self> {
        Self::zeroed(bytes.try_into()?).context("cannot allocate a tensor")
    }
}

impl Storage for Vec<u8> {
    const NAME: &str = "ordinary";

    fn allocate(bytes: u64) -> Result<Self> {
        Ok(vec![0; bytes.try_into()?])
    }
}

pub struct Tensor<S> {
    pub description: Description,
    pub bytes: S,
}

impl<S: Storage> Tensor<S> {
    /// A hash of its dtype, shape, name and bytes.
    pub fn fingerprint(&self) -> u128 {
        let dtype = self.description.dtype().map_or(0, |dtype| dtype as u8);
        let shape = bytemuck::cast_slice(self.description.shape());
        let mut hasher = Xxh3Default::new();
        for part in [&[dtype], shape, self.description.header(), &self.bytes] {
            hasher.update(&part.len().to_le_bytes());
            hasher.update(part);
        }
        hasher.digest128()
    }

    /// Its name in quotes, with anything that a terminal would obey escaped.
    pub fn quoted_name(&self) -> String {
        format!("{:?}", String::from_utf8_lossy(self.description.header()))
    }
}
