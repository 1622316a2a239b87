//! Moves bytes between wgpu buffers and staging slots: the core's device trait.
//!
//! The queue runs everything in order, so a copy follows the application's earlier work with no
//! mark. No slot is lent to a link, because losing the device frees a mapping under its user.

mod fitness;
mod kernel;
mod plan;
mod slots;

use tensorway_core::Error;
use tensorway_core::device::{
    BUFFER_UNUSABLE, Code, Device, Direction, LOST, Mark, OUT_OF_MEMORY, Obstacle, Piece, Pool,
    Slot, Terms,
};
use tensorway_core::layout::Layout;

use crate::inner::InnerDevice;
use crate::scope::caught;
use crate::slice::create_buffer;
use crate::{Resident, WgpuError};
use kernel::{Kernel, Step, Words};
use plan::{ENTRY_BYTES_MAX, Order, Planner};
use slots::Slots;

/// The unit of wgpu's copies.
const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;
/// The unit of the faster kernel.
const VECTOR: u64 = 16;
/// The kernel's offsets have 32 bits.
const WINDOW_BYTES_MAX: u64 = 1 << 31;
const SMALL_BYTES_MAX: usize = 64 << 10;

/// What a [`WgpuDevice`] has asked of wgpu since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WgpuCounters {
    /// Calls of `Queue::submit`.
    pub submissions: u64,
    /// Copies between buffers.
    pub copies: u64,
    /// Dispatches of the kernel that gathers and scatters.
    pub dispatches: u64,
    /// The size of the staging buffers that it holds now.
    pub staging_bytes: u64,
}

/// An application's wgpu device and queue, as a device of an engine.
pub struct WgpuDevice {
    device: wgpu::Device,
    queue: wgpu::Queue,
    inner: InnerDevice,
    pool: Pool,
    kernel: Kernel,
    planner: Planner,
    slots: Slots,
    sealed: Vec<Slot>,
    submitted: Vec<Slot>,
    counters: WgpuCounters,
}

impl WgpuDevice {
    /// It stages through two pools like `pool`, whose slots shrink to fit the device's limits.
    pub fn new(device: &wgpu::Device, queue: &wgpu::Queue, pool: Pool) -> Result<Self, WgpuError> {
        let refuse = |reason: &str| WgpuError(reason.into());
        let inner = InnerDevice::checked(device, queue)?;
        let limits = device.limits();
        let window_bytes = (limits.max_storage_buffer_binding_size)
            .min(limits.max_buffer_size)
            .min(WINDOW_BYTES_MAX);
        if window_bytes < 16 * ENTRY_BYTES_MAX {
            return Err(refuse("its limits allow no storage binding of 256 KiB"));
        }
        let window_step = 1 << (window_bytes.ilog2() - 1);
        let slot_bytes = (pool.slot_bytes as u64).next_multiple_of(VECTOR);
        let slot_bytes = slot_bytes.min(window_step);
        let is_software = device.adapter_info().device_type == wgpu::DeviceType::Cpu;
        let kernel = caught(device, || Kernel::new(device, slot_bytes + VECTOR));
        let kernel = kernel.map_err(|error| WgpuError(error.to_string()))?;
        Ok(Self {
            device: device.clone(),
            queue: queue.clone(),
            inner,
            pool: Pool {
                slot_bytes: slot_bytes as usize,
                ..pool
            },
            kernel,
            planner: Planner::new(window_step, is_software),
            slots: Slots::new(pool.slots),
            sealed: Vec::new(),
            submitted: Vec::new(),
            counters: WgpuCounters::default(),
        })
    }

    /// Whether it works on this device and queue, and they are not lost.
    pub fn serves(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> bool {
        (&self.device, &self.queue) == (device, queue) && !self.inner.is_lost()
    }

    /// The application's device.
    pub fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// Totals since it was made.
    pub fn counters(&self) -> WgpuCounters {
        WgpuCounters {
            staging_bytes: self.slots.staging_bytes(),
            ..self.counters
        }
    }

    /// Whether a buffer was created on this device.
    pub fn holds(&self, buffer: &impl Resident) -> bool {
        buffer.allocation(0).is_some_and(|it| self.inner.owns(it.0))
    }

    /// The unit in which a buffer's usages let it be written.
    pub fn unit_bytes(buffer: &impl Resident) -> u32 {
        match buffer.allocation(0) {
            Some((buffer, _)) if !fitness::can_split_words(buffer) => WORD as u32,
            _ => 1,
        }
    }

    fn plan(&mut self, slot: Slot, direction: Direction, buffer: &impl Resident, piece: Piece) {
        let state = self.slots.state(slot);
        let mut order = Order {
            kernel: &self.kernel,
            batch: &mut state.batch,
            slot: state.buffer.as_ref().expect("the slot has been opened"),
            direction,
        };
        if let Err(reason) = self.planner.plan(&mut order, buffer, piece) {
            tracing::warn!(reason, "a posted wgpu buffer cannot be copied");
            state.failure = Some(BUFFER_UNUSABLE);
        }
    }
}

fn code_of(error: wgpu::Error) -> Code {
    tracing::warn!(%error, "wgpu refused a copy");
    match error {
        wgpu::Error::OutOfMemory { .. } => OUT_OF_MEMORY,
        _ => BUFFER_UNUSABLE,
    }
}

/// The first `length` bytes of a buffer, if a plain copy can take them.
fn plain_words(buffer: &impl Resident, length: u64) -> Option<Words> {
    let is_aligned = (buffer.address() | length).is_multiple_of(WORD);
    let (allocation, _) = buffer.allocation(0)?;
    (is_aligned && buffer.layout() == Layout::Contiguous)
        .then(|| Words::around(allocation, buffer.address(), length))
}

impl<B: Resident> Device<B> for WgpuDevice {
    fn terms(&self) -> Terms {
        Terms {
            staging: self.pool,
            alignment: VECTOR as usize,
            small_bytes_max: SMALL_BYTES_MAX.min(self.pool.slot_bytes),
        }
    }

    fn mark(&mut self, buffer: &B, direction: Direction) -> Result<Option<Mark>, Error> {
        if self.inner.is_lost() {
            return Err(Error::Device(LOST));
        }
        fitness::check(&self.inner, buffer, direction).map_err(Error::Unfit)?;
        Ok(None)
    }

    fn has_passed(&mut self, _: Mark) -> Result<bool, Code> {
        unreachable!("wgpu makes no marks");
    }

    fn unmark(&mut self, _: Mark) {}

    fn skew(&self, buffer: &B, position: u64) -> usize {
        match buffer.layout() {
            Layout::Contiguous => (buffer.address().wrapping_add(position) % VECTOR) as usize,
            _ => (position % VECTOR) as usize,
        }
    }

    fn open(&mut self, slot: Slot) -> Result<(), Code> {
        let state = self.slots.state(slot);
        match (&state.buffer, slots::usage(slot)) {
            (None, Some(usage)) => {
                let size = self.pool.slot_bytes as u64 + VECTOR;
                let made = caught(&self.device, || create_buffer(&self.device, size, usage));
                state.buffer = Some(made.map_err(code_of)?);
            }
            (Some(buffer), _) if matches!(slot, Slot::Send(_)) => buffer.unmap(),
            _ => {}
        }
        Device::<B>::loss(self).map_or(Ok(()), Err)
    }

    fn copy_out(&mut self, slot: Slot, buffer: &B, piece: Piece) {
        self.plan(slot, Direction::Send, buffer, piece);
    }

    fn copy_in(&mut self, slot: Slot, buffer: &B, piece: Piece) {
        self.plan(slot, Direction::Receive, buffer, piece);
    }

    fn seal(&mut self, slot: Slot) {
        self.slots.write_gathered();
        self.sealed.push(slot);
    }

    /// Each batch has its own submission, so that it is reported as soon as it ends, and fails alone.
    fn flush(&mut self) {
        for slot in self.sealed.drain(..) {
            let (state, gpu) = (self.slots.state(slot), (&self.device, &self.queue));
            let submitted = caught(&self.device, || {
                if let (Slot::Receive(_), Some(buffer)) = (slot, &state.buffer) {
                    buffer.unmap();
                }
                self.kernel.run(gpu, &mut state.batch, &mut self.counters);
                state.await_end(slot, &self.queue);
            });
            state.failure = state.failure.or(submitted.map_err(code_of).err());
            self.submitted.push(slot);
        }
    }

    fn poll(&mut self) {
        if !self.submitted.is_empty() {
            self.inner.poll();
        }
    }

    /// A lost device may never call back. wgpu keeps what its commands use alive by itself, so
    /// nothing has to be waited for then, nor when this is dropped.
    fn next_ended(&mut self) -> Option<(Slot, Result<(), Code>)> {
        let mut outcomes = self.submitted.iter().enumerate();
        let (index, is_mapped) = outcomes.find_map(|(index, &slot)| {
            let outcome = self.slots.state(slot).outcome();
            Some((index, outcome.or(self.inner.is_lost().then_some(false))?))
        })?;
        let (slot, loss) = (self.submitted.remove(index), Device::<B>::loss(self));
        let state = self.slots.state(slot);
        if !is_mapped {
            state.buffer = None;
            state.failure.get_or_insert(OUT_OF_MEMORY);
        }
        Some((slot, loss.or(state.failure.take()).map_or(Ok(()), Err)))
    }

    fn loss(&self) -> Option<Code> {
        self.inner.is_lost().then_some(LOST)
    }

    fn read(&mut self, slot: Slot, offset: usize, into: &mut [u8]) -> Result<(), Code> {
        let mapping = self.slots.mapping(slot)?;
        B::copy(into, &mapping.read_slice()[offset..][..into.len()]);
        Ok(())
    }

    fn write(&mut self, slot: Slot, offset: usize, from: &[u8]) -> Result<(), Code> {
        self.slots.write(slot, offset, from)
    }

    fn can_copy(&mut self, from: &B, to: &B) -> Result<(), Obstacle> {
        let (target, _) = to.allocation(0).ok_or(Obstacle::OtherKind)?;
        if !self.inner.owns(target) {
            return Err(Obstacle::NoPeerAccess);
        }
        let length = from.length().min(to.length());
        match [from, to].map(|buffer| plain_words(buffer, length)) {
            [Some(from), Some(to)] if from.buffer != to.buffer => Ok(()),
            _ => Err(Obstacle::Unsupported),
        }
    }

    fn copy_between(&mut self, slot: Slot, from: &B, to: &B, length: u64) {
        let state = self.slots.state(slot);
        match [from, to].map(|buffer| plain_words(buffer, length)) {
            [Some(from), Some(to)] => state.batch.steps.push(Step::Copy([from, to])),
            _ => state.failure = Some(BUFFER_UNUSABLE),
        }
    }
}
