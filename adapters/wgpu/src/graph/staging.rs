//! The buffers through which bytes go to the device and back, and how the end of work is learnt.

use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use wgpu::{Buffer, BufferUsages, MapMode};

use super::{WgpuRunner, lost};
use crate::WgpuError;
use crate::inner::mapping;

/// The most that one staging buffer of an upload carries.
pub(super) const CHUNK_BYTES: u64 = 4 << 20;
/// What is kept for each direction. Uploads wait for the device rather than take more.
const KEPT_BYTES_MAX: u64 = 4 * CHUNK_BYTES;
const BYTES_MIN: u64 = 4 << 10;
const PAUSE: Duration = Duration::from_micros(50);

/// Whether some work went well, once it has ended. Whichever thread polls the device sets it.
#[derive(Clone, Default)]
pub(super) struct Signal(Arc<OnceLock<bool>>);

impl Signal {
    pub fn after_work(queue: &wgpu::Queue) -> Self {
        let signal = Self::default();
        let set = signal.clone();
        queue.on_submitted_work_done(move || _ = set.0.set(true));
        signal
    }

    pub fn after_mapping(buffer: &Buffer, mode: MapMode) -> Self {
        let signal = Self::default();
        let set = signal.clone();
        buffer.map_async(mode, .., move |mapped| _ = set.0.set(mapped.is_ok()));
        signal
    }

    fn outcome(&self) -> Option<bool> {
        self.0.get().copied()
    }
}

#[derive(Default)]
pub(super) struct Staging {
    /// Each is mapped again, or will be.
    uploads: Vec<(Buffer, Signal)>,
    /// Idle, and not mapped.
    downloads: Vec<Buffer>,
}

impl Staging {
    fn upload_bytes(&self) -> u64 {
        self.uploads.iter().map(|it| it.0.size()).sum()
    }

    fn download_bytes(&self) -> u64 {
        self.downloads.iter().map(Buffer::size).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.upload_bytes() + self.download_bytes()
    }

    /// Takes an idle buffer of `size`, or else drops idle ones to make room for one.
    fn take_upload(&mut self, size: u64) -> Option<Buffer> {
        self.uploads.retain(|it| it.1.outcome() != Some(false));
        let mut uploads = self.uploads.iter();
        let idle = uploads.position(|it| it.0.size() == size && it.1.outcome().is_some());
        if idle.is_none() && !self.has_room_for(size) {
            self.uploads.retain(|it| it.1.outcome().is_none());
        }
        idle.map(|index| self.uploads.swap_remove(index).0)
    }

    fn has_room_for(&self, size: u64) -> bool {
        self.uploads.is_empty() || self.upload_bytes() + size <= KEPT_BYTES_MAX
    }
}

fn size_for(bytes: u64) -> u64 {
    match bytes <= CHUNK_BYTES {
        true => bytes.next_power_of_two().max(BYTES_MIN),
        false => bytes.next_multiple_of(wgpu::MAP_ALIGNMENT),
    }
}

impl WgpuRunner {
    /// A buffer that starts with `bytes`, to copy from and then [`recycle`](Self::recycle).
    pub(super) fn stage(&self, bytes: &[u8]) -> Result<Buffer, WgpuError> {
        let (size, staging) = (size_for(bytes.len() as u64), &self.0.staging);
        let mut has_polled = false;
        let buffer = loop {
            if let Some(buffer) = staging.borrow_mut().take_upload(size) {
                break buffer;
            } else if has_polled && staging.borrow().has_room_for(size) {
                break self.create_buffer(size, BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC);
            } else if has_polled {
                std::thread::sleep(PAUSE);
            }
            self.0.inner.poll();
            self.check_alive()?;
            has_polled = true;
        };
        let mapped = mapping(&buffer).ok_or_else(unmapped)?;
        (mapped.write_slice().into_slice(..bytes.len())).copy_from_slice(bytes);
        drop(mapped);
        buffer.unmap();
        Ok(buffer)
    }

    /// Takes back a staged buffer whose copy has been submitted.
    pub(super) fn recycle(&self, staged: Buffer) {
        let signal = Signal::after_mapping(&staged, MapMode::Write);
        self.0.staging.borrow_mut().uploads.push((staged, signal));
    }

    /// A buffer to copy `bytes` into, map, and then [`read`](Self::read).
    pub(super) fn readback(&self, bytes: u64) -> Buffer {
        let (size, downloads) = (size_for(bytes), &mut self.0.staging.borrow_mut().downloads);
        match downloads.iter().position(|it| it.size() == size) {
            Some(index) => downloads.remove(index),
            None => self.create_buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST),
        }
    }

    /// Shows the bytes of a mapped readback buffer, and takes it back.
    pub(super) fn read<T>(
        &self,
        readback: Buffer,
        look: impl FnOnce(&[u8]) -> T,
    ) -> Result<T, WgpuError> {
        let mapped = mapping(&readback).ok_or_else(unmapped)?;
        let seen = look(mapped.read_slice());
        drop(mapped);
        if readback.size() <= CHUNK_BYTES {
            self.guarded(|| {
                readback.unmap();
                Ok(())
            })?;
            let mut staging = self.0.staging.borrow_mut();
            staging.downloads.push(readback);
            while staging.download_bytes() > KEPT_BYTES_MAX {
                staging.downloads.remove(0);
            }
        }
        Ok(seen)
    }

    /// A lost device may never call back, or call back as if all were well.
    pub(super) fn poll_signal(&self, signal: &Signal) -> Poll<Result<(), WgpuError>> {
        if signal.outcome().is_none() {
            self.0.inner.poll();
        }
        match signal.outcome() {
            _ if self.0.inner.is_lost() => Poll::Ready(Err(lost())),
            Some(true) => Poll::Ready(Ok(())),
            Some(false) => Poll::Ready(Err(unmapped())),
            None => Poll::Pending,
        }
    }
}

fn unmapped() -> WgpuError {
    WgpuError("wgpu could not map a staging buffer".into())
}
