//! Adding devices, finding the one that holds a buffer, and sleeping while they work.

use std::os::fd::AsFd;

use tensorway_core::{Buffer as _, Engine};

use super::Endpoint;
use crate::device::{AnyDevice, Attached, DeviceId, Hosted, Timer};
use crate::platform::Host;
use crate::{Buffer, Error, Limit, Memory, SetupError};

impl Endpoint {
    /// Adds a device of the program's own, whose buffers can then be posted. Give it the slots of
    /// [`Config::staging_pool`](crate::Config::staging_pool), or any others.
    pub fn add_device(&mut self, device: impl Hosted) -> Result<DeviceId, SetupError> {
        self.add_any_device(AnyDevice::Foreign(Box::new(device)))
    }

    pub(crate) fn add_any_device(&mut self, device: AnyDevice) -> Result<DeviceId, SetupError> {
        let (device, capacity) = (Attached::new(device), self.config.limits.devices);
        if self.attached().count() >= capacity as usize {
            let limit = Limit::Devices;
            return Err(Error::Full { limit, capacity }.into());
        }
        let (name, terms) = (device.hosted().name(), device.hosted().terms());
        let refused = |error| SetupError::Device(format!("it cannot be waited on: {error}"));
        if let Some(descriptor) = device.hosted().descriptor() {
            self.watch(descriptor).map_err(refused)?;
        } else if self.timer.is_none() {
            let timer = Timer::new().map_err(refused)?;
            self.watch(timer.as_fd()).map_err(refused)?;
            self.timer = Some(timer);
        }
        let id = self.engine.add_device(device)?;
        tracing::info!(name, id = id.0, staging = ?terms.staging, "a device was added");
        // A preparation for sleep did not cover this device.
        self.keep_house();
        Ok(id)
    }

    /// A device that was added, if it is a `D`. A GPU from `add_cuda` is not given out.
    pub fn device_mut<D: Hosted>(&mut self, device: DeviceId) -> Option<&mut D> {
        let (id, _) = self.attached().nth(device.0.into())?;
        self.engine.device_mut(id).exposed()?.downcast_mut()
    }

    /// The first device that is a `D`, and that `is_it` picks.
    #[cfg(any(feature = "cuda-any-version", feature = "wgpu"))]
    pub(crate) fn find_device<D: Hosted>(&self, is_it: impl Fn(&D) -> bool) -> Option<DeviceId> {
        let fits = |device: &dyn std::any::Any| device.downcast_ref().is_some_and(&is_it);
        Some(self.attached().find(|it| fits(it.1.hosted()))?.0)
    }

    pub(crate) fn attached(&self) -> impl Iterator<Item = (DeviceId, &Attached)> {
        (0..).map(DeviceId).zip(self.engine.devices())
    }

    /// The buffer for a send. For most owners the test is decided at compile time.
    #[inline(always)]
    pub(super) fn source<M: Memory>(&self, memory: M) -> Buffer {
        match Buffer::new(memory) {
            buffer if buffer.is_on_device() => place(&self.engine, buffer, false),
            buffer => buffer,
        }
    }

    /// The buffer for a receive.
    #[inline(always)]
    pub(super) fn target<M: Memory>(&self, memory: M) -> Buffer {
        match Buffer::new(memory) {
            buffer if buffer.is_on_device() => place(&self.engine, buffer, true),
            buffer => buffer,
        }
    }

    pub(super) fn prepare_device_sleep(&mut self) {
        for id in (0..self.attached().count() as u8).map(DeviceId) {
            self.engine.device_mut(id).hosted_mut().prepare_sleep();
        }
    }

    /// Makes sure that a sleep ends while a device with no descriptor may have work.
    pub(super) fn arm_timer(&mut self) {
        if self.timer.is_some() && self.engine.awaits_devices() {
            let steps = self.attached().map(|it| it.1.steps).sum();
            self.timer.iter_mut().for_each(|timer| timer.arm(steps));
        }
    }
}

/// Finds the device that holds a buffer. The engine refuses one that no device holds.
#[cold]
#[inline(never)]
pub(crate) fn place(engine: &Engine<Host>, mut buffer: Buffer, is_target: bool) -> Buffer {
    let mut devices = (0..)
        .map(DeviceId)
        .zip(engine.devices().map(Attached::hosted));
    if let Some((id, device)) = devices.find(|it| it.1.holds(&buffer)) {
        let unit_bytes = is_target.then(|| device.unit_bytes(&buffer));
        buffer.place(id, unit_bytes.unwrap_or(1));
    }
    buffer
}
