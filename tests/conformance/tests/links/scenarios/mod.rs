//! What holds on every link.

pub mod death;
pub mod forks;
pub mod jobs;
pub mod layouts;
pub mod stalls;
pub mod transfers;
pub mod waiting;
