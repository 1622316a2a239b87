//! Single ops at the sizes and values that random graphs do not reach.

use fastrand::Rng;
use tensorway::DType::{BF16, F16, F32, I32, U32};
use tensorway::flow::Place;
use tensorway::graph::{Binary, Graph, Op, Reduction, Unary, parameter, sizes};
use tensorway::{DType, Flow, Tensor};

use crate::array::precision;
use crate::reference::apply;
use crate::{Array, Outcome};

/// Compares one op with the reference. `scale` is the size of the terms that may cancel in it.
fn check(flow: &Flow, place: Place, op: Op, inputs: &[&Array], scale: f64) -> Outcome {
    let tensors = inputs.iter().map(|it| it.upload(flow, place));
    let tensors = tensors.collect::<Outcome<Vec<_>>>()?;
    let result = Array::download(&flow.record(op, &Vec::from_iter(&tensors))?)?;
    compare(&result, op, inputs, scale);
    Ok(())
}

fn compare(result: &Array, op: Op, inputs: &[&Array], scale: f64) {
    let expected = apply(op, inputs, &[0; 4]).expect("it is in range");
    let tolerance = |it: f64| 4.0 * precision(result.dtype) * it.abs() + precision(F32) * scale;
    let kinds = Vec::from_iter(inputs.iter().map(|it| (it.dtype, &it.shape)));
    result.assert_near(&expected, tolerance, &format!("{op:?} of {kinds:?}"));
}

fn vector(dtype: DType, values: &[f64]) -> Array {
    Array::new(dtype, &[values.len()], |it| values[it[0]])
}

/// Vectors and matrices by weights that are stored either way round, across every tile's edge.
pub fn products_are_right_in_every_orientation_and_dtype(flow: &Flow, place: Place) -> Outcome {
    let rng = &mut Rng::with_seed(1);
    for [m, k, n] in [
        [1, 531, 267],
        [1, 3, 66_000],
        [3, 531, 267],
        [6, 53, 29],
        [33, 531, 267],
        [259, 9, 270],
        [70, 531, 1],
        [2, 0, 3],
    ] {
        for (left, right) in [(F32, F32), (F32, BF16), (F16, F16)] {
            let (x, weight) = (
                Array::random(left, &[m, k], rng),
                Array::random(right, &[k, n], rng),
            );
            let turned = Array::new(right, &[n, k], |it| weight.at(&[it[1], it[0]]));
            let turned = turned.upload(flow, place)?.transpose()?;
            for stored in [weight.upload(flow, place)?, turned] {
                let product = Array::download(&x.upload(flow, place)?.matmul(&stored)?)?;
                compare(&product, Op::Matmul, &[&x, &weight], k as f64 / 4.0);
            }
        }
    }
    Ok(())
}

/// Rows that are longer than any block or workgroup.
pub fn long_rows_are_right(flow: &Flow, place: Place) -> Outcome {
    let rng = &mut Rng::with_seed(2);
    let x = Array::random(F32, &[3, 5002], rng);
    for flag in [false, true] {
        let ops = [
            Op::Softmax {
                scale: 3.0,
                is_causal: flag,
            },
            Op::Normalize {
                epsilon: 1e-5,
                is_centered: flag,
            },
            Op::Rope {
                base: 1e4,
                is_interleaved: flag,
                position: 2.into(),
            },
        ];
        for (op, scale) in ops.into_iter().zip([1e-3, 1.0, 4.0]) {
            check(flow, place, op, &[&x], scale)?;
        }
    }
    let whole = Array::random(I32, &[2, 3000], rng);
    for axis in [0, 1] {
        for reduction in [Reduction::Sum, Reduction::Max, Reduction::ArgMax] {
            check(flow, place, Op::Reduce { reduction, axis }, &[&x], 100.0)?;
            check(flow, place, Op::Reduce { reduction, axis }, &[&whole], 0.0)?;
        }
        let indices = Array::new(I32, &[[2, 2500][axis]], |_| {
            rng.usize(..x.shape[axis]) as f64
        });
        check(flow, place, Op::Gather { axis }, &[&x, &indices], 0.0)?;
    }
    let y = Array::random(F32, &[5002], rng);
    check(flow, place, Op::Binary(Binary::Sub), &[&x, &y], 0.0)
}

/// No function gives NaN where its exponential overflows, and integers wrap or saturate.
pub fn extremes_are_right(flow: &Flow, place: Place) -> Outcome {
    use Unary::*;
    let sizes = [
        0.0, 1e-20, 1e-4, 0.29, 0.31, 1.0, 5.0, 20.0, 45.0, 100.0, 1e4, 1e12, 3e38,
    ];
    let x = vector(F32, &[sizes, sizes.map(|it| -it)].concat());
    for function in [Tanh, Sigmoid, Erf, Gelu, GeluTanh, Silu] {
        check(flow, place, Op::Unary(function), &[&x], 1.0)?;
    }
    let exponents = vector(F32, &[-1e30, -200.0, -20.0, 0.0, 20.0]);
    check(flow, place, Op::Unary(Exp), &[&exponents], 1e-30)?;
    let (scale, is_causal) = (1.0, false);
    let scores = vector(F32, &[1e4, -3e38, 9999.0, -1e4]);
    check(
        flow,
        place,
        Op::Softmax { scale, is_causal },
        &[&scores],
        1.0,
    )?;
    for dtype in [I32, U32, BF16] {
        check(flow, place, Op::Cast(dtype), &[&x], 0.0)?;
    }
    for dtype in [I32, U32] {
        let x = vector(
            dtype,
            &[-2147483648.0, 2147483647.0, -7.0, 7.0, 16_777_217.0],
        );
        let y = vector(dtype, &[-1.0, 2.0, 2.0, 0.0, 1.0]);
        for function in [
            Binary::Add,
            Binary::Mul,
            Binary::Div,
            Binary::Less,
            Binary::Maximum,
        ] {
            check(flow, place, Op::Binary(function), &[&x, &y], 0.0)?;
        }
    }
    Ok(())
}

/// It names the index, and the next run is sound.
pub fn a_bad_index_fails_its_run(flow: &Flow, place: Place) -> Outcome {
    let table = vector(F32, &[1.0, 2.0, 3.0]).upload(flow, place)?;
    let pick =
        |index| Array::download(&table.gather(0, &vector(I32, &[index]).upload(flow, place)?)?);
    for index in [3.0, -1.0] {
        let words = pick(index).expect_err("it is out of range").to_string();
        assert!(words.contains("index"), "{words}");
    }
    assert_eq!(pick(2.0)?.values, [3.0]);
    Ok(())
}

/// Minus infinity shuts a gate and masks a score, and a scale does not make scores overflow.
pub fn infinities_mask_and_scaled_scores_do_not_overflow(flow: &Flow, place: Place) -> Outcome {
    let x = vector(F32, &[f64::NEG_INFINITY, 3e38, 0.0, 3e38]).upload(flow, place)?;
    assert_eq!(
        Array::download(&x.softmax(4.0)?)?.values,
        [0.0, 0.5, 0.0, 0.5]
    );
    assert_eq!(
        Array::download(&x.neg()?.softmax(-4.0)?)?.values,
        [0.0, 0.5, 0.0, 0.5]
    );
    for function in [Unary::Gelu, Unary::GeluTanh, Unary::Silu] {
        assert_eq!(
            Array::download(&x.unary(function)?)?.values[0],
            0.0,
            "{function:?}"
        );
    }
    Ok(())
}

/// Each kernel takes no rows, sums and products of nothing are zero, and all at the bound is right.
pub fn lengths_run_from_zero_to_their_bound(flow: &Flow, place: Place) -> Outcome {
    let length = parameter(0, 3)?;
    let x = flow.input(place, F16, &sizes![length, 2])?;
    let rows = x.rope(1e4, 0)?.rms_norm(&x, 1e-5)?.causal_softmax(0.0)?;
    let outputs = [
        x.sum(0)?,
        x.transpose()?.matmul(&x)?.slice(0, 0, 1)?,
        Tensor::concat(0, &[&x, &x.slice(0, length, 0)?, &x])?.sum(0)?,
        (flow.full(place, F16, &[3, 2], 5.0)?.write(0, 0, &x)?).sum(0)?,
        rows.gather(1, &flow.full(place, U32, &[2], 0.0)?)?.sum(0)?,
    ];
    let builder = Graph::builder().inputs([&x]).outputs(&outputs);
    let mut graph = builder.outputs([&rows]).compile()?;
    for (count, sums) in [
        (0, [0.0, 0.0, 0.0, 15.0, 0.0]),
        (3, [6.0, 12.0, 12.0, 6.0, 1.5]),
    ] {
        let twos = Array::new(F16, &[count, 2], |_| 2.0).upload(flow, place)?;
        let results = graph.run_list([twos], &[count as u32])?;
        for (result, sum) in results.iter().zip(sums) {
            assert_eq!(Array::download(result)?.values, [sum; 2], "{count} rows");
        }
        assert_eq!(Array::download(&results[5])?.shape, [count, 2]);
    }
    Ok(())
}
