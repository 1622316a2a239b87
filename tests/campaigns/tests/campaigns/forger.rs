//! A peer over RDMA that sends bad notes while a connection is set up, or garbles the lanes' records.
//!
//! A forged note can name any port, so this runs only in the closed machine of `with-soft-roce`.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fastrand::Rng;
use tensorway::{Address, Key, Peer};
use tensorway_bootstrap::{Introduction, Outcome as Dialled, Switchboard};
use tensorway_core::link::stream::{HEADER_BYTES, Header, LINK_KINDS, NOTE};

use crate::holdings::ranges_of;
use crate::process::{HANG, Outcome};
use crate::traffic::{Node, Trust};

const RING_BYTES: usize = 256 << 10;
const RECORD_BYTES_MAX: usize = 48;

fn dial(key: Key, address: &Address) -> Result<TcpStream> {
    let mut switchboard = Switchboard::new(key, Introduction { rank: None })?;
    switchboard.dial(address, 0, Instant::now() + HANG);
    loop {
        match switchboard.poll(Instant::now()) {
            Some(Dialled::Connected { socket, .. }) => return Ok(socket.into()),
            Some(Dialled::Failed { error, .. }) => bail!(error),
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}

/// The survivor's own notes are valid ones, so it sends some back, and then one that is not.
pub fn send_bad_notes(key: Key, address: &Address, random: &mut Rng) -> Outcome {
    let (mut socket, mut notes) = (dial(key, address)?, Vec::new());
    socket.set_nonblocking(false)?;
    let record = |kind, length, body: &[u8]| [&Header { kind, length }.encode(), body].concat();
    for is_last in (0..random.u8(1..5)).rev().map(|left| left == 0) {
        let mut header = [0; HEADER_BYTES];
        socket.read_exact(&mut header)?;
        let mut body = vec![0; Header::decode(header).length];
        socket.read_exact(&mut body)?;
        notes.push(body.clone());
        match random.u8(..5) {
            _ if !is_last => {}
            0 => body.truncate(random.usize(..body.len())),
            1 => body.clone_from(&notes[random.usize(..notes.len())]),
            2 => body = Vec::from_iter((0..random.u8(..40)).map(|_| random.u8(..6))),
            3 => {
                let header = (random.u8(..), random.usize(..1 << 24));
                socket.write_all(&record(header.0, header.1, &body))?;
            }
            _ => {
                let whole = record(NOTE, body.len(), &body);
                socket.write_all(&whole[..random.usize(..whole.len())])?;
                break;
            }
        }
        // The survivor may have hung up already.
        let _ = socket.write_all(&record(NOTE, body.len(), &body));
    }
    let _ = socket.shutdown(Shutdown::Write);
    let _ = socket.read_to_end(&mut Vec::new());
    Ok(())
}

/// Changes records after they have arrived, and before this process's own link reads them.
pub fn garble_records(node: &mut Node, peer: Peer) -> Outcome {
    let mut options = File::options();
    let memory = options.read(true).write(true).open("/proc/self/mem")?;
    let (rings, mut ring) = (ranges_of("/dev/zero")?, vec![0; RING_BYTES]);
    node.trust = Trust::None;
    for _ in 0..12 {
        node.step(Duration::ZERO)?;
        if node.endpoint.paths(peer).is_err() {
            break;
        }
        std::thread::sleep(Duration::from_millis(3));
        for range in rings.iter().filter(|it| it.len() == RING_BYTES) {
            memory.read_exact_at(&mut ring, range.start as u64)?;
            let windows = ring.array_windows().enumerate();
            for (at, bytes) in windows.filter(|it| it.1[HEADER_BYTES - 1] == LINK_KINDS) {
                let length = Header::decode(*bytes).length;
                let is_record = (1..=RECORD_BYTES_MAX).contains(&length);
                if is_record && node.random.u8(..3) == 0 {
                    let at = range.start + at + HEADER_BYTES + node.random.usize(..length);
                    let byte = node.random.u8(..) >> node.random.u8(..8);
                    memory.write_all_at(&[byte], at as u64)?;
                }
            }
        }
    }
    Ok(())
}
