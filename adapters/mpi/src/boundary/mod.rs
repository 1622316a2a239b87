//! Where C meets Rust. The types here rest on the promises that the MPI standard asks of a program:
//! its pointers are valid, it leaves a buffer alone while a request has it, and it calls from
//! several threads at once only under `MPI_THREAD_MULTIPLE`.

mod access;
mod data;
mod exports;
mod pointers;

pub use access::{Access, EndpointPointer, Phase, anytime, enter, finish, phase, start};
pub use data::{Address, Data, Dense, Scatter};
pub use pointers::{Array, Callback, Out, required};
