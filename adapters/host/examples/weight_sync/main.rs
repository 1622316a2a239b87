//! Sends a model's weights to a second process, as a trainer does to an inference worker.
//!
//! ```sh
//! cargo run --release --example weight_sync [FILE.safetensors]
//! ```
//!
//! Read [`sender`] and [`receiver`] first. They are the two halves of this conversation, which
//! takes place once for each sync:
//!
//! | From | Tag | Message |
//! |---|---|---|
//! | Sender | [`TENSOR`] | A tensor with its name, dtype and shape, for each that the model has |
//! | Sender | [`END`] | That was all |
//! | Receiver | [`LANDED`] | Every byte is in its buffer, so the clock stops |
//! | Receiver | [`FINGERPRINTS`] | A hash of each tensor, for the sender to compare with its own |

mod model;
mod receiver;
mod screen;
mod sender;
mod tensor;
mod window;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use tensorway::{Config, Endpoint, Mappable, Member};

use tensor::Storage;

const SENDER_RANK: u32 = 0;
const RECEIVER_RANK: u32 = 1;

const TENSOR: u64 = 0;
const END: u64 = 1;
const LANDED: u64 = 2;
const FINGERPRINTS: u64 = 3;

/// Sends every tensor of a model to a second process, verifies it there, and prints the speed.
#[derive(Parser)]
struct Options {
    /// A .safetensors file. Without one, a model of random weights is made up
    file: Option<PathBuf>,
    /// How many times to send the model
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    syncs: u32,
    /// Where both processes keep the weights
    #[arg(long, value_enum, default_value_t = Kind::Mappable)]
    memory: Kind,
    /// Marks the second process, which the first one starts
    #[arg(long, hide = true)]
    receiver: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Tensorway's allocator: the bytes are copied once, by both processes
    Mappable,
    /// Plain vectors: the bytes pass through a ring
    Ordinary,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let outcome = match options.memory {
        Kind::Mappable => run::<Mappable<u8>>(&options),
        Kind::Ordinary => run::<Vec<u8>>(&options),
    };
    let Err(error) = outcome else {
        return ExitCode::SUCCESS;
    };
    screen::complain(&error);
    ExitCode::FAILURE
}

fn run<S: Storage>(options: &Options) -> Result<()> {
    if options.receiver {
        return receiver::run::<S>(options.syncs);
    }
    let model = match &options.file {
        Some(path) => model::load::<S>(path)?,
        None => model::make_up()?,
    };
    sender::run(model, options.syncs)
}

fn join(member: &Member) -> Result<Endpoint> {
    let mut config = Config::default();
    // Until they have met, neither process can tell that the other has died.
    config.connect_timeout = Duration::from_secs(10);
    Ok(Endpoint::join_as(member, config)?)
}
