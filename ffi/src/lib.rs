//! `libtensorway`: messaging, dataflow and graphs for C and C++. It only converts arguments.
//!
//! `include/tensorway.h` is generated from these files, so their doc comments are written for C,
//! and their items have C's names. The conventions are stated once, in `cbindgen.toml`.

#![allow(unsafe_code, non_camel_case_types)]

mod arguments;
mod blocking;
mod buffer;
mod claim;
mod config;
mod connection;
mod counts;
mod cuda;
mod dlpack;
mod endpoint;
mod error;
mod flow;
mod handles;
mod job;
mod link;
mod machine;
mod memory;
mod message;
mod names;
mod report;
mod request;
mod time;
