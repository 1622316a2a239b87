//! Each promise in `docs/guarantees.md`, as a short scenario between real engines.

mod bounds;
mod devices;
mod direct;
mod failure;
mod gathering;
mod ledger;
mod matching;
mod outbox;
mod scale;
mod scene;
mod transfers;
mod withdrawal;
