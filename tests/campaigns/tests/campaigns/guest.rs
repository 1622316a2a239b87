//! A process that connects to the survivor, makes traffic, and ends in one of several ways.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tensorway::{Address, Endpoint, Key, Transport};

use crate::process::{HANG, Outcome, Part, config, scale};
use crate::traffic::Node;
use crate::{forger, vandal};

/// The exit status of a vandal whose own engine has read garbage.
pub const NOTICED: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// It stays until the survivor closes.
    Bystander,
    Killed,
    Closes,
    Disconnects,
    /// It writes over its rings.
    Vandal,
}

impl Manner {
    const ALL: [Self; 5] = {
        use Manner::*;
        [Bystander, Killed, Closes, Disconnects, Vandal]
    };
}

/// Another thread does it, so that it strikes at any instruction.
fn die_after(delay: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        kill_process(getpid(), Signal::KILL)
    });
}

pub fn play(part: &Part) -> Outcome {
    let (manner, seed) = (Manner::ALL[part.word::<usize>(0)?], part.word::<u64>(1)?);
    let key = Key::new(std::env::var("TENSORWAY_KEY")?)?;
    let address: Address = part.word(2)?;
    let is_remote = address.transport() != Transport::Shm;
    if manner == Manner::Vandal && is_remote && seed % 3 > 0 {
        return forger::send_bad_notes(key, &address, &mut fastrand::Rng::with_seed(seed));
    }
    let endpoint = Endpoint::new(config(Some(key), None))?;
    let mut node = Node::new(endpoint, seed)?;
    let is_early = manner == Manner::Killed && node.random.u8(..8) == 0;
    if is_early {
        die_after(Duration::from_micros(node.random.u64(..1500)));
    }
    let peer = node.endpoint.connect(&address)?;
    let messages = match manner {
        Manner::Bystander => u64::MAX,
        Manner::Vandal => {
            match is_remote {
                true => forger::garble_records(&mut node, peer)?,
                false => vandal::scribble(&mut node, peer)?,
            }
            // A close might wait for an answer that was overwritten.
            std::process::exit(if node.tally.violations > 0 {
                NOTICED
            } else {
                0
            })
        }
        _ => node.random.u64(..scale(120)),
    };
    while node.tally.messages < messages && node.endpoint.peers().next().is_some() {
        // A wake-up that is lost is a hang.
        node.step(2 * HANG)?;
    }
    match manner {
        Manner::Killed => {
            die_after(Duration::from_micros(node.random.u64(..500)));
            loop {
                node.step(2 * HANG)?;
            }
        }
        Manner::Disconnects => Ok(node.endpoint.disconnect(peer)?),
        // The survivor may have closed first.
        Manner::Bystander => Ok(()),
        _ => Ok(node.endpoint.close()?),
    }
}
