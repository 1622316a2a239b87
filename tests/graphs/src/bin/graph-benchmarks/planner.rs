//! How near to the peak of live bytes the planner comes in a second.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use tensorway_core::graph::{Block, Planner, PlannerRecord};

const ALLOWED: Duration = Duration::from_secs(1);

fn block(born: u32, dead: u32, bytes: u64) -> Block {
    let offset = 0;
    Block {
        born,
        dead,
        bytes,
        offset,
    }
}

pub fn files(paths: &[String]) -> Result<()> {
    let parse = |line: &str| match Vec::from_iter(line.split(',').map(str::trim))[..] {
        [_, born, dead, bytes] => Ok(block(born.parse()?, dead.parse()?, bytes.parse()?)),
        _ => bail!("it does not have four fields"),
    };
    for path in paths {
        let text = std::fs::read_to_string(path).with_context(|| format!("reading {path}"))?;
        let lines = text.lines().skip(1).filter(|it| !it.trim().is_empty());
        let blocks = lines.map(|line| parse(line).with_context(|| format!("{path}: {line:?}")));
        plan(path, blocks.collect::<Result<_>>()?)?;
    }
    Ok(())
}

pub fn generated() -> Result<()> {
    let mut rng = Rng::with_seed(1);
    for count in [500, 5_000, 50_000, 500_000] {
        for life in [8, 200, count] {
            let random = |born| block(born, born + rng.u32(1..=life), 256 << rng.u8(..12));
            plan(
                &format!("lives of up to {life} steps"),
                (0..count).map(random).collect(),
            )?;
        }
    }
    Ok(())
}

fn plan(name: &str, mut blocks: Vec<Block>) -> Result<()> {
    let (start, count) = (Instant::now(), blocks.len());
    let mut records = vec![PlannerRecord::default(); count];
    let mut planner = Planner::new(&mut blocks, &mut records).context("too many bytes")?;
    let ratio = |it: &Planner<'_>| it.bytes() as f64 / it.floor() as f64;
    let (pass, first) = (start.elapsed(), ratio(&planner));
    while start.elapsed() + 2 * pass < ALLOWED && planner.improve() {}
    let (time, last, bytes) = (start.elapsed(), ratio(&planner), planner.bytes());
    println!(
        "{name}, {count} buffers: {first:.3} of the peak in {pass:.1?}, \
         and {last:.3} ({bytes} bytes) in {time:.1?}"
    );
    Ok(())
}
