//! Arm's MPS2 board with a Cortex-M4F: its first UART, its timer, their handlers, and the stack.

#![expect(unsafe_code, reason = "registers and the stack are reached by address")]

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::syst::SystClkSource;
use cortex_m::peripheral::{NVIC, SYST};
use cortex_m_rt::{STACK_PAINT_VALUE, exception};
use tensorway_core::Cause;
use tensorway_core::link::ByteStream;

use crate::board;

const CLOCK_HERTZ: u32 = 25_000_000;
const BAUD: u32 = 115_200;
const TICKS_PER_SECOND: u32 = 100;
pub const TICK_NANOSECONDS: u64 = 1_000_000_000 / TICKS_PER_SECOND as u64;

/// The UART's registers, by their addresses.
#[derive(Clone, Copy)]
enum Register {
    Data = 0x4000_4000,
    State = 0x4000_4004,
    Control = 0x4000_4008,
    ClearInterrupts = 0x4000_400c,
    BaudDivider = 0x4000_4010,
}

/// A direction's bit in those. In `Control`, that of its interrupt is two places higher.
const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 2;
const BOTH: u32 = TRANSMIT | RECEIVE;

impl Register {
    fn read(self) -> u32 {
        // SAFETY: it is one of the board's registers, and reading it changes no memory.
        unsafe { (self as usize as *const u32).read_volatile() }
    }

    fn write(self, value: u32) {
        // SAFETY: it is one of the board's registers, and writing it changes no memory.
        unsafe { (self as usize as *mut u32).write_volatile(value) }
    }
}

#[derive(Clone, Copy)]
enum Interrupt {
    Received = 0,
    Transmitted = 1,
}

// SAFETY: these are the numbers of the UART's interrupts.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

/// The enabled UART. It holds one byte in each direction.
pub struct Uart(());

impl Uart {
    pub fn enable() -> Self {
        Register::BaudDivider.write(CLOCK_HERTZ / BAUD);
        Register::Control.write(BOTH | BOTH << 2);
        Self(())
    }

    pub fn has_byte(&self) -> bool {
        Register::State.read() & RECEIVE != 0
    }

    /// Lets its handler run from now on.
    pub fn unmask_interrupts() {
        for interrupt in [Interrupt::Received, Interrupt::Transmitted] {
            // SAFETY: no critical section relies on their being masked one by one.
            unsafe { NVIC::unmask(interrupt) };
        }
    }

    pub fn raise_interrupt() {
        NVIC::pend(Interrupt::Received);
    }
}

impl ByteStream for Uart {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Cause> {
        let places = into.iter_mut().take_while(|_| self.has_byte());
        let read = places.map(|place| *place = Register::Data.read() as u8);
        Ok(read.fold(0, |count, ()| count + 1))
    }

    fn write(&mut self, from: &[u8]) -> Result<usize, Cause> {
        let bytes = (from.iter()).take_while(|_| Register::State.read() & TRANSMIT == 0);
        let written = bytes.map(|&byte| Register::Data.write(byte.into()));
        Ok(written.fold(0, |count, ()| count + 1))
    }
}

/// Only the UART's interrupts are ever unmasked.
#[exception]
unsafe fn DefaultHandler(_: i16) {
    // Before the poll, so that a byte which comes during it raises the interrupt again.
    Register::ClearInterrupts.write(BOTH);
    board::poll();
}

pub fn start_timer(mut timer: SYST) {
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(CLOCK_HERTZ / TICKS_PER_SECOND - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

#[exception]
fn SysTick() {
    board::tick();
}

/// The most bytes of stack that have been used, by the paint that start-up left, and how many there are.
pub fn stack_use() -> [usize; 2] {
    unsafe extern "C" {
        static _stack_start: u32;
        static _stack_end: u32;
    }
    let (bottom, top) = (&raw const _stack_end, &raw const _stack_start);
    let words = (bottom.addr()..top.addr()).step_by(size_of::<u32>());
    // SAFETY: each word is in RAM. The search goes up, and ends before it reaches a live frame.
    let is_painted =
        |address| unsafe { (address as *const u32).read_volatile() } == STACK_PAINT_VALUE;
    let lowest = words.into_iter().find(|&address| !is_painted(address));
    [lowest.unwrap_or(top.addr()), bottom.addr()].map(|address| top.addr() - address)
}
