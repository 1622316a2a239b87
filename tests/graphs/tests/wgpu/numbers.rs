//! Values at the edges of their types.

use tensorway::graph::Unary;

use super::*;

#[test]
fn saturating_functions_are_right_at_the_extremes() -> Outcome {
    let sizes = [
        1e-20,
        1e-3,
        0.24,
        0.49,
        0.51,
        3.0,
        11.0,
        45.0,
        89.0,
        1e4,
        1e20,
        f32::MAX,
    ];
    let inputs = Vec::from_iter(sizes.into_iter().flat_map(|it| [it, -it]));
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    let slope = (8.0 / std::f64::consts::PI).sqrt();
    let functions: [(Unary, &dyn Fn(f64) -> f64); 6] = [
        (Unary::Tanh, &f64::tanh),
        (Unary::Sigmoid, &sigmoid),
        (Unary::Erf, &libm::erf),
        (Unary::Silu, &|x| x * sigmoid(x)),
        (Unary::Gelu, &|x| x * libm::erfc(-x / 2_f64.sqrt()) / 2.0),
        (Unary::GeluTanh, &|x| {
            x * sigmoid(slope * (x + 0.044715 * x.powi(3)))
        }),
    ];
    with_gpu(|gpu| {
        let x = gpu.tensor(&[inputs.len() as u64], &inputs)?;
        for (function, exact) in functions {
            for (&x, got) in inputs.iter().zip(read::<f32>(&x.unary(function)?)?) {
                let expected = exact(x.into());
                let is_close = (f64::from(got) - expected).abs() <= 2e-5 * expected.abs() + 1e-30;
                assert!(is_close, "{function:?} of {x} is {got}, and not {expected}");
            }
        }
        let infinities = gpu.tensor(&[2], &[f32::INFINITY, f32::NEG_INFINITY])?;
        assert_eq!(read::<f32>(&infinities.tanh()?)?, [1.0, -1.0]);
        assert_eq!(read::<f32>(&infinities.gelu_tanh()?)?, [f32::INFINITY, 0.0]);
        Ok(())
    })
}

#[test]
fn sixteen_bit_floats_round_and_widen_as_on_the_processor() -> Outcome {
    // Every sign, exponent and kept bit, with ties and their neighbours below those.
    let tails = [0, 1, 0xfff];
    let bits = (0..1 << 20).flat_map(|high: u32| tails.map(|tail| high << 12 | tail));
    let numbers = Vec::from_iter(bits.map(f32::from_bits));
    with_gpu(|gpu| {
        let x = gpu.flow.tensor(&[numbers.len() as u64], &numbers)?;
        for dtype in [DType::F16, DType::BF16] {
            let narrow = x.to(gpu.place)?.cast(dtype)?;
            narrow.wait()?;
            let wide = read(&narrow.cast(DType::F32)?)?;
            assert_close(&wide, &floats(&x.cast(dtype)?)?, 0.0, dtype);
        }
        Ok(())
    })
}

#[test]
fn casts_saturate_and_powers_take_any_base() -> Outcome {
    with_gpu(|gpu| {
        let x = gpu.tensor(&[5], &[-1e30, -1.9, f32::NAN, 3e9, f32::INFINITY])?;
        assert_eq!(
            read::<i32>(&x.cast(DType::I32)?)?,
            [i32::MIN, -1, 0, i32::MAX, i32::MAX]
        );
        assert_eq!(
            read::<u32>(&x.cast(DType::U32)?)?,
            [0, 0, 0, 3_000_000_000, u32::MAX]
        );
        let sizes = [0.0, 0.5, 1.0, 2.0, 3.0, f32::INFINITY, f32::NAN];
        let numbers = sizes.map(|it| [it, -it]).concat();
        let (base, exponent) = (
            gpu.tensor(&[14, 1], &numbers)?,
            gpu.tensor(&[14], &numbers)?,
        );
        let powers = base.pow(&exponent)?;
        let row = |&x: &f32| numbers.iter().map(move |&y| x.powf(y));
        let expected = Vec::from_iter(numbers.iter().flat_map(row));
        assert_close(&read(&powers)?, &expected, 1e-5, "pow");
        Ok(())
    })
}

#[test]
fn halves_of_a_word_are_written_apart_and_neighbours_stay() -> Outcome {
    with_gpu(|gpu| {
        let inputs = [
            gpu.noise(&[999, 7], DType::F16)?,
            gpu.noise(&[3, 999], DType::F16)?,
        ];
        gpu.agrees(inputs, |[whole, part]| {
            whole.write(1, 1, &part.transpose()?)
        })
    })
}

#[test]
fn a_nan_is_not_hidden_by_a_greater_number() -> Outcome {
    with_gpu(|gpu| {
        let elements = [1.0, f32::NAN, 2.0, f32::NAN];
        let x = || gpu.flow.tensor(&[4], &elements).map(|it| [it]);
        gpu.agrees(x()?, |[x]| x.maximum(5)?.minimum(0)?.relu())?;
        gpu.agrees(x()?, |[x]| x.max(0))?;
        gpu.agrees(x()?, |[x]| x.argmax(0))
    })
}
