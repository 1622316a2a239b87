//! What passes a device's limits, and what fails.

use std::rc::Rc;

use tensorway::flow::Meta;
use tensorway::graph::{Graph, WgslOp};

use super::*;

#[test]
fn a_grid_of_more_than_65535_workgroups_is_folded() -> Outcome {
    with_gpu(|gpu| {
        let count = 65_535 * 64 + 77;
        let x = gpu.tensor(&[count.into()], &Vec::from_iter(0_u32..count))?;
        assert!(read::<u32>(&x.add(1)?)?.into_iter().eq(1..=count));
        Ok(())
    })
}

#[test]
fn a_table_above_the_binding_limit_is_split() -> Outcome {
    with_gpu(|gpu| {
        let (rows, last) = (32 * 1024 + 2, gpu.noise(&[3, 1024], DType::F32)?);
        let table = gpu.flow.full(gpu.place, DType::F32, &[rows, 1024], 0.0)?;
        let table = table.write(0, rows - 3, &last.to(gpu.place)?)?;
        let indices = [3, 2, 1].map(|back| rows as u32 - back);
        let picked = table.gather(0, &gpu.tensor(&[3], &indices)?)?;
        assert!(table.meta()?.bytes() > Limits::default().max_storage_buffer_binding_size);
        assert_eq!(read::<f32>(&picked)?, last.to_vec::<f32>()?);
        Ok(())
    })
}

#[test]
fn every_kernel_reads_across_bindings_until_there_are_too_few() -> Outcome {
    let limits = Limits {
        max_storage_buffer_binding_size: 4096,
        max_compute_workgroups_per_dimension: 11,
        ..Limits::default()
    };
    with_device(limits, None, |gpu| {
        let (x, table) = (
            gpu.noise(&[2, 36], DType::F32)?,
            gpu.noise(&[131, 36], DType::F16)?,
        );
        gpu.agrees([x, table.clone()], |[x, table]| {
            x.matmul(&table.transpose()?)
        })?;
        gpu.agrees([table], |[table]| table.softmax(4.0)?.transpose()?.neg())?;
        let large = gpu.noise(&[5000], DType::F32)?.to(gpu.place)?;
        assert_fails(
            large.neg()?.wait(),
            "max_storage_buffers_per_shader_stage is 8",
        );
        Ok(())
    })
}

#[test]
fn a_row_of_millions_is_summed_whole() -> Outcome {
    with_gpu(|gpu| {
        let ones = gpu.tensor(&[1], &[1_u32])?.broadcast(&[17_000_001])?;
        assert_eq!(read::<u32>(&ones.sum(0)?)?, [17_000_001]);
        Ok(())
    })
}

#[test]
fn a_tensor_beyond_the_largest_buffer_is_an_error() -> Outcome {
    with_gpu(|gpu| {
        let huge = gpu.flow.full(gpu.place, DType::F32, &[1 << 27], 1.0)?;
        assert_fails(huge.wait(), "the device's largest");
        Ok(())
    })
}

#[test]
fn a_view_of_more_elements_than_a_shader_can_count_is_an_error() -> Outcome {
    with_gpu(|gpu| {
        let ones = gpu.tensor(&[1], &[1_u32])?.broadcast(&[(1 << 31) + 1])?;
        assert_fails(ones.sum(0)?.wait(), "more than 2^31 elements");
        Ok(())
    })
}

#[test]
fn a_bad_index_fails_its_run_and_not_the_next() -> Outcome {
    with_gpu(|gpu| {
        let table = gpu.tensor(&[3], &[5_u32, 6, 7])?;
        let pick = |index: i32| read::<u32>(&table.gather(0, &gpu.tensor(&[1], &[index])?)?);
        assert_fails(pick(3), "index 3 is outside the 3 rows");
        assert_fails(pick(-1), "index -1 is outside");
        assert_eq!(pick(2)?, [7]);
        Ok(())
    })
}

#[test]
fn a_lost_device_fails_runs_compilations_and_copies() -> Outcome {
    with_gpu(|gpu| {
        let (x, given) = (
            gpu.flow.input(gpu.place, DType::F32, &[1])?,
            gpu.tensor(&[1], &[1_f32])?,
        );
        let mut graph = Graph::builder()
            .inputs([&x])
            .outputs([&x.neg()?])
            .compile()?;
        let [first] = graph.run([given.clone()], &[])?;
        first.wait()?;
        let [under_way] = graph.run([given.clone()], &[])?;
        gpu.runner.device().destroy();
        // It may have ended before the loss. Either way the wait does.
        let _ = under_way.wait();
        drop((first, under_way));
        assert_fails(
            graph.run([given.clone()], &[]).and_then(|[it]| it.wait()),
            "lost",
        );
        assert_fails(given.exp()?.wait(), "lost");
        assert_fails(read::<f32>(&given), "lost");
        assert_fails(gpu.tensor(&[1], &[1_f32]).and_then(|it| it.wait()), "lost");
        Ok(())
    })
}

#[test]
fn a_long_run_is_cut_into_submissions() -> Outcome {
    let source = "fn element(i: u32) -> u32 { return input0(0u) + 1u; }";
    with_gpu(|gpu| {
        // Each step is reckoned by its largest tensor: this one, which it never reads.
        let meta = Meta::vector(DType::F16, 1 << 25).on(gpu.place);
        let large = gpu.flow.wrap(meta, gpu.flow.allocate(&meta)?)?;
        let (op, zero) = (
            Rc::new(WgslOp::per_element("next", source)),
            gpu.tensor(&[1], &[0_u32])?,
        );
        zero.wait()?;
        let next = |x: Tensor, _| gpu.flow.custom(op.clone(), &[&x, &large], x.shape()?);
        let (count, before) = ((0..40).try_fold(zero, next)?, gpu.runner.counters());
        count.wait()?;
        assert_eq!(gpu.runner.counters().submissions - before.submissions, 2);
        assert_eq!(read::<u32>(&count)?, [40]);
        Ok(())
    })
}
