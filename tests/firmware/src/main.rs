//! Firmware with no allocator, which serves one host on its UART as [`service`] describes. It links
//! only within the budget in `memory.x`, and `tests/embedding` runs it under QEMU.

#![no_std]
#![no_main]

mod board;
mod bytes;
mod hardware;
mod inspection;
mod service;
mod stage;

use cortex_m::peripheral::SCB;
use cortex_m_rt::entry;
use tensorway_core::dataflow::{FixedExchange, FixedFlow};
use tensorway_core::link::{SERIAL_ROOM_BYTES_MIN, Serial};
use tensorway_core::{Engine, Error, FixedStorage, LinkId, Peer};

use board::{Board, ENGINE};
use hardware::Uart;
use stage::Stage;

/// One peer, five requests, four descriptions, and four unexpected messages in four blocks.
type Tables = FixedStorage<Board, 1, 5, 4, 4, 4>;
type Rooms = [[u8; SERIAL_ROOM_BYTES_MIN]; 2];

#[entry]
fn main() -> ! {
    // `entry` turns each into a `&'static mut`. A flow is for one thread, so no other static holds it.
    static mut TABLES: Tables = FixedStorage::new();
    static mut ROOMS: Rooms = [[0; _]; _];
    static mut FLOW: FixedFlow<Board, 6, 2, 5> = FixedFlow::new();
    static mut EXCHANGE: FixedExchange<Board, 4> = FixedExchange::new();

    if let Ok((link, host)) = start(TABLES, ROOMS) {
        let mut stage = Stage {
            flow: FLOW.flow(Board),
            exchange: EXCHANGE.exchange(),
            host,
        };
        while inspection::answer(&mut stage).is_ok() {}
        board::with(Engine::close);
        while !board::with(|engine| engine.link(link).is_spent()) {
            board::sleep();
        }
    }
    // A stream carries one connection, so a reset starts the next.
    SCB::sys_reset()
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    SCB::sys_reset()
}

/// Not inlined, so that the engine's first place on the stack is free again afterwards.
#[inline(never)]
fn start(tables: &'static mut Tables, rooms: &'static mut Rooms) -> Result<(LinkId, Peer), Error> {
    let peripherals = cortex_m::Peripherals::take().expect("they are taken once");
    let uart = Uart::enable();
    hardware::start_timer(peripherals.SYST);
    // The host speaks first, because bytes are lost while it does not have the port open.
    while !uart.has_byte() {
        cortex_m::asm::wfi();
    }
    ENGINE.install(Engine::new(tables.storage(), 0));
    let started = board::with(|engine| {
        let link = engine.add_link(Serial::new(uart, 0, rooms.each_mut().map(|it| &mut it[..])))?;
        Ok((link, engine.add_peer(link)?))
    });
    Uart::unmask_interrupts();
    started
}
