//! What runs cost the device, and the memory that they can be given.

use tensorway::graph::{Graph, parameter};

use super::*;

#[test]
fn a_run_is_one_upload_and_one_submission_and_makes_nothing() -> Outcome {
    with_gpu(|gpu| {
        let table = gpu.noise(&[16, 8], DType::F32)?.to(gpu.place)?;
        let token = gpu.flow.input(gpu.place, DType::U32, &[1])?;
        let x = table
            .gather(0, &token)?
            .add(&table.slice(0, parameter(0, 15)?, 1)?)?;
        let next = x.matmul(&table.transpose()?)?.argmax(1)?;
        let mut graph = Graph::builder()
            .inputs([&token])
            .outputs([&next])
            .compile()?;
        let mut token = gpu.tensor(&[1], &[3_u32])?;
        let mut run = |position| {
            [token] = graph.run([token.clone()], &[position])?;
            token.wait()
        };
        (0..6).try_for_each(&mut run)?;
        let mut expected = gpu.runner.counters();
        (6..16).try_for_each(&mut run)?;
        expected.submissions += 10;
        expected.parameter_uploads += 10;
        expected.dispatches += 10 * graph.steps() as u64;
        assert_eq!(gpu.runner.counters(), expected);
        Ok(())
    })
}

#[test]
fn a_chain_of_a_hundred_ops_is_one_dispatch() -> Outcome {
    with_gpu(|gpu| {
        gpu.agrees([gpu.noise(&[64], DType::F32)?], |[x]| {
            (0..25).try_fold(x.clone(), |y, _| y.mul(0.5)?.add(x)?.abs()?.sub(0.25))
        })?;
        assert_eq!(gpu.runner.counters().dispatches, 1);
        Ok(())
    })
}

#[test]
fn equal_layers_share_a_pipeline_and_each_has_a_time() -> Outcome {
    with_gpu(|gpu| {
        let x = gpu.flow.input(gpu.place, DType::F32, &[4, 4])?;
        let y = (0..5).try_fold(x.clone(), |y, _| y.matmul(&x)?.relu())?;
        let graph = Graph::builder().inputs([&x]).outputs([&y]).compile()?;
        let report = graph.profile([gpu.noise(&[4, 4], DType::F32)?.to(gpu.place)?], &[])?;
        assert_eq!(
            report.steps.iter().filter(|it| !it.time.is_zero()).count(),
            5
        );
        let counters = gpu.runner.counters();
        // A profile warms up first.
        assert_eq!((counters.pipelines, counters.dispatches), (1, 2 * 5));
        Ok(())
    })
}

#[test]
fn one_buffer_can_be_several_inputs_and_the_output() -> Outcome {
    with_gpu(|gpu| {
        let x = || gpu.noise(&[12, 12], DType::F32).map(|it| [it]);
        gpu.agrees(x()?, |[x]| x.mul(x)?.add(&x.transpose()?))?;
        gpu.agrees(x()?, |[x]| {
            let square = x.matmul(x)?;
            square
                .matmul(&square)?
                .add(&square)?
                .softmax(1.0)?
                .rms_norm(x, 1e-5)
        })?;
        let [a, b] = [(); 2].map(|()| gpu.flow.input(gpu.place, DType::U32, &[2]));
        let (a, b, twice) = (a?, b?, gpu.tensor(&[2], &[3_u32, 4])?);
        let mut graph = Graph::builder()
            .inputs([&a, &b])
            .outputs([&a.mul(&b)?])
            .compile()?;
        let [product] = graph.run([twice.clone(), twice], &[])?;
        assert_eq!(read::<u32>(&product)?, [9, 16]);
        Ok(())
    })
}

#[test]
fn tensors_may_start_at_any_element_of_a_buffer() -> Outcome {
    with_gpu(|gpu| {
        for dtype in [DType::F32, DType::F16] {
            let host = gpu.noise(&[200], dtype)?;
            let (whole, all) = (host.to(gpu.place)?, floats(&host)?);
            for start in [0, 1, 68, 131] {
                let part = whole.clone().rows(start..start + 8)?;
                let mut expected = all[start as usize..][..8].to_vec();
                assert_eq!(floats(&part)?, expected);
                assert_eq!(floats(&part.neg()?.neg()?)?, expected);
                let zero = gpu.flow.full(gpu.place, dtype, &[1], 0.0)?;
                expected[2] = 0.0;
                assert_eq!(floats(&part.write(0, 2, &zero)?)?, expected);
            }
            assert_eq!(floats(&whole)?, all);
        }
        Ok(())
    })
}

#[test]
fn a_copy_that_would_spill_into_a_neighbour_is_refused() -> Outcome {
    with_gpu(|gpu| {
        let (whole, two) = (
            gpu.tensor(&[2], &[1_u32, 2])?,
            gpu.tensor(&[2], &[0_u32; 2])?,
        );
        let first = whole.clone().rows(0..1)?.storage()?;
        let uploaded = gpu.runner.upload(&[0; 8], &first);
        for outcome in [uploaded, gpu.runner.copy(&two.storage()?, &first)] {
            assert_fails(outcome.map_err(Failure::new), "8 bytes do not fit in 4");
        }
        assert_eq!(read::<u32>(&whole)?, [1, 2]);
        Ok(())
    })
}

#[test]
fn uploads_pass_through_bounded_staging() -> Outcome {
    with_gpu(|gpu| {
        let numbers = Vec::from_iter(0_u32..10_000_001);
        let tensor = gpu.tensor(&[numbers.len() as u64], &numbers)?;
        tensor.wait()?;
        let counters = gpu.runner.counters();
        assert!(
            counters.staging_bytes <= 16 << 20 && counters.buffers <= 4,
            "{counters:?}"
        );
        assert!(read::<u32>(&tensor)? == numbers);
        Ok(())
    })
}
