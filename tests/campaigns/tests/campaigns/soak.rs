//! A long life of mixed traffic, reconnections and dataflow, in which memory must not grow.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use fastrand::Rng;
use tensorway::Transport::{Shm, Tcp};
use tensorway::flow::{Failure, kernel, same_shape};
use tensorway::{Endpoint, Flow, Job};

use crate::guest::Manner;
use crate::holdings::status_bytes;
use crate::process::{HANG, Outcome, Part, Process, config, first_seed, size};
use crate::survivor::Survivor;

const BATCHES: usize = 4;
/// These run with no pause, because rings, tables and arenas are backed as they are first used.
const WARM_ROUNDS: usize = 2000;
/// How much the resident memory may rise between the first quarter after those and the last.
const SLACK_BYTES: u64 = 2 << 20;

/// Negates each batch, and passes failures on, until its peer closes.
pub fn play_stage(_: &Part) -> Outcome {
    let flow = Flow::on(Endpoint::join_with(config(None, None))?)?;
    let negate = kernel("negate", |inputs, results| {
        let elements = results[0].update::<f32>(&mut inputs[0])?;
        elements.iter_mut().for_each(|it| *it = -*it);
        Ok(())
    });
    loop {
        let mut sent = Vec::new();
        for _ in 0..BATCHES {
            let batch = flow.receive((flow.peer(0), 1))?;
            let result = batch.apply(negate.with_shapes(same_shape))?;
            sent.push(flow.send((flow.peer(0), 2), result)?);
        }
        let _ = flow.join(sent)?.wait();
        if flow.with_endpoint(|it| it.peers().next().is_none()) != Some(false) {
            return Ok(());
        }
    }
}

/// Some batches are known late, and some fail or are cancelled.
fn stream_batches(flow: &Flow, random: &mut Rng) -> Result<(), Failure> {
    let mut batches = Vec::new();
    for _ in 0..BATCHES {
        let (batch, promise) = flow.placeholder()?;
        let sent = flow.send((flow.peer(1), 1), batch.clone())?;
        batches.push((batch, promise, sent, flow.receive((flow.peer(1), 2))?));
    }
    random.shuffle(&mut batches);
    let mut results = Vec::new();
    for (batch, mut promise, sent, result) in batches {
        let length = 1 + (random.usize(..1 << 18) >> random.u32(..16));
        let values = vec![random.f32(); length];
        match random.u8(..8) {
            0 => promise.fail("it went wrong"),
            1 => batch.cancel(),
            _ => promise.fulfil(flow.tensor(&[length as u64], &values)?),
        }
        results.push((batch, sent, result, values));
    }
    for (batch, sent, result, values) in results {
        let (is_sound, deadline) = (batch.is_ready(), Instant::now() + HANG);
        assert_eq!(result.wait_until(deadline).is_ok(), is_sound);
        assert!(!result.is_pending(), "the stage hangs");
        let _ = sent.wait();
        if is_sound {
            let negated = result.as_slice::<f32>()?.iter().map(|it| -it);
            assert!(negated.eq(values), "the stage gave wrong values");
        }
    }
    flow.trim();
    Ok(())
}

pub fn run() -> Outcome {
    let mut survivor = Survivor::new(Shm, Manner::Killed)?;
    let (job, mut random) = (Job::new(2)?, Rng::with_seed(first_seed()?));
    let mut command = Part::command("stage", &[], survivor.folder.path());
    let mut stage = Process(command.envs(job.member(1).environment()).spawn()?);
    let flow = Flow::on(Endpoint::join_as(&job.member(0), config(None, None))?)?;

    let (started, mut resident) = (Instant::now(), Vec::new());
    while size(resident.len() < 60, started.elapsed().as_secs() < 20 * 60) {
        let link = [Shm, Tcp][random.usize(..2)];
        let manner = [Manner::Killed, Manner::Closes, Manner::Disconnects][random.usize(..3)];
        survivor.host(link, manner)?;
        survivor.meanwhile(|| stream_batches(&flow, &mut random))?;
        resident.push(status_bytes("VmRSS")?);
        if resident.len() > WARM_ROUNDS {
            std::thread::sleep(Duration::from_millis(200));
        }
    }
    flow.close()?;
    ensure!(stage.wait(Instant::now() + HANG)?.success());

    // The least, because the allocator keeps the buffers of the last round for a while.
    let warm = resident.get(WARM_ROUNDS..).unwrap_or(&resident);
    let quarters = warm.chunks(warm.len().div_ceil(4));
    let floors = Vec::from_iter(quarters.filter_map(|it| it.iter().min().copied()));
    let peak = resident.iter().max().copied().unwrap_or(0);
    println!("least resident bytes in each quarter: {floors:?}; most at any time: {peak}");
    let is_flat = floors[3] <= floors[0] + SLACK_BYTES;
    survivor.finish()?;
    ensure!(size(true, is_flat), "the resident memory has grown");
    Ok(())
}
