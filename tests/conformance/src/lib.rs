//! The link conformance suite: what every link must do, between real processes.
//!
//! Describe a link with [`Link::foreign`], and call [`main`] from a test that has `harness = false`.
//!
//! ```no_run
//! use tensorway_conformance::{Link, SocketType};
//!
//! const LINK: Link = Link::foreign("stream", |endpoint, meeting| {
//!     Ok(endpoint.add_stream(meeting.socket(SocketType::STREAM)?)?)
//! });
//!
//! fn main() -> std::process::ExitCode {
//!     tensorway_conformance::main(&[LINK])
//! }
//! ```
//!
//! A *scenario* is one function that every rank runs, each in a process of its own. [`harness`] has
//! what is needed to write more.

pub mod harness;
pub mod scenarios;

pub use harness::{Link, Meeting, main};
pub use rustix::net::SocketType;
