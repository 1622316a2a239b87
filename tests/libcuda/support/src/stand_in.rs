//! What only the stand-in can do.

use std::ffi::{CString, c_char};

use cudarc::driver::sys;

/// The stand-in's counters and injected errors, which are the process's.
#[derive(Clone, Copy, Debug)]
pub struct StandIn(());

fn function<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: each caller names the type that `control.rs` gives the function.
    unsafe { sys::is_culib_present().then(|| sys::culib().get(name).ok().map(|symbol| *symbol))? }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("a name has no zero byte")
}

impl StandIn {
    /// `None` if this process has a real driver, or none.
    pub fn get() -> Option<Self> {
        function::<extern "C" fn() -> u64>("standInObjects").map(|_| Self(()))
    }

    /// The same, for a test that is skipped on a real driver.
    pub fn or_skip() -> Option<Self> {
        let found = Self::get();
        if found.is_none() {
            println!("skipped: it needs the stand-in, and this is a real driver");
        }
        found
    }

    fn function<F: Copy>(self, name: &str) -> F {
        function(name).expect("the stand-in has it")
    }

    /// The sum of the counters whose names start with `prefix`.
    ///
    /// | Counter | Counts |
    /// |---|---|
    /// | `cuMemAlloc` and so on | Calls, by their names with no version. `cu` is all of them |
    /// | `synchronising` | Calls that wait for a stream, an event or a context |
    /// | `allocating` | Allocations that are not in stream order |
    /// | `pageable` | Copies with pageable memory at an end |
    /// | `out of range` | Copies that were refused for leaving their allocation |
    /// | `bytes to or from the host`, `bytes between devices` | What copies have moved |
    /// | `kernel accesses` | Loads and stores, of any width |
    /// | `contexts made on 0`, `contexts made on 1` | Primary contexts, by physical device |
    /// | `registered as a dma-buf`, `registered as peer memory` | Device memory that a NIC was given |
    /// | `injected` | Calls that [`fail`](Self::fail) has failed |
    /// | `undefined` | Acts whose effect NVIDIA's reference leaves undefined |
    pub fn count(self, prefix: &str) -> u64 {
        self.read(prefix, false)
    }

    /// The same, and clears those counters.
    pub fn take(self, prefix: &str) -> u64 {
        self.read(prefix, true)
    }

    fn read(self, prefix: &str, clears: bool) -> u64 {
        let read = self.function::<extern "C" fn(*const c_char, bool) -> u64>("standInCount");
        read(c_string(prefix).as_ptr(), clears)
    }

    /// Fails one call whose name starts with `prefix`, after `skip` others. A sticky error also does
    /// what [`fault`](Self::fault) does. Status 0 calls off one that has not struck.
    pub fn fail(self, prefix: &str, skip: u64, status: u32, is_sticky: bool) {
        let fail = self.function::<extern "C" fn(*const c_char, u64, u32, bool)>("standInFail");
        fail(c_string(prefix).as_ptr(), skip, status, is_sticky);
    }

    /// Ends the work of every context, whose calls fail with `status` from now on.
    pub fn fault(self, status: u32) {
        self.function::<extern "C" fn(u32)>("standInFault")(status);
    }

    /// How many contexts, streams, events, modules and allocations exist.
    pub fn objects(self) -> u64 {
        self.function::<extern "C" fn() -> u64>("standInObjects")()
    }
}
