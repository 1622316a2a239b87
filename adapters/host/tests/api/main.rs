//! The public API, as a caller in one process sees it.

mod connections;
mod refusals;
mod requests;
#[path = "../support/mod.rs"]
mod support;
