//! The first UART of Arm's MPS2 boards.

#![expect(unsafe_code, reason = "registers are reached by address")]

const DATA: *mut u32 = 0x4000_4000 as _;
const STATE: *mut u32 = 0x4000_4004 as _;
const CONTROL: *mut u32 = 0x4000_4008 as _;
const BAUD_DIVIDER: *mut u32 = 0x4000_4010 as _;

const TRANSMIT: u32 = 1;
const RECEIVE: u32 = 2;

/// The enabled UART.
pub struct Uart(());

impl Uart {
    pub fn enable() -> Self {
        // SAFETY: these are the board's registers, and writing them changes no memory.
        unsafe {
            BAUD_DIVIDER.write_volatile(16);
            CONTROL.write_volatile(TRANSMIT | RECEIVE);
        }
        Self(())
    }

    fn is_full(&self, direction: u32) -> bool {
        // SAFETY: it is one of the board's registers, and reading it has no effect.
        unsafe { STATE.read_volatile() & direction != 0 }
    }

    pub fn read(&mut self) -> Option<u8> {
        // SAFETY: it is one of the board's registers, and reading it changes no memory.
        self.is_full(RECEIVE)
            .then(|| unsafe { DATA.read_volatile() } as u8)
    }

    /// Says whether there was room for the byte.
    pub fn write(&mut self, byte: u8) -> bool {
        let has_room = !self.is_full(TRANSMIT);
        if has_room {
            // SAFETY: it is one of the board's registers, and writing it changes no memory.
            unsafe { DATA.write_volatile(byte.into()) };
        }
        has_room
    }
}
