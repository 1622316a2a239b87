//! Binds wgpu's buffers and its device to the endpoint.

use std::ops::Range;

use tensorway_wgpu::{Resident, WgpuDevice, WgpuSlice, wgpu};

use super::{AnyDevice, DeviceId, Hosted};
use crate::{Availability, Buffer, Endpoint, Layout, SetupError};

impl Endpoint {
    /// Adds the application's wgpu device, whose buffers can then be posted: whole as a
    /// [`wgpu::Buffer`], or in part as a [`WgpuSlice`]. Adding it again does nothing.
    ///
    /// A transfer follows the work that `queue` had been given when it was posted, and work that is
    /// submitted after a receive has finished sees its bytes. The endpoint polls the device while
    /// it has copies under way, which also runs the application's own wgpu callbacks. So those must
    /// not use the endpoint.
    pub fn add_wgpu(
        &mut self,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Result<DeviceId, SetupError> {
        if let Some(id) = self.find_device(|it: &WgpuDevice| it.serves(device, queue)) {
            return Ok(id);
        }
        let device = WgpuDevice::new(device, queue, self.config.staging_pool());
        let device = device.map_err(|error| SetupError::Device(error.to_string()))?;
        self.add_any_device(AnyDevice::Wgpu(Box::new(device)))
    }
}

pub(crate) fn availability() -> Vec<Availability> {
    let describe = |it: wgpu::AdapterInfo| {
        let (kind, driver) = (it.device_type, [it.driver, it.driver_info].join(" "));
        Ok(format!("{} ({kind:?}, {}, {driver})", it.name, it.backend))
    };
    let states = match tensorway_wgpu::adapters() {
        Ok(adapters) => adapters.into_iter().map(describe).collect(),
        Err(error) => vec![Err(error.to_string())],
    };
    let name = "wgpu";
    Vec::from_iter(states.into_iter().map(|state| Availability { name, state }))
}

impl Hosted for WgpuDevice {
    fn name(&self) -> &'static str {
        "wgpu"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        self.holds(buffer)
    }

    fn unit_bytes(&self, buffer: &Buffer) -> u32 {
        Self::unit_bytes(buffer)
    }
}

impl Resident for Buffer {
    fn address(&self) -> u64 {
        self.address()
    }

    fn layout(&self) -> Layout<'_> {
        self.layout()
    }

    fn allocation(&self, index: usize) -> Option<(&wgpu::Buffer, Range<u64>)> {
        let handle = self.allocation(index)?.handle;
        let whole = handle.downcast_ref::<wgpu::Buffer>();
        let slice = handle.downcast_ref::<WgpuSlice>();
        let whole = whole.map(|buffer| (buffer, 0..buffer.size()));
        whole.or(slice.map(|slice| (slice.buffer(), slice.range())))
    }
}
