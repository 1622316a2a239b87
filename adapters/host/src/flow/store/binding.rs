//! The traits through which the core's dataflow reaches a host's store.

use std::fmt;

use tensorway_core::Engine;
use tensorway_core::dataflow::{self, Carrier, Compute};

use super::{Doomed, Store};
use crate::buffer::storage::Carried;
use crate::endpoint::place;
use crate::flow::deferred::Work;
use crate::flow::{Failure, Meta, Place, Storage};
use crate::platform::Host;
use crate::{Buffer, Peer, Status};

/// The most that shared memory carries in one frame.
const SPARE_BYTES_MAX: u64 = 32 << 10;

impl Compute for Host {
    type Data = Storage;
    type Failure = Failure;
    type Work = Work;
    type Store = Store;
    type Header = smallvec::SmallVec<[u8; 32]>;

    #[cold]
    fn mismatch(declared: &Meta, given: &Meta) -> Failure {
        format!("expected a tensor of {declared}, and got {given}").into()
    }
}

impl dataflow::Store<Host> for Store {
    #[inline(always)]
    fn discard(&self, storage: Storage) {
        match storage.into_idle(&self.address) {
            Ok(idle) => self.shelve(idle),
            Err(storage) => self.doom_storage(storage),
        }
    }

    fn skip(&self, work: Work) {
        if work.needs_drop() {
            self.doom(Doomed::Work(work));
        }
    }

    fn forget(&self, slot: u32) {
        let recipe = self.note(slot).recipe.take();
        recipe
            .into_iter()
            .for_each(|it| self.doom(Doomed::Recipe(it)));
    }

    fn notify(&self, slot: u32) {
        self.changed.borrow_mut().push(slot);
        self.needs_follow_up.set(true);
    }
}

#[cold]
#[inline(never)]
fn too_large(meta: &Meta, bytes: u64) -> Failure {
    format!("a message of {meta} was rejected, as the setting receive_bytes is {bytes}").into()
}

impl Carrier<Host> for Store {
    #[inline(always)]
    fn admit(&self, meta: &Meta) -> Result<(), Failure> {
        match meta.bytes() <= self.receive_bytes_max {
            true => Ok(()),
            false => Err(too_large(meta, self.receive_bytes_max)),
        }
    }

    #[inline(always)]
    fn allocate(&self, engine: &Engine<Host>, meta: &Meta) -> Result<Buffer, Failure> {
        Ok(match self.storage(meta.place(), meta.bytes())? {
            storage if storage.is_on_device() => place(engine, Buffer::new(Carried(storage)), true),
            storage => Buffer::new(Carried(storage)),
        })
    }

    #[inline(always)]
    fn spare(&self, bytes: u64) -> Option<Buffer> {
        let storage = (bytes <= SPARE_BYTES_MAX).then(|| self.storage(Place::HOST, bytes));
        Some(Buffer::new(Carried(storage?.ok()?)))
    }

    #[inline(always)]
    fn buffer(&self, engine: &Engine<Host>, data: Option<Storage>) -> Buffer {
        match data {
            Some(storage) if storage.is_on_device() => {
                place(engine, Buffer::new(Carried(storage)), false)
            }
            Some(storage) => Buffer::new(Carried(storage)),
            None => Buffer::new(Vec::<u8>::new()),
        }
    }

    #[inline(always)]
    fn data(&self, buffer: Buffer) -> Option<Storage> {
        buffer.downcast().ok().map(|Carried(storage)| storage)
    }

    #[inline]
    fn note(&self, slot: u32, status: &Status, header: &[u8]) {
        let mut note = self.note(slot);
        note.status = Some(*status);
        note.header.clear();
        if !header.is_empty() {
            note.header.extend_from_slice(header);
        }
    }

    fn explain(failure: &Failure, words: &mut dyn fmt::Write) -> u32 {
        let _ = failure.explain(words);
        failure.code()
    }

    fn reported(peer: Peer, code: u32, words: &[u8]) -> Failure {
        Failure::reported(peer, code, words)
    }
}
