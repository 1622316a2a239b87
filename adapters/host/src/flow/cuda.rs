//! Tensors in an NVIDIA GPU's memory, and kernels that end with a stream's work.

use tensorway_cuda::cudarc::driver::{CudaContext, CudaEvent, CudaStream};

use super::{Failure, Flow, Place, Promise, Storage, Tensor, finish_when};

/// A point in a stream. Dropping it waits for that, so that no buffer is freed under a kernel.
struct Launched(CudaEvent);

impl Drop for Launched {
    fn drop(&mut self) {
        if matches!(self.0.try_is_complete(), Ok(false)) {
            let _ = self.0.synchronize();
        }
    }
}

impl Flow {
    /// Makes the memory of the GPU with this number a place for tensors, and adds the GPU to the
    /// endpoint, if there is one. A kernel on any stream may use a tensor's [`Storage::address`].
    /// Adding it again gives the same place.
    pub fn add_cuda(&self, ordinal: usize) -> Result<Place, Failure> {
        // cudarc would panic where there is no driver.
        let count = tensorway_cuda::devices().map_err(Failure::new)?.len();
        if ordinal >= count {
            return Err(
                format!("there is no GPU {ordinal} among the {count} of this machine").into(),
            );
        }
        (self.with_endpoint(|endpoint| endpoint.add_cuda(ordinal))).transpose()?;
        self.place_of(ordinal, || {
            // No kernel runs on it, so neither an allocation nor a transfer waits for one.
            let stream = CudaContext::new(ordinal).and_then(|context| context.new_stream());
            let stream = stream.map_err(Failure::new)?;
            self.add_place(move |bytes| {
                let memory = stream.alloc_zeros::<u8>(bytes as usize);
                let memory = memory.and_then(|memory| stream.synchronize().map(|()| memory));
                Storage::new(memory.map_err(Failure::new)?)
            })
        })
    }
}

/// [`finish_when`] the work that `stream` has been given so far has ended.
pub fn finish_after_stream(
    stream: &CudaStream,
    inputs: &[Tensor],
    results: &mut [Promise],
) -> Result<(), Failure> {
    let launched = Launched(stream.record_event(None).map_err(Failure::new)?);
    finish_when(inputs, results, move || {
        let Launched(event) = &launched;
        event.try_is_complete().map_err(Failure::new)
    })
}
