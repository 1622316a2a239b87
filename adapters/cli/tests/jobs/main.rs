//! Jobs of real processes: under launchers, and on hosts that are network namespaces.

mod hosts;
mod launchers;
mod rank;
mod support;
mod unlaunched;
