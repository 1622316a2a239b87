//! Each promise in `docs/guarantees.md`, as a short scenario between real engines.

mod bounds;
mod failure;
mod gathering;
mod matching;
mod scale;
mod scene;
mod transfers;
mod withdrawal;
