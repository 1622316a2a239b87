//! The core's types on Linux: vectors reserved once, and one enum of links.

use tensorway_core::link::{
    Link, LinkEvent, Loopback, Methods, Move, Offer, Progress, Step, Terms, Token,
};
use tensorway_core::{NoDevice, Platform, RequestId, Reserve, Table, Time};
use tensorway_shm::ShmLink;

use crate::Buffer;

pub(crate) struct Host;

impl Platform for Host {
    type Table<T: 'static> = Reserved<T>;
    type Buffer = Buffer;
    type Link = AnyLink;
    type Device = NoDevice;
}

/// A vector that never reallocates.
pub(crate) struct Reserved<T>(Vec<T>);

impl<T> Table<T> for Reserved<T> {
    const PREFETCHES: bool = true;

    #[inline(always)]
    fn prefetch(&self, index: usize, bytes: usize) {
        tensorway_shm::prefetch(self.items().as_ptr().wrapping_add(index).cast(), bytes);
    }

    #[inline(always)]
    fn items(&self) -> &[T] {
        &self.0
    }

    #[inline(always)]
    fn items_mut(&mut self) -> &mut [T] {
        &mut self.0
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    fn push(&mut self, item: T) -> Result<(), T> {
        if self.0.len() == self.0.capacity() {
            return Err(item);
        }
        self.0.push(item);
        Ok(())
    }
}

/// Reserves tables from the global allocator.
pub(crate) struct Heap;

impl Reserve<Host> for Heap {
    fn reserve<T: 'static>(&mut self, capacity: usize) -> Option<Reserved<T>> {
        let mut items = Vec::new();
        items.try_reserve_exact(capacity).ok()?;
        tensorway_shm::prefer_huge_pages(items.spare_capacity_mut());
        Some(Reserved(items))
    }
}

pub(crate) enum AnyLink {
    Shm(ShmLink<Buffer>),
    Loopback(Loopback<Reserved<u8>>),
}

/// Calls a method of whichever link it is, with no indirect call.
macro_rules! each {
    ($any:ident.$method:ident($($argument:expr),*)) => {
        match $any {
            AnyLink::Shm(link) => link.$method($($argument),*),
            AnyLink::Loopback(link) => Link::<Buffer>::$method(link, $($argument),*),
        }
    };
}

impl Link<Buffer> for AnyLink {
    fn terms(&self) -> Terms {
        each!(self.terms())
    }

    #[inline(always)]
    fn poll(&mut self, now: Time) -> Progress {
        each!(self.poll(now))
    }

    #[inline(always)]
    fn next_ready(&mut self) -> Option<u32> {
        each!(self.next_ready())
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<LinkEvent<Buffer>> {
        each!(self.next_event())
    }

    #[inline(always)]
    fn peek(&mut self, slot: u32) -> Option<&[u8]> {
        each!(self.peek(slot))
    }

    #[inline(always)]
    fn consume(&mut self, slot: u32) {
        each!(self.consume(slot));
    }

    #[inline(always)]
    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]> {
        each!(self.lend(slot, length))
    }

    #[inline(always)]
    fn commit(&mut self, slot: u32, length: usize) {
        each!(self.commit(slot, length));
    }

    #[inline(always)]
    fn read_each(&mut self, slot: u32, visit: impl FnMut(&[u8]) -> Step) {
        each!(self.read_each(slot, visit));
    }

    #[inline(always)]
    fn write(&mut self, slot: u32, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        each!(self.write(slot, length, fill))
    }

    fn is_flushed(&self, slot: u32) -> bool {
        each!(self.is_flushed(slot))
    }

    fn close(&mut self, slot: u32) {
        each!(self.close(slot));
    }

    fn offer(&mut self, slot: u32, buffer: &Buffer) -> Offer {
        each!(self.offer(slot, buffer))
    }

    fn revoke(&mut self, slot: u32, buffer: &Buffer) -> bool {
        each!(self.revoke(slot, buffer))
    }

    fn methods(&self, slot: u32, offer: &Offer, buffer: &Buffer, length: u64) -> Methods {
        each!(self.methods(slot, offer, buffer, length))
    }

    fn accept(&mut self, slot: u32, part: Move<Buffer>, offer: &Offer) -> Result<Token, Buffer> {
        each!(self.accept(slot, part, offer))
    }

    fn start(&mut self, slot: u32, part: Move<Buffer>, token: &Token) -> Result<(), Buffer> {
        each!(self.start(slot, part, token))
    }

    fn moved(&self, slot: u32, id: RequestId) -> u64 {
        each!(self.moved(slot, id))
    }

    fn abort(&mut self, slot: u32, id: RequestId) {
        each!(self.abort(slot, id));
    }
}
