//! Splits a language model's layers over two processes, and prints its text as it is generated.
//!
//! ```sh
//! cargo run --release --example pipeline -- "The capital of France is"
//! ```
//!
//! ```text
//! rank 0: embedding, first layers ──activations──► rank 1: last layers, head ──token──► rank 0
//! ```
//!
//! Each rank compiles its part once, as a [`Stage`], and one graph then serves the prompt and every
//! token. Start reading at [`generate`] and [`serve`].

mod files;
mod model;
mod stage;
mod text;
mod weights;

use std::process::{Command, ExitCode};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use tensorway::flow::{Place, Settings};
use tensorway::{Config, Endpoint, Flow, Job, Member};

use files::Files;
use stage::{CHUNK_TOKENS, Stage};
use text::{Text, say};

const TAG: u64 = 0;

/// Continues a prompt with the likeliest tokens, with the model's layers split over processes.
#[derive(Parser)]
struct Options {
    /// The text to continue
    prompt: String,
    /// A GPT-2 or Llama model: its name on Hugging Face, or a folder with its config.json,
    /// tokenizer.json and model.safetensors
    #[arg(long, default_value = "distilbert/distilgpt2")]
    model: String,
    /// Where the layers run
    #[arg(long, value_enum, ignore_case = true, default_value_t = Device::Cpu)]
    device: Device,
    /// The most tokens to generate
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u32).range(1..))]
    tokens: u32,
    /// How many processes share the layers, unless a launcher has started them
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    stages: u32,
    /// Prints the numbers of the new tokens, and not the text
    #[arg(long)]
    ids: bool,
    /// Prints the time of each kernel of a decode step to standard error
    #[arg(long)]
    profile: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Device {
    Cpu,
    Wgpu,
}

fn main() -> ExitCode {
    let Err(error) = launch(&Options::parse()) else {
        return ExitCode::SUCCESS;
    };
    say(format_args!("\npipeline: {error:#}"));
    ExitCode::FAILURE
}

fn launch(options: &Options) -> Result<()> {
    let files = Files::find(&options.model)?;
    let text = Text::new(&files, options)?;
    if let Some(member) = Member::from_env()? {
        return run(
            Endpoint::join_as(&member, Config::default())?,
            &files,
            text,
            options,
        );
    }
    stage::check_count(options.stages, &files.model)?;
    let job = Job::new(options.stages)?;
    let start = |rank| {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1));
        command.envs(job.member(rank).environment()).spawn()
    };
    std::thread::scope(|scope| {
        // Until they have met, no rank could otherwise tell that another has ended.
        let watch = |rank| {
            let status = start(rank).and_then(|mut child| child.wait());
            (job.announce_end(rank), status)
        };
        let others = Vec::from_iter((1..options.stages).map(|it| scope.spawn(move || watch(it))));
        let joined = Endpoint::join_as(&job.member(0), Config::default());
        let outcome = joined
            .map_err(Into::into)
            .and_then(|it| run(it, &files, text, options));
        others.into_iter().fold(outcome, |outcome, other| {
            let (_obituary, status) = other.join().expect("a thread has panicked");
            let has_succeeded = status.context("cannot start a stage")?.success();
            ensure!(has_succeeded || outcome.is_err(), "a stage has failed");
            outcome
        })
    })
}

fn run(endpoint: Endpoint, files: &Files, text: Text, options: &Options) -> Result<()> {
    let (rank, ranks) = (endpoint.rank(), endpoint.size());
    let mut settings = Settings::default();
    // Nearly all of the memory is weights, which never travel.
    settings.mappable = false;
    let flow = Flow::with_settings(Some(endpoint), settings)?;
    let work = || {
        let place = match options.device {
            Device::Cpu => Place::HOST,
            Device::Wgpu => {
                let (device, queue) = tensorway::device::open_wgpu(None)?;
                flow.add_wgpu(&device, &queue)?
            }
        };
        let context = text.prompt.len() as u32 + options.tokens - 1;
        let mut stage = Stage::compile(&flow, place, files, [rank, ranks], context)?;
        say(format_args!("Stage {rank}: {stage}"));
        if options.profile {
            say(stage.profile(&flow)?);
        }
        match rank {
            0 => generate(&flow, &mut stage, ranks, text, options.tokens),
            _ => serve(&flow, &mut stage, rank, ranks),
        }
    };
    work().with_context(|| format!("stage {rank} stops"))?;
    Ok(flow.close()?)
}

/// Feeds the prompt in, and then each token that comes back.
fn generate(flow: &Flow, stage: &mut Stage, ranks: u32, mut text: Text, most: u32) -> Result<()> {
    // Other stages may still be loading. They are all ready when an empty tensor has gone round.
    let (next, last) = ((flow.peer(1 % ranks), TAG), (flow.peer(ranks - 1), TAG));
    let signal = || {
        let _sent = flow.send(next, flow.tensor::<u32>(&[0], &[])?)?;
        flow.receive(last)?.wait()
    };
    let mut step = |tokens: &[u32]| {
        let tokens = flow.tensor(&[tokens.len() as u64], tokens)?;
        let output = stage.run(tokens.to(stage.place)?)?;
        if ranks == 1 {
            return anyhow::Ok(output.to(Place::HOST)?);
        }
        // A failure of this stage is sent too, and so comes back as the token's.
        let _sent = flow.send(next, output)?;
        Ok(flow.receive(last)?)
    };
    signal()?;
    text.begin()?;

    // The chunks of the prompt follow one another through the stages with no wait in between.
    let started = Instant::now();
    let chunks = text.prompt.chunks(CHUNK_TOKENS as usize).map(&mut step);
    let after_chunks = chunks.collect::<Result<Vec<_>>>()?;
    let mut token = after_chunks.last().context("no prompt")?.item()?;
    let (prompt_ms, started, mut steps) =
        (started.elapsed().as_secs_f64() * 1e3, Instant::now(), 0);
    while text.add(token)? && steps + 1 < most {
        (token, steps) = (step(&[token])?.item()?, steps + 1);
    }
    let rate = f64::from(steps) / started.elapsed().as_secs_f64();
    text.end()?;
    let count = text.prompt.len();
    say(format_args!(
        "The prompt's {count} tokens took {prompt_ms:.1} ms, and then came {rate:.1} tokens a second"
    ));
    Ok(signal()?)
}

/// Runs this stage on what the one before sends, between the two empty tensors that go round.
fn serve(flow: &Flow, stage: &mut Stage, rank: u32, ranks: u32) -> Result<()> {
    let (before, after) = (
        (flow.peer(rank - 1), TAG),
        (flow.peer((rank + 1) % ranks), TAG),
    );
    let mut signals = 0;
    while signals < 2 {
        let input = flow.receive_on(stage.place, before)?;
        let is_signal = input.meta()?.elements() == 0;
        signals += u32::from(is_signal);
        let output = if is_signal { input } else { stage.run(input)? };
        flow.send(after, output)?.wait()?;
    }
    Ok(())
}
