//! What reads a peer's bytes outside the engine. The first byte chooses which.

#![no_main]

mod handshake;
mod layout;
mod stream;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let [choice, rest @ ..] = bytes {
        let parsers = [handshake::run, layout::run, stream::run];
        parsers[usize::from(*choice) % parsers.len()](rest);
    }
});
