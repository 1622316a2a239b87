//! Runs the Rust examples in the README and under `docs/` as doctests.
//!
//! A code block with no language counts as Rust, so mark the others as `sh` or `text`.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
