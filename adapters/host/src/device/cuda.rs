//! NVIDIA GPU memory at either end of any send or receive.
//!
//! [`Endpoint::add_cuda`] sets a GPU up. After that these can be posted, whole or through
//! [`Scattered`](crate::Scattered) and [`Pool::on_device`](crate::Pool::on_device):
//!
//! | Owner | For |
//! |---|---|
//! | `Box<CudaSlice<T>>` | A cudarc slice. Layouts and pools take it with no box |
//! | `Arc<CudaSlice<T>>` | The same, for many sends at once |
//! | [`Pointer`] | Memory and a stream of another runtime, such as PyTorch |
//!
//! A request follows the work that its buffer's stream was given before it was posted, and what a
//! finished receive wrote is visible to any later work.
//!
//! ```no_run
//! use tensorway::cuda::cudarc::driver::CudaContext;
//!
//! let mut endpoint = tensorway::Endpoint::join()?;
//! endpoint.add_cuda(0)?;
//! let stream = CudaContext::new(0)?.default_stream();
//! let tensor = Box::new(stream.alloc_zeros::<f32>(1 << 20)?);
//! let mut request = match endpoint.rank() {
//!     0 => endpoint.post_send((endpoint.peer(1), 7), tensor)?,
//!     _ => endpoint.post_receive((endpoint.peer(0), 7), tensor)?,
//! };
//! let (tensor, _status) = endpoint.wait(&mut request)?.into_result()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub use tensorway_cuda::{
    Config, Description, DriverError, Error, Location, Pointer, Stream, cudarc, devices,
    driver_version,
};
use tensorway_cuda::{Gpu, OnGpu, SlotMemory};

use super::{AnyDevice, DeviceId, Hosted};
use crate::{Availability, Buffer, Endpoint, Mappable, SetupError};

impl Hosted for Gpu {
    fn name(&self) -> &'static str {
        "cuda"
    }

    fn holds(&self, buffer: &Buffer) -> bool {
        OnGpu::place(buffer).is_some_and(|it| it.location.ordinal() == self.ordinal())
    }
}

impl Endpoint {
    /// Sets up the GPU with this number, so that its memory can be posted. Adding it again does nothing.
    ///
    /// It takes the GPU's primary context, loads a kernel and allocates its pools, so it may wait for
    /// kernels that are running. Nothing else does, until the endpoint is dropped.
    pub fn add_cuda(&mut self, ordinal: usize) -> Result<DeviceId, SetupError> {
        self.add_cuda_with(ordinal, &Config::default())
    }

    /// [`add_cuda`](Self::add_cuda) with pools of other sizes. The staging slots are as
    /// [`Config::staging`](crate::Config::staging) says.
    pub fn add_cuda_with(
        &mut self,
        ordinal: usize,
        config: &Config,
    ) -> Result<DeviceId, SetupError> {
        if let Some(id) = self.find_device(|it: &Gpu| it.ordinal() == ordinal) {
            return Ok(id);
        }
        let staging = self.config.staging_pool();
        // A link then copies between two processes' slots once, and on both their cores.
        let memory = Mappable::<u8>::zeroed(config.pinned_bytes(staging)).ok();
        let memory = memory.map(|it| Box::new(it) as SlotMemory);
        // SAFETY: it goes to the engine, and `Attached::exposed` lends it to nobody.
        #[allow(unsafe_code)]
        let gpu = unsafe { Gpu::open(ordinal, self.limits().peers, staging, config, memory) }?;
        self.add_any_device(AnyDevice::Cuda(Box::new(gpu)))
    }
}

/// Each GPU in words, or why there are none.
pub(crate) fn availability() -> Vec<Availability> {
    let describe = |it: &Description, (major, minor)| {
        let (ordinal, name, mebibytes) = (it.ordinal, &it.name, it.memory_bytes >> 20);
        Ok(format!(
            "GPU {ordinal}: {name}, {mebibytes} MiB, driver for CUDA {major}.{minor}"
        ))
    };
    let states = match driver_version().and_then(|version| Ok((devices()?, version))) {
        Ok((gpus, version)) => gpus.iter().map(|it| describe(it, version)).collect(),
        Err(error) => vec![Err(error.to_string())],
    };
    let name = "cuda";
    Vec::from_iter(states.into_iter().map(|state| Availability { name, state }))
}
