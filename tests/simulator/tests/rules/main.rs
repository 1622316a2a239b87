//! Each promise in `docs/guarantees.md`, as a short scenario between real engines.

mod bounds;
mod failure;
mod matching;
mod scene;
mod transfers;
mod withdrawal;
