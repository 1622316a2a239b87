//! The suite on a device from outside the crate, with marks and a descriptor of its own.

#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use rustix::event::{EventfdFlags, eventfd};
use tensorway::device::{Code, Device, Direction, Hosted, Mark, Piece, Slot, Terms};
use tensorway::{Allocation, Buffer, Endpoint, Error, Memory, Region};
use tensorway_device_conformance::{self as suite, Block, Kind, Part};

fn main() -> std::process::ExitCode {
    let open = || {
        let stream = Stream {
            queued: 0.into(),
            ended: 0.into(),
            bell: eventfd(0, EventfdFlags::NONBLOCK)?,
        };
        Ok(Box::new(Machine(Arc::new(stream))) as Box<dyn suite::Device>)
    };
    suite::main(&[Kind::new("foreign", open)])
}

/// Counts slow writes, and rings when one ends.
struct Stream {
    queued: AtomicU32,
    ended: AtomicU32,
    bell: OwnedFd,
}

struct Machine(Arc<Stream>);

impl suite::Device for Machine {
    fn add_to(&self, endpoint: &mut Endpoint) -> Result<()> {
        let staging = endpoint.config().staging_pool();
        endpoint.add_device(Copier {
            stream: Arc::clone(&self.0),
            terms: Terms {
                staging,
                alignment: 1,
                small_bytes_max: 4096,
            },
            slots: HashMap::new(),
            ended: VecDeque::new(),
        })?;
        Ok(())
    }

    fn allocate(&self, contents: &[u8]) -> Result<Box<dyn Block>> {
        let bytes = Arc::new(Mutex::new(contents.to_vec()));
        Ok(Box::new(Bytes(bytes, Arc::clone(&self.0))))
    }
}

#[derive(Clone)]
struct Bytes(Arc<Mutex<Vec<u8>>>, Arc<Stream>);

impl Block for Bytes {
    fn part(&self, range: Range<usize>) -> Part {
        Box::new(Slice(self.clone(), range))
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<u8>> {
        while self.1.ended.load(SeqCst) < self.1.queued.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(self.0.lock().unwrap()[range].to_vec())
    }

    fn write_late(&self, contents: &[u8]) -> Result<()> {
        let (Self(bytes, stream), contents) = (self.clone(), contents.to_vec());
        stream.queued.fetch_add(1, SeqCst);
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(50));
            *bytes.lock().unwrap() = contents;
            stream.ended.fetch_add(1, SeqCst);
            rustix::io::write(&stream.bell, &1_u64.to_ne_bytes())
        });
        Ok(())
    }
}

struct Slice(Bytes, Range<usize>);

// SAFETY: the device reaches the bytes only in safe code.
unsafe impl Memory for Slice {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Region::on_device(self.1.start as u64, self.1.len() as u64, true) }
    }

    fn allocation(&self, _: usize) -> Option<Allocation<'_>> {
        let (handle, stream) = (&self.0, 0);
        Some(Allocation { handle, stream })
    }
}

struct Copier {
    stream: Arc<Stream>,
    terms: Terms,
    slots: HashMap<Slot, Vec<u8>>,
    ended: VecDeque<Slot>,
}

impl Copier {
    /// Calls `copy` with each run of a piece in the buffer, and with its place in the slot.
    fn each_run(
        &mut self,
        slot: Slot,
        buffer: &Buffer,
        piece: Piece,
        copy: fn(&mut [u8], &mut [u8]),
    ) {
        let mut room = &mut self.slots.get_mut(&slot).unwrap()[piece.offset..];
        for (index, run) in buffer.runs_of(piece) {
            let handle = buffer.allocation(index).unwrap().handle;
            let mut bytes = handle.downcast_ref::<Bytes>().unwrap().0.lock().unwrap();
            let run = &mut bytes[run.start as usize..run.end as usize];
            let place = room.split_off_mut(..run.len()).unwrap();
            copy(run, place);
        }
    }
}

impl Hosted for Copier {
    fn name(&self) -> &'static str {
        "foreign"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        (buffer.allocation(0)).is_some_and(|it| it.handle.is::<Bytes>())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.stream.bell.as_fd())
    }

    fn prepare_sleep(&mut self) {
        let _ = rustix::io::read(&self.stream.bell, &mut [0; 8]);
    }
}

impl Device<Buffer> for Copier {
    fn terms(&self) -> Terms {
        self.terms
    }

    fn mark(&mut self, _: &Buffer, _: Direction) -> Result<Option<Mark>, Error> {
        Ok(Some(Mark(self.stream.queued.load(SeqCst))))
    }

    fn has_passed(&mut self, mark: Mark) -> Result<bool, Code> {
        Ok(self.stream.ended.load(SeqCst) >= mark.0)
    }

    fn unmark(&mut self, _: Mark) {}

    fn open(&mut self, slot: Slot) -> Result<(), Code> {
        let bytes = self.terms.staging.slot_bytes + self.terms.alignment;
        self.slots.entry(slot).or_insert_with(|| vec![0; bytes]);
        Ok(())
    }

    fn copy_out(&mut self, slot: Slot, buffer: &Buffer, piece: Piece) {
        self.each_run(slot, buffer, piece, |run, place| place.copy_from_slice(run));
    }

    fn copy_in(&mut self, slot: Slot, buffer: &Buffer, piece: Piece) {
        self.each_run(slot, buffer, piece, |run, place| run.copy_from_slice(place));
    }

    fn seal(&mut self, slot: Slot) {
        self.ended.push_back(slot);
    }

    fn next_ended(&mut self) -> Option<(Slot, Result<(), Code>)> {
        Some((self.ended.pop_front()?, Ok(())))
    }

    fn read(&mut self, slot: Slot, offset: usize, into: &mut [u8]) -> Result<(), Code> {
        into.copy_from_slice(&self.slots[&slot][offset..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, slot: Slot, offset: usize, from: &[u8]) -> Result<(), Code> {
        self.slots.get_mut(&slot).unwrap()[offset..][..from.len()].copy_from_slice(from);
        Ok(())
    }
}
