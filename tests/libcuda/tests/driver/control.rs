use super::*;

#[test]
fn calls_that_wait_or_use_pageable_memory_are_counted() {
    in_own_process(|| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        let stream = new_stream();
        let (device, host) = (allocate(stream.context(), 8), pinned(8) as u64);
        stand_in.take("");
        let copy = |to| unsafe { sys::cuMemcpyAsync(to, device, 8, stream.cu_stream()) };
        let counts = || ["cuMemcpy", "pageable", "synchronising"].map(|it| stand_in.take(it));
        assert_eq!((copy(host), counts()), (CUDA_SUCCESS, [1, 0, 0]));
        assert_eq!(
            (copy([0_u8; 8].as_mut_ptr() as u64), counts()),
            (CUDA_SUCCESS, [1, 1, 1])
        );
        assert_eq!(
            (unsafe { sys::cuMemFree_v2(device) }, counts()),
            (CUDA_SUCCESS, [0, 0, 1])
        );
    });
}

#[test]
fn an_injected_error_strikes_once_unless_it_is_sticky() {
    in_own_process(|| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        let _stream = new_stream();
        let allocate = || [(); 3].map(|()| unsafe { sys::cuMemAlloc_v2(&mut 0, 8) } as u32);
        stand_in.fail("cuMemAlloc", 1, 2, false);
        assert_eq!(allocate(), [0, 2, 0]);
        stand_in.fail("cu", 1, 214, true);
        assert_eq!(allocate(), [0, 214, 214]);
    });
}

#[test]
fn a_copy_from_memory_that_was_freed_on_another_stream_faults() {
    use cudarc::driver::DevicePtr;
    in_own_process(|| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        let (owner, slow) = (new_stream(), new_stream());
        let (slice, gate) = (owner.alloc_zeros::<u8>(8).unwrap(), Gate::shut(&slow));
        let address = slice.device_ptr(&owner).0;
        assert_eq!(
            unsafe { sys::cuMemcpyAsync(pinned(8) as u64, address, 8, slow.cu_stream()) },
            CUDA_SUCCESS
        );
        drop(slice);
        owner.synchronize().unwrap();
        drop(gate);
        assert_eq!(
            slow.synchronize().unwrap_err().0,
            CUDA_ERROR_ILLEGAL_ADDRESS
        );
        assert_eq!(stand_in.take("undefined"), 1);
    });
}
