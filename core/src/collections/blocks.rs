//! Byte queues made of equal blocks, which never fragment: credit for a block is always good.

use super::{Linked, Links, NONE, Slab, some};
use crate::{Buffer, Platform};

/// Unexpected messages are stored in whole blocks of this many bytes.
pub const BLOCK_BYTES: usize = 256;

#[cfg_attr(not(target_os = "none"), inline(always))]
pub(crate) fn blocks_for(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK_BYTES as u64)
}

pub(crate) struct Block {
    links: Links,
    bytes: [u8; BLOCK_BYTES],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            links: Links::default(),
            bytes: [0; BLOCK_BYTES],
        }
    }
}

impl Linked<0> for Block {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Bytes are appended at the back and dropped from the front.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Chain {
    head: u32,
    tail: u32,
    /// How many bytes have been dropped, and how many appended.
    front: u32,
    back: u32,
}

impl Default for Chain {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
            front: 0,
            back: 0,
        }
    }
}

impl Chain {
    pub fn bytes(&self) -> usize {
        (self.back - self.front) as usize
    }
}

pub(crate) struct Blocks<P: Platform>(pub Slab<P, Block>);

impl<P: Platform> Blocks<P> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn append(&mut self, chain: &mut Chain, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let used = chain.back as usize % BLOCK_BYTES;
            if used == 0 {
                let block = self.0.take();
                self.0[block].links.next = NONE;
                match some(chain.head) {
                    Some(_) => self.0[chain.tail].links.next = block,
                    None => chain.head = block,
                }
                chain.tail = block;
            }
            let (piece, rest) = bytes.split_at(bytes.len().min(BLOCK_BYTES - used));
            P::Buffer::copy(&mut self.0[chain.tail].bytes[used..][..piece.len()], piece);
            chain.back += piece.len() as u32;
            bytes = rest;
        }
    }

    /// Shows the first `length` bytes piece by piece, each with its offset.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn read(&self, chain: &Chain, length: usize, mut visit: impl FnMut(usize, &[u8])) {
        let (mut block, mut offset) = (chain.head, 0);
        while offset < length {
            let rest = &self.0[block].bytes[(chain.front as usize + offset) % BLOCK_BYTES..];
            let piece = &rest[..rest.len().min(length - offset)];
            visit(offset, piece);
            offset += piece.len();
            block = self.0[block].links.next;
        }
    }

    pub fn copy(&self, chain: &Chain, into: &mut [u8]) {
        self.read(chain, into.len(), |offset, piece| {
            into[offset..][..piece.len()].copy_from_slice(piece);
        });
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn skip(&mut self, chain: &mut Chain, length: usize) {
        let front = chain.front as usize;
        for _ in front / BLOCK_BYTES..(front + length) / BLOCK_BYTES {
            self.pop(chain);
        }
        chain.front += length as u32;
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn clear(&mut self, chain: &mut Chain) {
        while chain.head != NONE {
            self.pop(chain);
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn pop(&mut self, chain: &mut Chain) {
        let block = chain.head;
        chain.head = self.0[block].links.next;
        self.0.release(block);
    }
}
