//! Stream framing: any bytes in any portions are safe to read, and what is written is what is read.

use tensorway_core::link::stream::{Front, HEADER_BYTES, Inbox, OVERHEAD_BYTES, Outbox};

/// Small, so that short inputs fill the boxes and make them move their bytes.
const FRAME_BYTES_MAX: usize = 40;
const BOX_BYTES: usize = FRAME_BYTES_MAX + OVERHEAD_BYTES;

/// Feeds the inbox all that it takes of `bytes`, and says how many that was.
fn feed(inbox: &mut Inbox<[u8; BOX_BYTES]>, bytes: &[u8]) -> usize {
    let room = inbox.room();
    assert!(!room.is_empty(), "an incomplete record has no room");
    let count = room.len().min(bytes.len());
    room[..count].copy_from_slice(&bytes[..count]);
    inbox.fill(count);
    count
}

/// The frames in `bytes`, up to the first violation. A link's own records lose only their headers.
fn read(mut bytes: &[u8], portion: usize) -> Vec<Vec<u8>> {
    let (mut inbox, mut frames) = (Inbox::new([0; _], FRAME_BYTES_MAX), Vec::new());
    loop {
        match inbox.front() {
            Ok(Front::Frame) => {
                frames.push(inbox.frame().unwrap().to_vec());
                inbox.consume();
            }
            Ok(Front::Link(_)) => inbox.skip(HEADER_BYTES),
            Ok(Front::Incomplete) if !bytes.is_empty() => {
                bytes = &bytes[feed(&mut inbox, &bytes[..portion.min(bytes.len())])..];
            }
            Ok(Front::Incomplete) | Err(_) => return frames,
        }
    }
}

/// Takes each three bytes as a frame's length, how it is committed, and how much the stream takes.
fn write_and_read(script: &[u8]) {
    let mut outbox = Outbox::new([0; 2 * BOX_BYTES]);
    let (mut stream, mut expected) = (Vec::new(), Vec::new());
    for (serial, &[length, manner, taken]) in script.as_chunks().0.iter().enumerate() {
        let frame = vec![serial as u8; 1 + usize::from(length) % FRAME_BYTES_MAX];
        let fits = outbox.has_room(frame.len() + OVERHEAD_BYTES);
        let room = outbox.lend(frame.len());
        assert_eq!(room.is_some(), fits);
        let is_tentative = fits && manner % 2 == 1;
        if let Some(room) = room {
            room.copy_from_slice(&frame);
            match is_tentative {
                true => outbox.commit_tentatively(frame.len()),
                false => outbox.commit(frame.len()),
            }
            expected.push(frame);
        }
        let count = outbox.bytes().len().min(taken.into());
        stream.extend(&outbox.bytes()[..count]);
        outbox.advance(count);
        assert_eq!(outbox.sent(), stream.len() as u64);
        if is_tentative && !outbox.bytes().is_empty() {
            outbox.take_back(expected.pop().unwrap().len());
        }
    }
    stream.extend(outbox.bytes());
    assert_eq!(expected, read(&stream, 7));
}

pub fn run(bytes: &[u8]) {
    let frames = read(bytes, usize::MAX);
    assert!(
        frames
            .iter()
            .all(|it| (1..=FRAME_BYTES_MAX).contains(&it.len()))
    );
    assert_eq!(frames, read(bytes, 1), "the portions made a difference");
    write_and_read(bytes);
}
