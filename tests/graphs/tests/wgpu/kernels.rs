//! Sizes at which kernels take vectors, tiles and lanes, which random graphs are too small for.

use tensorway::graph::{Graph, parameter};
use tensorway::sizes;

use super::*;

#[test]
fn products_agree_in_every_tiling() -> Outcome {
    with_both_tunings(|gpu| {
        let cases = [
            ([1, 256, 260], DType::F16),
            ([7, 68, 257], DType::F32),
            ([6, 35, 12], DType::BF16),
        ];
        for ([m, k, n], dtype) in cases {
            let (x, bias) = (
                gpu.noise(&[2, m, k], DType::F32)?,
                gpu.noise(&[n], DType::F32)?,
            );
            let inputs = [x.clone(), gpu.noise(&[k, n], dtype)?, bias];
            gpu.agrees(inputs, |[x, w, bias]| x.linear(w, bias)?.gelu())?;
            let inputs = [x, gpu.noise(&[n, k], dtype)?];
            gpu.agrees(inputs, |[x, w]| x.matmul(&w.transpose()?))?;
        }
        Ok(())
    })
}

#[test]
fn long_rows_agree_along_either_axis() -> Outcome {
    with_both_tunings(|gpu| {
        let x = || gpu.noise(&[5, 301], DType::F32).map(|it| [it]);
        gpu.agrees(x()?, |[x]| x.mul(9)?.causal_softmax(0.5)?.mul(300))?;
        gpu.agrees(x()?, |[x]| x.layer_norm(x, x, 1e-5))?;
        gpu.agrees(x()?, |[x]| x.mul(4)?.floor()?.argmax(1))?;
        gpu.agrees([gpu.noise(&[301, 19], DType::F16)?], |[x]| {
            x.mean(0)?.mul(9)
        })
    })
}

#[test]
fn attention_over_a_cache_agrees_for_a_prompt_and_for_single_tokens() -> Outcome {
    with_both_tunings(|gpu| {
        let outputs = |place| -> Outcome<Vec<f32>> {
            let (position, length) = (parameter(0, 80)?, parameter(1, 70)?);
            let x = gpu.flow.input(place, DType::F32, &sizes![length, 2, 16])?;
            let heads = x.permute(&[1, 0, 2])?.rope(10000.0, position)?;
            let cache = gpu.flow.full(place, DType::F16, &[2, 80, 16], 0.0)?;
            let written = cache.write(1, position, &heads.cast(DType::F16)?)?;
            let keys = written.slice(1, 0, position + length)?;
            let scores = heads.matmul(&keys.transpose()?)?.causal_softmax(0.25)?;
            let mixed = scores.matmul(&keys)?.permute(&[1, 0, 2])?;
            let builder = Graph::builder().inputs([&x]).state(&cache, &written);
            let (mut graph, mut all) = (builder.outputs([&mixed]).compile()?, Vec::new());
            for run in [[0, 66], [66, 1], [67, 0], [67, 3]] {
                let x = gpu.noise(&[run[1].into(), 2, 16], DType::F32)?;
                let [mixed] = graph.run([x.to(place)?], &run)?;
                all.extend(floats(&mixed)?);
            }
            Ok(all)
        };
        assert_close(
            &outputs(gpu.place)?,
            &outputs(Place::HOST)?,
            1e-3,
            "attention",
        );
        Ok(())
    })
}
