//! Submission, and the marks that keep the engine off a buffer until the user's work has ended.
//!
//! Marks are polled, not waited for on a stream, so a slow kernel holds neither a slot nor the
//! device's queue of copies.

use super::Channels;
use crate::collections::some;
use crate::device::{Code, Device, Mark, Residence};
use crate::protocol::State;
use crate::{Buffer, Error, Platform, Table};

impl<P: Platform> State<P> {
    /// Gives a request an operation if its buffer is on a device. Nothing may refuse it afterwards.
    #[inline(always)]
    pub(crate) fn submit(&mut self, index: u32) -> Result<(), Error> {
        match self.requests[index].buffer().is_on_device() {
            false => Ok(()),
            true if Channels::<P>::EXIST => self.submit_to_device(index),
            true => Err(Error::NoDevice),
        }
    }

    #[inline(never)]
    fn submit_to_device(&mut self, index: u32) -> Result<(), Error> {
        let devices = self.channels.devices.items().len();
        let residence = self.requests[index].buffer().residence();
        let residence = residence.filter(|it| usize::from(it.device.0) < devices);
        let residence = residence.ok_or(Error::NoDevice)?;
        let mark = match self.mark(index, residence) {
            Err(Error::Full { .. }) => {
                self.channels.device(residence.device).poll();
                self.poll_marks();
                self.mark(index, residence)
            }
            marked => marked,
        }?;
        self.add_operation(index, Some(residence));
        self.channels.attached(residence.device).operations += 1;
        if let Some(mark) = mark {
            self.channels.await_mark(index, residence, mark);
        }
        Ok(())
    }

    fn mark(&mut self, index: u32, residence: Residence) -> Result<Option<Mark>, Error> {
        let request = &self.requests[index];
        let device = self.channels.device(residence.device);
        match device.loss() {
            Some(code) => Err(Error::Device(code)),
            None => device.mark(request.buffer(), request.direction()),
        }
    }

    /// Drives the operations whose marks have passed, and says whether there were any.
    pub(super) fn poll_marks(&mut self) -> bool {
        let (mut next, mut any) = (self.channels.marked.first(), false);
        while let Some(stream) = next {
            next = some(self.channels.streams[stream].links[0].next);
            // A later mark vouches for no earlier one, whose stream may be gone and its number reused.
            while let Some(index) = self.channels.streams[stream].marked.first() {
                match self.channels.has_passed(index) {
                    Ok(false) => break,
                    Ok(true) => {
                        self.channels.unmark(index);
                        self.drive(index);
                    }
                    Err(code) => self.fail(index, code),
                }
                any = true;
            }
        }
        any
    }
}

impl<P: Platform> Channels<P> {
    fn await_mark(&mut self, index: u32, residence: Residence, mark: Mark) {
        let later = |&stream: &u32| some(self.streams[stream].links[0].next);
        let known = core::iter::successors(self.marked.first(), later)
            .find(|&stream| self.streams[stream].residence == Some(residence));
        let stream = known.unwrap_or_else(|| {
            let stream = self.streams.take();
            self.streams[stream].residence = Some(residence);
            self.marked.push(self.streams.records_mut(), stream);
            stream
        });
        let marked = &mut self.streams[stream].marked;
        marked.push(self.operations.records_mut(), index);
        self.operations[index].mark = Some((mark, stream));
        self.attached(residence.device).awaited += 1;
    }

    fn has_passed(&mut self, index: u32) -> Result<bool, Code> {
        let operation = &self.operations[index];
        match operation.mark.zip(operation.device()) {
            Some(((mark, _), device)) => self.device(device).has_passed(mark),
            None => Ok(true),
        }
    }

    /// Gives an operation's mark back to its device, if it has one.
    pub(super) fn unmark(&mut self, index: u32) {
        let operation = &mut self.operations[index];
        let Some(((mark, stream), device)) = operation.mark.take().zip(operation.device()) else {
            return;
        };
        let attached = self.attached(device);
        attached.device.unmark(mark);
        attached.awaited -= 1;
        let marked = &mut self.streams[stream].marked;
        marked.remove(self.operations.records_mut(), index);
        if marked.is_empty() {
            self.marked.remove(self.streams.records_mut(), stream);
            self.streams.release(stream);
        }
    }
}
