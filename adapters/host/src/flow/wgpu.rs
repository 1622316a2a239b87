//! Tensors in wgpu buffers, and kernels that end with a submission.

use std::ops::Range;

use tensorway_wgpu::{Submitted, WgpuSlice, wgpu};

use super::{Failure, Flow, Place, Promise, Storage, Tensor, finish_when};

impl Flow {
    /// Makes a wgpu device's memory a place for tensors, and adds the device to the endpoint, if
    /// there is one. Its buffers have [`WgpuSlice::USAGES`]. With the feature `graph`, graphs run
    /// there. Adding it again gives the same place.
    pub fn add_wgpu(&self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Place, Failure> {
        (self.with_endpoint(|endpoint| endpoint.add_wgpu(device, queue))).transpose()?;
        self.place_of((device.clone(), queue.clone()), || {
            // First, because a place cannot be given back if this fails.
            #[cfg(feature = "graph")]
            let runner =
                crate::graph::WgpuRunner::new(device, queue, None).map_err(Failure::new)?;
            let owner = device.clone();
            let place = self.add_place(move |bytes| {
                Storage::new(WgpuSlice::zeroed(&owner, bytes).map_err(Failure::new)?)
            })?;
            #[cfg(feature = "graph")]
            self.add_backend(place, runner);
            Ok(place)
        })
    }
}

/// [`finish_when`] the work that `queue` has been given so far has ended.
pub fn finish_after_submission(
    device: &wgpu::Device,
    queue: &wgpu::Queue,
    inputs: &[Tensor],
    results: &mut [Promise],
) -> Result<(), Failure> {
    let submitted = Submitted::new(device, queue).map_err(Failure::new)?;
    finish_when(inputs, results, move || {
        submitted.has_ended().map_err(Failure::new)
    })
}

impl Storage {
    /// The wgpu buffer that its bytes are in, if they are in one, and where.
    pub fn wgpu(&self) -> Option<(&wgpu::Buffer, Range<u64>)> {
        let buffer = (self.memory().map(WgpuSlice::buffer)).or_else(|| self.memory())?;
        Some((buffer, self.address()..self.address() + self.bytes()))
    }
}
