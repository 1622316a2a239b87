//! Kernels on a CUDA stream and in a wgpu submission, between a receive and a send.

#![cfg(any(feature = "cuda", feature = "wgpu"))]

use tensorway::Endpoint;
use tensorway::flow::Place;

use super::later::count_polls;
use super::*;

/// Passes `elements` through the device's memory and `op`, and gives the tensor that comes back.
fn through(flow: &Flow, place: Place, op: impl Op, elements: &[u32]) -> Result<Tensor, Failure> {
    let me = flow.peer(0);
    let _ = flow.send((me, 1), flow.receive_on(place, (me, 0))?.apply(op)?)?;
    let _ = flow.send((me, 0), flow.tensor(&[elements.len() as u64], elements)?)?;
    Ok(flow.receive((me, 1))?)
}

#[cfg(feature = "cuda")]
#[test]
fn a_kernel_on_a_cuda_stream_wakes_a_sleeping_wait_and_an_awaiting_task() {
    use tensorway::cuda::cudarc::driver::{CudaContext, result};
    use tensorway_libcuda_support::{Gate, delay, in_own_process, stand_in::StandIn};

    let test = || {
        let flow = Flow::on(Endpoint::new(support::config())?)?;
        assert!(
            flow.add_cuda(99)
                .is_err_and(|it| it.to_string().contains("no GPU 99"))
        );
        let (place, stream) = (flow.add_cuda(0)?, CudaContext::new(0)?.new_stream()?);
        assert_eq!(flow.add_cuda(0)?, place);
        let copy = || {
            let stream = stream.clone();
            let op = kernel("copy", move |inputs, results| {
                let (from, to) = (inputs[0].storage()?, results[0].storage()?);
                delay(&stream, later::NAP);
                let (bytes, on) = (from.bytes() as usize, stream.cu_stream());
                #[allow(unsafe_code)]
                // SAFETY: both have that many bytes, and are kept until the stream has passed.
                unsafe { result::memcpy_dtod_async(to.address(), from.address(), bytes, on) }
                    .map_err(Failure::new)?;
                tensorway::flow::finish_after_stream(&stream, inputs, results)
            });
            op.with_shapes(same_shape)
        };
        let elements: Vec<u32> = (0..LARGE as u32).collect();
        assert!(through(&flow, place, copy(), &elements)?.as_slice::<u32>()? == elements);
        let awaited = count_polls(through(&flow, place, copy(), &elements[1..])?).0?;
        assert!(awaited.as_slice::<u32>()? == &elements[1..]);
        assert!(
            flow.usage().allocations <= 4,
            "the second round reuses the buffers"
        );

        if let Some(driver) = StandIn::get() {
            let (gate, meta) = (Gate::shut(&stream), Meta::scalar(DType::U32).on(place));
            let result = flow.wrap(meta, flow.allocate(&meta)?)?.apply(copy())?;
            driver.fault(700);
            drop(gate);
            assert!(why(&result).contains("ILLEGAL_ADDRESS"), "{result:?}");
        }
        anyhow::Ok(())
    };
    in_own_process(|| test().expect("it works"));
}

#[cfg(feature = "wgpu")]
#[test]
fn a_wgpu_submission_wakes_a_sleeping_wait_and_an_awaiting_task() -> Outcome {
    use tensorway::wgpu;

    const DOUBLE: &str = "
        @group(0) @binding(0) var<storage, read_write> elements: array<u32>;
        @compute @workgroup_size(1)
        fn main(@builtin(global_invocation_id) id: vec3<u32>) { elements[id.x] *= 2u; }";

    let (device, queue) = match tensorway::device::open_wgpu(None) {
        Ok(opened) => opened,
        Err(error) => return tensorway_device_conformance::skip(&error.to_string()),
    };
    let flow = Flow::on(Endpoint::new(support::config())?)?;
    let place = flow.add_wgpu(&device, &queue)?;
    let (label, source) = (None, wgpu::ShaderSource::Wgsl(DOUBLE.into()));
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: None,
        module: &device.create_shader_module(wgpu::ShaderModuleDescriptor { label, source }),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let double = |loses_device: bool| {
        let (device, queue, pipeline) = (device.clone(), queue.clone(), pipeline.clone());
        let op = kernel("double", move |inputs, results| {
            assert!(results[0].reuse(&mut inputs[0])?);
            let storage = results[0].storage()?;
            let (buffer, _) = storage.wgpu().ok_or("it is elsewhere")?;
            let (layout, resource) = (
                &pipeline.get_bind_group_layout(0),
                buffer.as_entire_binding(),
            );
            let entries = &[wgpu::BindGroupEntry {
                binding: 0,
                resource,
            }];
            let group = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label,
                layout,
                entries,
            });
            let mut encoder = device.create_command_encoder(&Default::default());
            let mut pass = encoder.begin_compute_pass(&Default::default());
            pass.set_pipeline(&pipeline);
            pass.set_bind_group(0, &group, &[]);
            pass.dispatch_workgroups(storage.bytes() as u32 / 4, 1, 1);
            drop(pass);
            queue.submit([encoder.finish()]);
            if loses_device {
                device.destroy();
            }
            tensorway::flow::finish_after_submission(&device, &queue, inputs, results)
        });
        op.with_shapes(same_shape)
    };
    let (elements, doubled): (Vec<u32>, Vec<u32>) = (0..60_000).map(|it| (it, 2 * it)).unzip();
    assert!(through(&flow, place, double(false), &elements)?.as_slice::<u32>()? == doubled);
    let awaited = count_polls(through(&flow, place, double(false), &elements)?).0?;
    assert!(awaited.as_slice::<u32>()? == doubled);
    assert!(
        why(&through(&flow, place, double(true), &elements)?).ends_with("device has been lost")
    );
    Ok(())
}

#[cfg(feature = "wgpu")]
#[test]
fn a_wgpu_device_that_is_added_again_keeps_its_place_and_its_id() -> Outcome {
    let (device, queue) = match tensorway::device::open_wgpu(None) {
        Ok(opened) => opened,
        Err(error) => return tensorway_device_conformance::skip(&error.to_string()),
    };
    let (other, other_queue) = tensorway::device::open_wgpu(None)?;
    let mut config = support::config();
    config.limits.devices = 2;
    let mut endpoint = Endpoint::new(config)?;
    let id = endpoint.add_wgpu(&device, &queue)?;
    assert_eq!(endpoint.add_wgpu(&device, &queue)?, id);
    assert!(endpoint.add_wgpu(&device, &other_queue).is_err());

    for flow in [Flow::new()?, Flow::on(endpoint)?] {
        let place = flow.add_wgpu(&device, &queue)?;
        assert_eq!(flow.add_wgpu(&device, &queue)?, place);
        assert_ne!(flow.add_wgpu(&other, &other_queue)?, place);
    }
    Ok(())
}
