//! Times two graphs beside burn, on the same wgpu adapter, and checks that both agree.
//!
//! A run ends when its result is on the host. The two take turns, after both have warmed up.

mod block;
mod chain;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use burn_tensor::{Device, DeviceKind, TensorData};
use tensorway::flow::Place;
use tensorway::{Flow, Tensor};

/// Makes the run that has a number, and shows its result where it lies on the host.
type Run<'a> = &'a mut dyn FnMut(usize, Look<'_>) -> Result<()>;
type Look<'a> = &'a mut dyn FnMut(&[f32]);

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(150);

struct Devices {
    flow: Flow,
    place: Place,
    burn: Device,
}

impl Devices {
    /// The same random numbers for both, of at most `scale`.
    fn random<const N: usize>(
        &self,
        shape: [usize; N],
        scale: f32,
    ) -> Result<(Tensor, burn_tensor::Tensor<N>)> {
        let elements = (0..shape.iter().product()).map(|_| (2.0 * fastrand::f32() - 1.0) * scale);
        let elements = Vec::from_iter(elements);
        let ours = self
            .flow
            .tensor(&shape.map(|it| it as u64), &elements)?
            .to(self.place)?;
        Ok((
            ours,
            burn_tensor::Tensor::from_data(TensorData::new(elements, shape), &self.burn),
        ))
    }
}

fn ours_on_host(tensor: &Tensor, look: Look<'_>) -> Result<()> {
    look(tensor.to(Place::HOST)?.as_slice()?);
    Ok(())
}

fn theirs_on_host<const N: usize>(tensor: burn_tensor::Tensor<N>, look: Look<'_>) -> Result<()> {
    look(tensor.into_data().as_slice()?);
    Ok(())
}

/// Runs go through the numbers below `cycle` again and again, and are warm after the first time.
fn compare(name: &str, cycle: usize, mut runs: [Run<'_>; 2]) -> Result<()> {
    for number in (0..2).flat_map(|_| 0..cycle) {
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        runs[0](number, &mut |it| ours = it.to_vec())?;
        runs[1](number, &mut |it| theirs = it.to_vec())?;
        let agree = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-3 * (1.0 + b.abs());
        ensure!(
            ours.len() == theirs.len() && ours.iter().zip(&theirs).all(agree),
            "{name}: the results differ"
        );
    }
    let mut times = [[0.0; ROUNDS]; 2];
    for round in 0..ROUNDS {
        for (run, times) in runs.iter_mut().zip(&mut times) {
            let (started, mut count) = (Instant::now(), 0);
            while count % cycle > 0 || started.elapsed() < ROUND {
                run(count % cycle, &mut |_| {})?;
                count += 1;
            }
            times[round] = started.elapsed().as_secs_f64() * 1e6 / count as f64;
        }
    }
    let [ours, theirs] = times.map(|mut times| {
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    });
    println!(
        "{name:32} {ours:9.0} us, burn {theirs:9.0} us: {:.2}x",
        theirs / ours
    );
    Ok(())
}

/// An argument chooses `block` or `chain` alone.
fn main() -> Result<()> {
    fastrand::seed(1);
    let (device, queue) = tensorway::device::open_wgpu(None)?;
    println!("{}", device.adapter_info().name);
    let flow = Flow::new()?;
    let place = flow.add_wgpu(&device, &queue)?;
    let devices = Devices {
        flow,
        place,
        burn: Device::wgpu(DeviceKind::DefaultDevice),
    };
    let is_chosen = |name| std::env::args().nth(1).is_none_or(|it| it == name);
    if is_chosen("chain") {
        // The short chain shows what it costs just to read and write the elements.
        for (links, elements) in [(20, 4096), (20, 100_000), (20, 1 << 20), (1, 1 << 20)] {
            chain::time(&devices, links, elements)?;
        }
    }
    if is_chosen("block") {
        for width in [256, 768] {
            block::time(&devices, width)?;
        }
    }
    Ok(())
}
