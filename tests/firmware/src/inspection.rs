//! Plain messaging beside the dataflow: tells the host what each message looked like from here.

use tensorway_core::{Engine, Error, Outgoing, Pattern, RequestId, Status};

use crate::board::{self, Board};
use crate::bytes::Bytes;
use crate::hardware::stack_use;
use crate::service::{DIGEST_BYTES_MAX, INSPECTION};
use crate::stage::Stage;

/// Answers one message. The stage goes on whenever this waits.
pub fn answer(stage: &mut Stage) -> Result<(), Error> {
    let from = Pattern::from(stage.host).context(INSPECTION);
    let claim = board::with(|engine| engine.claim(from))?;
    wait(stage, claim)?;
    let (Status { tag, length, .. }, dimension) = board::with(|engine| envelope(engine, claim))?;
    let digest = Bytes::Digest {
        length: length.min(DIGEST_BYTES_MAX),
        sum: 0,
    };
    board::with(|engine| engine.receive_claimed(claim, digest)).map_err(|it| it.reason)?;
    let Bytes::Digest { sum, .. } = finish(stage, claim)? else {
        unreachable!("a buffer comes back as it went");
    };

    let unexpected = board::with(|engine| engine.counters().unexpected);
    let [used, stack] = stack_use().map(|bytes| bytes as u64);
    let facts = [length, sum, dimension, unexpected, used, stack];
    let to = Outgoing::new(stage.host, tag).context(INSPECTION);
    for reply in [Bytes::Facts(facts), Bytes::Pattern { length }] {
        let send = board::with(|engine| engine.send(&to, reply)).map_err(|it| it.reason)?;
        finish(stage, send)?;
    }
    Ok(())
}

/// Not inlined, so that a whole envelope is never on the stack while the interrupt handler polls.
#[inline(never)]
fn envelope(engine: &mut Engine<Board>, claim: RequestId) -> Result<(Status, u64), Error> {
    let envelope = engine.take_envelope(claim)?.expect("it has finished");
    let dimension = envelope.description.shape().last().copied();
    Ok((envelope.status, dimension.unwrap_or(0)))
}

fn wait(stage: &mut Stage, id: RequestId) -> Result<(), Error> {
    loop {
        stage.work()?;
        if board::with(|engine| engine.is_finished(id))? {
            return Ok(());
        }
        board::sleep();
    }
}

fn finish(stage: &mut Stage, id: RequestId) -> Result<Bytes, Error> {
    wait(stage, id)?;
    let completion = board::with(|engine| engine.take(id))?.expect("it has finished");
    match completion.error {
        None | Some(Error::Truncated { .. }) => Ok(completion.buffer),
        Some(error) => Err(error),
    }
}
