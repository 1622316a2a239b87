//! How the time and the memory of a graph grow with its ops.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tensorway::Flow;
use tensorway::flow::Settings;

const OPS_PER_LAYER: u32 = 4;

fn peak_mebibytes() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:"));
    let number = line.and_then(|it| it.split_whitespace().next());
    Ok(number.context("the peak is unknown")?.parse::<f64>()? / 1024.0)
}

/// Tiny residual layers, each of which adds one to the sum of the elements.
fn time(ops: u32) -> Result<()> {
    let mut settings = Settings::default();
    settings.capacity.values = 2 * ops;
    let (flow, layers) = (Flow::with_settings(None, settings)?, ops / OPS_PER_LAYER);
    let weight = flow.tensor(&[8, 8], &[0.125_f32; 64])?;
    let (mut x, start) = (flow.tensor(&[1, 8], &[0.0_f32; 8])?, Instant::now());
    for _ in 0..layers {
        x = x.add(&x.matmul(&weight)?.tanh()?.softmax(1.0)?)?;
    }
    let recorded = start.elapsed();
    let sum: f32 = x.to_vec::<f32>()?.iter().sum();
    ensure!(sum == layers as f32, "{layers} layers gave {sum}");
    let each = |time: std::time::Duration| time / ops;
    println!(
        "{ops} ops: {:.2?} each to record, {:.2?} each to compile and run, at most {:.0} MiB",
        each(recorded),
        each(start.elapsed() - recorded),
        peak_mebibytes()?
    );
    Ok(())
}

pub fn all() -> Result<()> {
    [1_000, 10_000, 100_000, 1_000_000]
        .into_iter()
        .try_for_each(time)
}
