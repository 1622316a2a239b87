//! What can be sent and received into, and the one type that the engine keeps it as.

mod borrowed;
mod erased;
mod memory;
mod pool;
mod scattered;

pub(crate) use borrowed::{Returned, lend, lend_mut};
pub use erased::Buffer;
pub use memory::{Memory, Region};
pub use pool::{Lease, LeaseError, Pool};
pub use scattered::{LayoutError, Scattered};
