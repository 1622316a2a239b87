//! A program brings the memory for an endpoint's tables, or a link of its own.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use tensorway::link::{ForeignLink, Link, LinkEvent, LinkIndex, Progress, Terms, Time};
use tensorway::{
    Buffer, Cause, Config, Endpoint, Error, Method, Peer, SetupError, Sleep, TableMemory,
};

/// One peer over a pair of channels, with no descriptor.
struct Channels {
    sender: Sender<Vec<u8>>,
    receiver: Receiver<Vec<u8>>,
    slot: u32,
    incoming: Option<Vec<u8>>,
    outgoing: Vec<u8>,
    is_named: bool,
    is_closing: bool,
    wake_at: Option<Time>,
}

fn channels() -> [Channels; 2] {
    let (first, second) = (channel(), channel());
    [(first.0, second.1), (second.0, first.1)].map(|(sender, receiver)| Channels {
        sender,
        receiver,
        slot: 0,
        incoming: None,
        outgoing: Vec::new(),
        is_named: false,
        is_closing: false,
        wake_at: None,
    })
}

impl Link<Buffer> for Channels {
    fn terms(&self) -> Terms {
        Terms {
            frame_bytes_max: 1024,
            small_bytes_max: 2000,
        }
    }

    fn poll(&mut self, _: Time) -> Progress {
        self.is_named = false;
        let wake_at = self.wake_at;
        Progress::Idle { wake_at }
    }

    fn next_ready(&mut self) -> Option<u32> {
        (!std::mem::replace(&mut self.is_named, true)).then_some(self.slot)
    }

    fn next_event(&mut self) -> Option<LinkEvent<Buffer>> {
        std::mem::take(&mut self.is_closing).then_some(LinkEvent::Closed {
            slot: self.slot,
            cause: Cause::Disconnected,
        })
    }

    fn peek(&mut self, _: u32) -> Option<&[u8]> {
        self.incoming = self
            .incoming
            .take()
            .or_else(|| self.receiver.try_recv().ok());
        self.incoming.as_deref()
    }

    fn consume(&mut self, _: u32) {
        self.incoming = None;
    }

    fn lend(&mut self, _: u32, length: usize) -> Option<&mut [u8]> {
        self.outgoing.resize(length, 0);
        Some(&mut self.outgoing)
    }

    fn commit(&mut self, _: u32, _: usize) {
        let _ = self.sender.send(std::mem::take(&mut self.outgoing));
    }

    fn close(&mut self, _: u32) {
        self.is_closing = true;
    }
}

#[allow(unsafe_code)]
// SAFETY: it has frames alone.
unsafe impl ForeignLink for Channels {
    fn name(&self) -> &'static str {
        "channels"
    }
}

fn plug_in(link: Channels) -> Result<(Endpoint, Peer)> {
    let mut endpoint = Endpoint::new(Config::default())?;
    let index = endpoint.add_link(link)?;
    let peer = endpoint.add_peer(index)?;
    endpoint
        .link_mut::<Channels>(index)
        .expect("it was just added")
        .slot = peer.slot();
    Ok((endpoint, peer))
}

#[test]
fn a_link_with_no_descriptor_wakes_a_sleeping_receive() -> Result<()> {
    let [first, second] = channels();
    let sender = std::thread::spawn(|| -> Result<()> {
        let (mut endpoint, peer) = plug_in(first)?;
        std::thread::sleep(Duration::from_millis(50));
        endpoint.send((peer, 1), &vec![9_u8; 100_000])?;
        Ok(endpoint.close()?)
    });
    let (mut endpoint, peer) = plug_in(second)?;
    let paths = endpoint.paths(peer)?;
    assert_eq!((paths.link, paths.small_bytes_max), ("channels", 2000));
    assert_eq!(endpoint.paths(endpoint.me())?.link, "self");

    let mut bytes = vec![0_u8; 100_000];
    let status = endpoint.receive(peer, &mut bytes)?;
    assert_eq!((status.method, bytes), (Method::Chunks, vec![9; 100_000]));
    endpoint.close()?;
    sender.join().expect("it does not panic")
}

#[test]
fn a_links_timer_ends_a_sleep() -> Result<()> {
    let [mut link, _other] = channels();
    link.wake_at = Some(Time(0));
    let (mut endpoint, peer) = plug_in(link)?;
    while endpoint.poll() {}
    assert!(matches!(endpoint.prepare_sleep(), Sleep::Until(time) if time <= Instant::now()));
    Ok(endpoint.disconnect(peer)?)
}

#[test]
fn links_count_against_their_limit() -> Result<()> {
    let mut config = Config::default();
    config.limits.links = 3;
    let (mut endpoint, [link, _]) = (Endpoint::new(config)?, channels());
    let refused = endpoint.add_link(link);
    assert!(matches!(
        refused,
        Err(SetupError::Engine(Error::Full { capacity: 3, .. }))
    ));
    assert!(matches!(
        endpoint.add_peer(LinkIndex(0)),
        Err(SetupError::NoLink(0))
    ));
    Ok(())
}

#[test]
fn one_block_serves_as_many_endpoints_as_fit() -> Result<()> {
    let mut config = Config::default();
    (config.limits.peers, config.limits.requests) = (1, 3);
    let bytes = config.footprint().table_bytes;
    let block = Box::leak(Box::new_uninit_slice(2 * bytes as usize + 8));
    config.table_memory = Some(TableMemory::new(&mut block[1..]));
    let mut endpoints = [
        Endpoint::new(config.clone())?,
        Endpoint::new(config.clone())?,
    ];
    let refused = Endpoint::new(config);
    assert!(
        matches!(refused, Err(SetupError::TableMemory { needed, given: 7 }) if needed == bytes)
    );

    for (index, endpoint) in endpoints.iter_mut().enumerate() {
        endpoint.send((endpoint.me(), 0), &[index; 100])?;
        endpoint.poll();
    }
    for (index, endpoint) in endpoints.iter_mut().enumerate() {
        let mut values = [9; 100];
        endpoint.receive(endpoint.me(), &mut values)?;
        assert_eq!(values, [index; 100]);
    }
    Ok(())
}
