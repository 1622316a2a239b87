//! `libmpi_abi.so`: the point-to-point part of the MPI 5 standard ABI, on the public API of
//! [`tensorway`]. `docs/mpi.md` lists its functions, and where it departs from the standard.
//!
//! `calls` has one function for each of MPI's, which checks arguments and writes results.
//! `boundary` has all the unsafe code: C's pointers, the process's one state, and the symbols. The
//! other modules translate ranks, datatypes and requests, and leave all matching to the engine.

mod abi;
#[allow(unsafe_code)]
mod boundary;
mod buffered;
mod calls;
mod collective;
mod communicator;
mod datatype;
mod failure;
mod library;
mod reduction;
mod request;
mod table;
mod transfer;
