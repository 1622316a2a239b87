//! The link's own records, written by hand to a socket on the loopback interface.

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

use tensorway_core::link::{Link, LinkEvent, Method, Move, Offer};
use tensorway_core::{Buffer, Cause, RequestId, Time, Violation};
use tensorway_tcp::{TcpLink, Vectored};

const LENGTH: usize = 100;
const PIECE: u8 = 2;
const END: u8 = 3;
const MALFORMED: Cause = Cause::Protocol(Violation::Malformed);

/// Cells, so that the kernel may write through a shared borrow's address.
struct Bytes(Vec<std::cell::Cell<u8>>);

impl Buffer for Bytes {
    fn length(&self) -> u64 {
        self.0.len() as u64
    }

    fn read(&self, position: u64, into: &mut [u8]) {
        let cells = &self.0[position as usize..][..into.len()];
        into.iter_mut()
            .zip(cells)
            .for_each(|(byte, cell)| *byte = cell.get());
    }

    fn write(&mut self, position: u64, from: &[u8]) {
        let cells = &self.0[position as usize..][..from.len()];
        cells
            .iter()
            .zip(from)
            .for_each(|(cell, &byte)| cell.set(byte));
    }
}

#[allow(unsafe_code)]
// SAFETY: the one run is a slice of the buffer's own cells.
unsafe impl Vectored for Bytes {
    fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (*mut u8, usize)> {
        let cells = &self.0[range.start as usize..range.end as usize];
        [(cells.as_ptr().cast_mut().cast(), cells.len())].into_iter()
    }
}

fn record(kind: u8, ticket: &[u8], rest: &[u8]) -> Vec<u8> {
    let header = (ticket.len() + rest.len()) as u32 | u32::from(kind) << 24;
    [&header.to_le_bytes(), ticket, rest].concat()
}

/// Has a link accept one move, and read the stream that is made from its ticket to the end. Gives
/// the cause of that end, and the move's bytes if it finished.
fn receive(stream: impl FnOnce(&[u8]) -> Vec<u8>) -> (Cause, Option<Vec<u8>>) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut far = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (near, _) = listener.accept().unwrap();
    near.set_nonblocking(true).unwrap();
    let mut link = TcpLink::new(1, Duration::from_secs(20)).unwrap();
    link.attach(0, near.into());
    let part = Move {
        id: RequestId::from_bits(0),
        method: Method::Pipelined,
        length: LENGTH as u64,
        buffer: Bytes(vec![0.into(); LENGTH]),
    };
    let ticket = link.accept(0, part, &Offer::default()).ok().unwrap();
    far.write_all(&stream(&ticket)).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    let (mut end, mut moved, started) = (None, None, Instant::now());
    while end.is_none() || moved.is_none() {
        assert!(started.elapsed() < Duration::from_secs(30), "it hangs");
        link.poll(Time(0));
        while link.peek(0).is_some() {
            link.consume(0);
        }
        match link.next_event() {
            Some(LinkEvent::Closed { cause, .. }) => assert_eq!(end.replace(cause), None),
            Some(LinkEvent::Moved {
                buffer, finished, ..
            }) => {
                let bytes = finished.then(|| buffer.0.iter().map(|it| it.get()).collect());
                assert_eq!(moved.replace(bytes), None);
            }
            None => {}
        }
    }
    (end.unwrap(), moved.unwrap())
}

#[test]
fn pieces_with_frames_between_them_fill_their_buffer() {
    let (cause, bytes) = receive(|ticket| {
        let (half, frame) = (
            record(PIECE, ticket, &[7; LENGTH / 2]),
            record(0, &[], b"frame"),
        );
        [&half[..], &frame, &half, &record(END, ticket, &[1])].concat()
    });
    assert_eq!((cause, bytes), (Cause::Died, Some(vec![7; LENGTH])));
}

#[test]
fn a_move_whose_last_piece_was_padded_does_not_finish() {
    let ended = receive(|it| [record(PIECE, it, &[0; LENGTH]), record(END, it, &[0])].concat());
    assert_eq!(ended, (Cause::Died, None));
}

#[test]
fn the_pieces_of_an_unknown_move_are_discarded() {
    let stale = &u64::MAX.to_le_bytes();
    let ended = receive(|_| [record(PIECE, stale, &[1; 999]), record(END, stale, &[1])].concat());
    assert_eq!(ended, (Cause::Died, None));
}

#[test]
fn a_record_that_breaks_the_format_ends_the_connection() {
    type Stream = fn(&[u8]) -> Vec<u8>;
    let streams: [Stream; 6] = [
        |ticket| record(PIECE, ticket, &[0; LENGTH + 1]),
        |ticket| record(PIECE, ticket, &[]),
        |ticket| record(END, ticket, &[1]),
        |_| record(0, &[], &[]),
        |_| vec![0xff, 0xff, 0xff, 0],
        |_| record(200, &[], &[]),
    ];
    for stream in streams {
        assert_eq!(receive(stream), (MALFORMED, None));
    }
}

#[test]
fn no_series_of_records_hangs_the_link_or_keeps_its_buffer() {
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (cause, _) = receive(|ticket| {
            let mut stream = Vec::new();
            for _ in 0..8 {
                let kind = random.choice([0, 1, PIECE, PIECE, PIECE, END]).unwrap();
                let length = random.choice([1, 1, 25, 50, LENGTH]).unwrap();
                stream.extend(record(kind, ticket, &vec![random.u8(..2); length]));
            }
            let spoiled = random.usize(..stream.len());
            stream[spoiled] = random.u8(..);
            stream
        });
        let causes = [MALFORMED, Cause::Died, Cause::HungUp, Cause::Full];
        assert!(causes.contains(&cause), "seed {seed}: {cause:?}");
    }
}
