//! How Tensorway's processes find and trust each other.
//!
//! A launcher makes a [`Job`] and hands each process its [`Member`] through the environment. A
//! [`Switchboard`] then makes connections on which both ends have proved that they hold the same
//! [`Key`]. What travels on them afterwards is the business of a link, and this crate knows none.

#![forbid(unsafe_code)]

mod address;
mod connection;
mod error;
pub mod handshake;
mod job;
mod key;
mod socket;
mod switchboard;

pub use address::{Address, Transport};
pub use error::Error;
pub use handshake::Introduction;
pub use job::{Job, Member};
pub use key::Key;
pub use switchboard::{Outcome, Switchboard};

/// Bytes that nobody can predict.
fn random_bytes<const LENGTH: usize>() -> [u8; LENGTH] {
    let mut bytes = [0; LENGTH];
    getrandom::fill(&mut bytes).expect("the operating system supplies random numbers");
    bytes
}
