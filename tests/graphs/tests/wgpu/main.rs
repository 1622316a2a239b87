//! Graphs on wgpu, with the default limits unless a test says otherwise.

mod custom;
mod kernels;
mod limits;
mod numbers;
mod runs;
mod suite;

use std::fmt::Debug;

use tensorway::flow::{Element, Failure, Place};
use tensorway::graph::{Tuning, WgpuRunner};
use tensorway::wgpu::Limits;
use tensorway::{DType, Flow, Tensor};

type Outcome<T = ()> = Result<T, Failure>;

const TUNINGS: [Tuning; 2] = [Tuning::Software, Tuning::Gpu];

struct Gpu {
    flow: Flow,
    place: Place,
    runner: WgpuRunner,
}

fn with_gpu(test: impl FnOnce(Gpu) -> Outcome) -> Outcome {
    with_device(Limits::default(), None, test)
}

fn with_both_tunings(test: impl Fn(Gpu) -> Outcome) -> Outcome {
    let run = |tuning| with_device(Limits::default(), Some(tuning), &test);
    TUNINGS.into_iter().try_for_each(run)
}

/// Skips the test where there is no adapter, unless `CI` is `true`.
fn with_device(
    limits: Limits,
    tuning: Option<Tuning>,
    test: impl FnOnce(Gpu) -> Outcome,
) -> Outcome {
    let (device, queue) = match tensorway::device::open_wgpu(Some(limits)) {
        Ok(opened) => opened,
        Err(why) if std::env::var("CI").is_ok_and(|it| it == "true") => {
            return Err(Failure::new(why));
        }
        Err(why) => {
            eprintln!("skipped: {why}");
            return Ok(());
        }
    };
    let flow = Flow::new()?;
    let place = flow.add_wgpu(&device, &queue)?;
    let runner = WgpuRunner::new(&device, &queue, tuning).map_err(Failure::new)?;
    flow.add_backend(place, runner.clone());
    test(Gpu {
        flow,
        place,
        runner,
    })
}

impl Gpu {
    fn tensor<T: Element>(&self, shape: &[u64], elements: &[T]) -> Outcome<Tensor> {
        self.flow.tensor(shape, elements)?.to(self.place)
    }

    /// Seeded numbers from -1 to 1, on the host.
    fn noise(&self, shape: &[u64], dtype: DType) -> Outcome<Tensor> {
        let count = shape.iter().product();
        let mut random = fastrand::Rng::with_seed(count);
        let elements = Vec::from_iter((0..count).map(|_| 2.0 * random.f32() - 1.0));
        let tensor = self.flow.tensor(shape, &elements)?.cast(dtype)?;
        tensor.wait().and(Ok(tensor))
    }

    /// Checks that `compute` gives on the device what it gives on the processor.
    #[track_caller]
    fn agrees<const N: usize>(
        &self,
        inputs: [Tensor; N],
        compute: impl Fn([&Tensor; N]) -> Outcome<Tensor>,
    ) -> Outcome {
        let moved = inputs.iter().map(|it| it.to(self.place));
        let moved: Vec<_> = moved.collect::<Outcome<_>>()?;
        let got = compute(std::array::from_fn(|it| &moved[it]))?;
        let tolerance = match got.meta()?.dtype() {
            DType::F16 | DType::BF16 => 1e-2,
            _ => 1e-4,
        };
        let expected = floats(&compute(inputs.each_ref())?)?;
        assert_close(&floats(&got)?, &expected, tolerance, got.meta()?);
        Ok(())
    }
}

fn read<T: Element>(tensor: &Tensor) -> Outcome<Vec<T>> {
    tensor.to(Place::HOST)?.to_vec()
}

fn floats(tensor: &Tensor) -> Outcome<Vec<f32>> {
    tensor.to(Place::HOST)?.cast(DType::F32)?.to_vec()
}

#[track_caller]
fn assert_close(got: &[f32], expected: &[f32], tolerance: f32, case: impl Debug) {
    assert_eq!(got.len(), expected.len(), "{case:?}");
    for (index, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let is_close = match expected.is_finite() {
            true => (got - expected).abs() <= tolerance * expected.abs().max(1.0),
            false => got == expected || got.is_nan() && expected.is_nan(),
        };
        assert!(
            is_close,
            "{case:?}: element {index} is {got}, and not {expected}"
        );
    }
}

#[track_caller]
fn assert_fails<T>(outcome: Outcome<T>, words: &str) {
    let said = outcome.err().expect("it must fail").to_string();
    assert!(said.contains(words), "{said}");
}
