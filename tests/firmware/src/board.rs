//! The engine's types, and how the main loop shares it with the UART's interrupt handler.
//!
//! Only the handler polls. So bytes move, and messages are matched, while the main loop computes.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use tensorway_core::heapless::VecView;
use tensorway_core::link::{Progress, Serial};
use tensorway_core::{Engine, Guarded, NoDevice, Platform, StaticTables, Time};

use crate::bytes::Bytes;
use crate::hardware::{self, Uart};

pub struct Board;

impl Platform for Board {
    type Table<T: 'static> = &'static mut VecView<T>;
    type Buffer = Bytes;
    type Link = Serial<Uart, &'static mut [u8]>;
    type Devices = NoDevice;
}

impl StaticTables for Board {
    fn table<T>(vector: &'static mut VecView<T>) -> Self::Table<T> {
        vector
    }
}

pub static ENGINE: Guarded<Board> = Guarded::new();
/// Whether the handler has done anything since the main loop last slept.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);
static TICKS: AtomicU32 = AtomicU32::new(0);

/// Runs in the timer's handler.
pub fn tick() {
    TICKS.fetch_add(1, Relaxed);
}

/// Runs in the UART's handler.
pub fn poll() {
    let now = Time(u64::from(TICKS.load(Relaxed)) * hardware::TICK_NANOSECONDS);
    while ENGINE.with(|engine| engine.poll(now)) == Some(Progress::Busy) {
        HAS_NEWS.store(true, Relaxed);
    }
}

/// Gives the main loop the engine, with interrupts off. A poll follows, as one must after any call.
pub fn with<R>(action: impl FnOnce(&mut Engine<Board>) -> R) -> R {
    let result = ENGINE.with(action);
    Uart::raise_interrupt();
    result.expect("the engine is installed, and calls do not nest")
}

/// Returns when a poll may have changed something.
pub fn sleep() {
    // An interrupt that is masked still ends the wait, so none slips in after the test.
    cortex_m::interrupt::free(|_| {
        if !HAS_NEWS.swap(false, Relaxed) {
            cortex_m::asm::wfi();
        }
    });
}
