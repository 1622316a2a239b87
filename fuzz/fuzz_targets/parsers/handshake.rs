//! Stands between two ends of a handshake, and cuts, changes and replaces what either sends.
//!
//! An end must trust its peer exactly when the keys are equal and nothing that the proof covers
//! was changed.

use tensorway_bootstrap::handshake::{Handshake, Role, Step};
use tensorway_bootstrap::{Introduction, Key};

/// Gives an end one message: whole if `piece` is 0, and otherwise as a stream cut to that length.
fn deliver(end: &mut Handshake, mut bytes: &[u8], piece: usize) -> Option<Step> {
    if piece == 0 {
        return end.handle_message(bytes).ok();
    }
    while !bytes.is_empty() {
        assert!((1..=49).contains(&end.bytes_wanted()));
        let length = piece.min(end.bytes_wanted()).min(bytes.len());
        match end.handle_bytes(bytes.split_off(..length)?).ok()? {
            Step::Wait => {}
            step => return Some(step),
        }
    }
    None
}

pub fn run(data: &[u8]) {
    let [choices, piece, offset, rest @ ..] = data else {
        return;
    };
    let (piece, same_key) = (usize::from(*piece % 64), choices & 1 == 0);
    let roles = match choices & 4 {
        0 => [Role::Dialer, Role::Acceptor],
        _ => [Role::Acceptor, Role::Dialer],
    };
    let ranked = |rank| Introduction { rank: Some(rank) };
    let key = |is_first| Key::new(if is_first { "one" } else { "two" }).unwrap();
    let mut prover = Handshake::new(key(true), roles[0], ranked(7));
    let mut checker = Handshake::new(key(same_key), roles[1], ranked(8));
    let Some(Step::Prove(proof)) = deliver(&mut prover, checker.greeting(), piece) else {
        panic!("a true greeting was refused");
    };

    let sent = [prover.greeting(), &proof].concat();
    let mut received = sent.clone();
    if choices & 2 == 0 {
        let changed = received.iter_mut().skip(usize::from(*offset));
        changed.zip(rest).for_each(|(byte, change)| *byte ^= change);
    } else {
        received.truncate(usize::from(*offset));
        received.extend(rest);
    }
    let (greeting, proof) = received.split_at(received.len().min(prover.greeting().len()));
    let is_trusted = matches!(deliver(&mut checker, greeting, piece), Some(Step::Prove(_)))
        && matches!(deliver(&mut checker, proof, piece), Some(Step::Trust(it)) if it == ranked(7));
    // On a stream, what follows the proof is the link's.
    let is_intact = received == sent || (piece > 0 && received.starts_with(&sent));
    assert_eq!(is_trusted, same_key && is_intact);
}
