//! Stands between two ends of a handshake, and cuts, changes and replaces what they send.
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
    let me = Introduction { rank: Some(7) };
    let key = |secret| Key::new(secret).unwrap();
    let mut dialer = Handshake::new(key("one"), Role::Dialer, me);
    let mut acceptor = Handshake::new(
        key(if same_key { "one" } else { "two" }),
        Role::Acceptor,
        me,
    );
    let Some(Step::Prove(proof)) = deliver(&mut dialer, acceptor.greeting(), piece) else {
        panic!("a true greeting was refused");
    };

    let sent = [dialer.greeting(), &proof].concat();
    let mut received = sent.clone();
    if choices & 2 == 0 {
        let changed = received.iter_mut().skip(usize::from(*offset));
        changed.zip(rest).for_each(|(byte, change)| *byte ^= change);
    } else {
        received.truncate(usize::from(*offset));
        received.extend(rest);
    }
    let (greeting, proof) = received.split_at(received.len().min(dialer.greeting().len()));
    let is_trusted = matches!(
        deliver(&mut acceptor, greeting, piece),
        Some(Step::Prove(_))
    ) && matches!(deliver(&mut acceptor, proof, piece), Some(Step::Trust(_)));
    // On a stream, what follows the proof is the link's.
    let is_intact = received == sent || (piece > 0 && received.starts_with(&sent));
    assert_eq!(is_trusted, same_key && is_intact);
}
