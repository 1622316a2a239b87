//! The second process. It never sees the file: all that it knows of a tensor comes in the envelope.

use std::collections::HashMap;

use anyhow::{Context, Result};
use tensorway::{Endpoint, Member, Peer};

use crate::tensor::{Storage, Tensor};
use crate::window::Window;
use crate::{END, FINGERPRINTS, LANDED, SENDER_RANK, join};

pub fn run<S: Storage>(syncs: u32) -> Result<()> {
    let member =
        Member::from_env()?.context("--receiver is for the process that this one starts")?;
    let endpoint = join(&member).context("the receiver cannot reach the sender")?;
    serve::<S>(endpoint, syncs).context("the receiver cannot go on")
}

fn serve<S: Storage>(mut endpoint: Endpoint, syncs: u32) -> Result<()> {
    let sender = endpoint.peer(SENDER_RANK);
    let mut model = Vec::<Tensor<S>>::new();
    for _ in 0..syncs {
        model = receive_model(&mut endpoint, sender, model)?;
        endpoint.send::<u8>((sender, LANDED), &[])?;

        let fingerprints: Vec<u128> = model.iter().map(Tensor::fingerprint).collect();
        // With every byte wrong, the next sync cannot pass on the strength of this one.
        for tensor in &mut model {
            tensor.bytes.iter_mut().for_each(|byte| *byte = !*byte);
        }
        endpoint.send((sender, FINGERPRINTS), &fingerprints)?;
    }
    Ok(endpoint.close()?)
}

/// Receives whatever tensors come, each into the buffer of its namesake in `old` if there is one.
fn receive_model<S: Storage>(
    endpoint: &mut Endpoint,
    sender: Peer,
    old: Vec<Tensor<S>>,
) -> Result<Vec<Tensor<S>>> {
    let mut buffers: HashMap<Vec<u8>, S> = old
        .into_iter()
        .map(|tensor| (tensor.description.header().to_vec(), tensor.bytes))
        .collect();
    let mut window = Window::new(|_| {});
    loop {
        // A claim gives the envelope. A large tensor's bytes wait at the sender for a buffer.
        let mut claim = endpoint.claim(sender)?;
        if claim.status.tag == END {
            endpoint.receive_claimed::<u8>(claim, &mut [])?;
            return window.finish(endpoint);
        }
        let buffer = match buffers.remove(claim.description.header()) {
            Some(buffer) if buffer.len() as u64 == claim.status.length => buffer,
            _ => S::allocate(claim.status.length)?,
        };
        let posted = endpoint.post_receive_claimed(&mut claim, buffer);
        let request = posted.map_err(|refused| refused.reason)?;
        window.push(endpoint, claim.description.clone(), request)?;
    }
}
