//! The first process. It starts the receiver, sends it the model, and checks what arrived.

use std::env;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tensorway::{Endpoint, Job, Member, Outgoing, Peer, Status};

use crate::screen::Report;
use crate::tensor::{Storage, Tensor};
use crate::window::Window;
use crate::{END, FINGERPRINTS, LANDED, RECEIVER_RANK, SENDER_RANK, TENSOR, join};

pub fn run<S: Storage>(mut model: Vec<Tensor<S>>, syncs: u32) -> Result<()> {
    let expected: Vec<u128> = model.iter().map(Tensor::fingerprint).collect();

    let job = Job::new(2)?;
    let mut process = Process::start::<S>(&job.member(RECEIVER_RANK), syncs)?;
    let mut endpoint = join(&job.member(SENDER_RANK)).context("the receiver did not start")?;
    let receiver = endpoint.peer(RECEIVER_RANK);
    let paths = endpoint.paths(receiver)?;

    let mut report = Report::begin(&model, process.0.id(), syncs)?;
    for number in 1..=syncs {
        let failed = || format!("sync {number} to the receiver failed");
        let start = Instant::now();
        model = send_model(&mut endpoint, receiver, model, |sent| report.count(sent))
            .with_context(failed)?;
        let time = start.elapsed();

        verify(&mut endpoint, receiver, &model, &expected).with_context(failed)?;
        report.sync(time)?;
    }

    endpoint.close()?;
    let status = process.0.wait()?;
    ensure!(status.success(), "the receiver ended with {status}");
    Ok(report.end(&paths)?)
}

/// Sends every tensor, and gives them back once the receiver has them all.
fn send_model<S: Storage>(
    endpoint: &mut Endpoint,
    receiver: Peer,
    model: Vec<Tensor<S>>,
    on_sent: impl FnMut(Status),
) -> Result<Vec<Tensor<S>>> {
    let mut window = Window::new(on_sent);
    for Tensor { description, bytes } in model {
        let to = Outgoing::new(receiver, TENSOR).described(&description);
        let posted = endpoint.post_send(to, bytes);
        let request = posted.map_err(|refused| refused.reason)?;
        window.push(endpoint, description, request)?;
    }
    endpoint.send::<u8>((receiver, END), &[])?;
    let model = window.finish(endpoint)?;
    // A finished send only means that its buffer is free.
    endpoint.receive::<u8>((receiver, LANDED), &mut [])?;
    Ok(model)
}

fn verify<S: Storage>(
    endpoint: &mut Endpoint,
    receiver: Peer,
    model: &[Tensor<S>],
    expected: &[u128],
) -> Result<()> {
    let mut found = vec![0_u128; expected.len()];
    let status = endpoint.receive((receiver, FINGERPRINTS), &mut found)?;
    let is_complete = status.length == size_of_val(expected) as u64;
    ensure!(is_complete, "some tensors did not arrive");
    for ((tensor, found), expected) in model.iter().zip(&found).zip(expected) {
        ensure!(found == expected, "{} was changed", tensor.quoted_name());
    }
    Ok(())
}

/// The receiver's process, which an early return does not leave behind. If this process is killed
/// instead, the receiver's requests fail, and it ends by itself.
struct Process(Child);

impl Process {
    fn start<S: Storage>(member: &Member, syncs: u32) -> Result<Self> {
        Command::new(env::current_exe()?)
            .args(["--receiver", "--memory", S::NAME])
            .args(["--syncs", &syncs.to_string()])
            .envs(member.environment())
            .stdin(Stdio::null())
            .spawn()
            .map(Self)
            .context("cannot start the receiver")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
