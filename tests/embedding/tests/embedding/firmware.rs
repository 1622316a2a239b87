//! This 64-bit process and the 32-bit firmware, at the two ends of a UART.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use tensorway::flow::{Chain, Failure};
use tensorway::{
    Cause, Config, DType, Description, Endpoint, Error, Flow, Memory, Method, Outgoing, Pattern,
    Peer, Scattered, Status, Tensor,
};
use tensorway_conformance::harness::{assert_same, noise, skip};

use crate::board::{self, Board};
use crate::service::{
    BLOCK_BYTES, DIGEST_BYTES_MAX, Facts, INSPECTION, LEFT, OVERFLOW, PEAK, RIGHT, SUM, UNFIT,
    digest, pattern,
};

/// Only its upper half tells it from [`LEFT`].
const WIDE_TAG: u64 = 0xdead_beef << 32 | LEFT;
/// How much of the stack no test may have touched.
const SPARE_STACK_BYTES: u64 = 256;

/// The emulated UART is slow on a busy machine.
fn soon() -> Instant {
    Instant::now() + Duration::from_secs(100)
}

/// A failure belongs to its flow's thread.
fn plain<T>(result: Result<T, Failure>) -> Result<T> {
    result.map_err(|failure| anyhow!("{failure}"))
}

struct Host {
    flow: Flow,
    board: Peer,
    sends: Vec<Chain>,
}

/// What the board has made of a message.
struct Inspected {
    facts: Facts,
    /// The answer of the message's length, and as many of its bytes as there was room for.
    status: Status,
    answer: Vec<u8>,
}

impl Host {
    fn connect() -> Result<(Self, Board)> {
        let (power, port) = Board::start()?;
        let mut endpoint = Endpoint::new(Config::default())?;
        let board = endpoint.add_stream(port)?;
        let (flow, sends) = (plain(Flow::on(endpoint))?, Vec::new());
        Ok((Self { flow, board, sends }, power))
    }

    fn send(&mut self, tag: u64, tensor: Result<Tensor, Failure>) -> Result<()> {
        let sent = self.flow.send((self.board, tag), plain(tensor)?)?;
        self.sends.push(sent);
        Ok(())
    }

    fn send_vector(&mut self, tag: u64, elements: &[i32]) -> Result<()> {
        self.send(tag, self.flow.tensor(&[elements.len() as u64], elements))
    }

    /// The sum and the peak of the oldest round, ready or failed.
    fn results(&self) -> Result<[Tensor; 2]> {
        let results = [SUM, PEAK].map(|tag| self.flow.receive((self.board, tag)));
        let [sum, peak] = results.map(|result| {
            let tensor = result?;
            let _ = tensor.wait_until(soon());
            anyhow::ensure!(!tensor.is_pending(), "the board does not answer");
            Ok(tensor)
        });
        Ok([sum?, peak?])
    }

    fn expect_sum(&self, shape: &[u64], left: &[i32], right: &[i32]) -> Result<()> {
        let expected = Vec::from_iter(std::iter::zip(left, right).map(|(a, b)| a + b));
        let [sum, peak] = self.results()?;
        assert_eq!(plain(sum.to_vec::<i32>())?, expected);
        assert_eq!(plain(sum.meta())?.shape(), shape);
        assert_eq!(Some(&plain(peak.item::<i32>())?), expected.iter().max());
        let names = [sum, peak].map(|it| it.header().unwrap_or_default());
        assert_eq!(names, [&b"sum"[..], b"peak"]);
        Ok(())
    }

    fn expect_failure(&self, code: u32, words: &str) -> Result<()> {
        for result in self.results()? {
            let failure = result.failure().context("it has not failed")?;
            assert_eq!(
                failure.to_string(),
                format!("{} reported: {words}", self.board)
            );
            assert_eq!(
                (failure.code(), failure.reporter()),
                (code, Some(self.board))
            );
        }
        Ok(())
    }

    fn inspect(
        &self,
        description: &Description,
        message: impl Memory,
        room: usize,
    ) -> Result<Inspected> {
        let to = Outgoing::new(self.board, WIDE_TAG).context(INSPECTION);
        let from = Pattern::from((self.board, WIDE_TAG)).context(INSPECTION);
        let exchanged = self.flow.with_endpoint(|endpoint| {
            let send = endpoint.post_send(to.described(description), message);
            let mut send = send.map_err(|it| it.reason)?;
            let mut facts = Facts::default();
            endpoint.receive_until(from, &mut facts, soon())?;
            endpoint.wait_until(&mut send, soon())?.result()?;
            let mut receive = endpoint.post_receive(from, vec![0_u8; room])?;
            let done = endpoint.wait_until(&mut receive, soon())?;
            let status = done.status.context("it has not matched")?;
            let (length, capacity) = (status.length, room as u64);
            let truncated = (length > capacity).then_some(Error::Truncated { length, capacity });
            assert_eq!(done.error, truncated);
            let answer = done.buffer;
            Ok(Inspected {
                facts,
                status,
                answer,
            })
        });
        exchanged.context("the flow has no endpoint")?
    }

    fn facts(&self) -> Result<Facts> {
        Ok(self.inspect(&Description::default(), &b""[..], 0)?.facts)
    }

    /// Checks the stack, and that the board confirms every message.
    fn close(self) -> Result<()> {
        let [.., used, stack] = self.facts()?;
        println!("the firmware has used {used} of its {stack} bytes of stack");
        assert!((1..=stack - SPARE_STACK_BYTES).contains(&used));
        drop(self.sends);
        plain(self.flow.close())
    }
}

fn with_board(test: impl FnOnce(&mut Host) -> Result<()>) -> Result<()> {
    if let Some(reason) = board::missing() {
        return skip(&reason);
    }
    let (mut host, _power) = Host::connect()?;
    test(&mut host)?;
    host.close()
}

/// Small enough that no sum of two overflows.
fn elements(seed: u64, count: usize) -> Vec<i32> {
    let bytes = noise(seed, 4 * count);
    let words = bytes.as_chunks().0.iter();
    words.map(|&it| i32::from_le_bytes(it) / 2).collect()
}

fn pattern_of(length: usize) -> Vec<u8> {
    (0..length as u64).map(pattern).collect()
}

#[test]
fn the_board_adds_tensors_and_returns_their_shapes_and_names() -> Result<()> {
    with_board(|host| {
        let longest = BLOCK_BYTES as u64 / 4;
        for shape in [&[][..], &[1], &[2, 3, 5], &[longest - 1], &[4, longest / 4]] {
            let count = shape.iter().product::<u64>() as usize;
            let [left, right] = [0, 1].map(|seed| elements(seed + count as u64, count));
            host.send(LEFT, host.flow.tensor(shape, &left))?;
            host.send(RIGHT, host.flow.tensor(shape, &right))?;
            host.expect_sum(shape, &left, &right)?;
        }
        Ok(())
    })
}

#[test]
fn a_failure_on_the_board_comes_back_with_its_cause_and_the_next_round_works() -> Result<()> {
    with_board(|host| {
        let too_long = [0; BLOCK_BYTES / 4 + 1];
        let cases: [(&[i32], &[i32], _, _); 3] = [
            (
                &[1, 2, i32::MAX],
                &[1, 1, 1],
                OVERFLOW,
                "element 2 overflows",
            ),
            (&[1, 2], &[1, 2, 3], UNFIT, "the shapes differ"),
            (&too_long, &too_long, UNFIT, "the tensor is too large"),
        ];
        for (left, right, code, words) in cases {
            host.send_vector(LEFT, left)?;
            host.send_vector(RIGHT, right)?;
            host.expect_failure(code, words)?;
        }
        let (failed, mut promise) = host.flow.placeholder()?;
        promise.fail(Failure::new("no reading ".repeat(40)).with_code(77));
        host.send(LEFT, Ok(failed))?;
        host.expect_failure(77, "an input had failed")?;
        host.send_vector(RIGHT, &[0])?;

        host.send_vector(LEFT, &[4, -9])?;
        host.send_vector(RIGHT, &[1, 2])?;
        host.expect_sum(&[2], &[4, -9], &[1, 2])
    })
}

/// The board stores four, so most wait here, and it has to ask for the one that it needs.
#[test]
fn unexpected_messages_past_the_boards_room_all_match_in_order() -> Result<()> {
    with_board(|host| {
        let input = |tag: u64, round: u64| elements(tag << 8 | round, 1 + round as usize * 7);
        for tag in [RIGHT, LEFT] {
            for round in 0..12 {
                host.send_vector(tag, &input(tag, round))?;
            }
        }
        for round in 0..12 {
            let [left, right] = [LEFT, RIGHT].map(|tag| input(tag, round));
            host.expect_sum(&[left.len() as u64], &left, &right)?;
        }
        let [_, _, _, unexpected, ..] = host.facts()?;
        assert!(unexpected >= 3, "it has stored {unexpected}");
        Ok(())
    })
}

#[test]
fn a_message_larger_than_the_boards_ram_crosses_both_ways() -> Result<()> {
    with_board(|host| {
        let message = noise(1, 24_000);
        let seen = host.inspect(&Description::default(), message.clone(), message.len())?;
        assert_eq!(seen.facts[..2], [24_000, digest(0, &message)]);
        assert_eq!(seen.status.method, Method::Chunks);
        assert_same(&seen.answer, &pattern_of(24_000), "the answer");
        Ok(())
    })
}

/// The message repeats one row. Neither side receives more than its start.
#[test]
fn lengths_dimensions_and_tags_keep_64_bits_on_a_32_bit_peer() -> Result<()> {
    with_board(|host| {
        for rows in [1 << 30, 1 << 40 | 1] {
            let (row, length) = (noise(2, 4), 4 * rows as u64);
            let start = row.repeat(DIGEST_BYTES_MAX as usize / 4);
            let message = Scattered::strided(row, 0, &[rows, 4], &[0, 1])?;
            let seen = host.inspect(&Description::tensor(DType::U8, &[length])?, message, 900)?;
            assert_eq!(seen.facts[..3], [length, digest(0, &start), length]);
            assert_eq!((seen.status.length, seen.status.tag), (length, WIDE_TAG));
            assert_same(&seen.answer, &pattern_of(900), length);
        }
        Ok(())
    })
}

#[test]
fn a_board_that_is_unplugged_is_a_lost_peer() -> Result<()> {
    if let Some(reason) = board::missing() {
        return skip(&reason);
    }
    let (host, power) = Host::connect()?;
    host.facts()?;
    let sum = host.flow.receive((host.board, SUM))?;
    drop(power);
    let (peer, cause) = (host.board, Cause::Died);
    let failure = sum.wait_until(soon()).unwrap_err();
    assert_eq!(failure.error(), Some(Error::PeerLost { peer, cause }));
    Ok(())
}
