//! What `add_stream` makes of a descriptor. The link suite covers the messages.

use std::fs::File;
use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixStream};

use anyhow::Result;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tensorway::{Cause, Config, Endpoint, Event, Violation};
use tensorway_conformance::harness::{assert_same, lost, noise, soon};

fn endpoint() -> Result<Endpoint> {
    Ok(Endpoint::new(Config::default())?)
}

/// The terminal has little room, so the blocking send has to stay until the other side has read.
#[test]
fn a_terminal_with_its_default_settings_carries_every_byte() -> Result<()> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    let (mut near, mut far) = (endpoint()?, endpoint()?);
    let to_far = near.add_stream(ioctl_tiocgptpeer(&master, flags)?)?;
    let to_near = far.add_stream(master)?;
    let message = |tag| noise(tag, 700);
    let sender = std::thread::spawn(move || -> Result<Endpoint> {
        (0..500).try_for_each(|tag| near.send_until((to_far, tag), &message(tag), soon()))?;
        Ok(near)
    });
    let mut bytes = [0; 700];
    for tag in 0..500 {
        far.receive_until((to_near, tag), &mut bytes, soon())?;
        assert_same(&bytes, &message(tag), tag);
    }
    sender.join().expect("it does not panic").map(drop)
}

#[test]
fn a_descriptor_that_is_no_byte_stream_is_refused_and_takes_no_slot() -> Result<()> {
    let mut endpoint = endpoint()?;
    for refused in [
        endpoint.add_stream(File::open("/dev/null")?),
        endpoint.add_stream(UnixDatagram::pair()?.0),
    ] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains("neither a serial port nor"), "{error}");
    }
    assert_eq!(endpoint.peers().next(), None);
    Ok(())
}

/// One port is tried more often than there are slots for peers or for links.
#[test]
fn text_on_a_stream_loses_its_peer_and_frees_the_slot() -> Result<()> {
    let mut config = Config::default();
    config.limits.peers = 2;
    let mut endpoint = Endpoint::new(config)?;
    let (ours, mut theirs) = UnixStream::pair()?;
    for _ in 0..10 {
        let peer = endpoint.add_stream(ours.try_clone()?)?;
        theirs.write_all(b"Booting...\r\n")?;
        let cause = Cause::Protocol(Violation::Malformed);
        let received = endpoint.receive_until(peer, &mut [0_u8], soon());
        assert_eq!(received, Err(lost(peer, cause)));
        assert_eq!(endpoint.next_event(), Some(Event::Lost(peer, cause)));
    }
    Ok(())
}
