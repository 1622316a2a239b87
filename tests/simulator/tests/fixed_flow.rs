//! A dataflow in tables of fixed sizes, as firmware has them. It sends to itself.

use std::fmt::Write;

use heapless::VecView;
use tensorway_core::dataflow::{
    ARGUMENTS_MAX, Carrier, Compute, FixedExchange, FixedFlow, Flow, Kernel, Promise, Store, Value,
};
use tensorway_core::link::Loopback;
use tensorway_core::{
    Buffer, DType, Engine, Error, FixedStorage, Limit, Meta, NoDevice, Outgoing, Peer, Place,
    Platform, StaticTables, Time,
};

struct Board;

impl Platform for Board {
    type Table<T: 'static> = &'static mut VecView<T>;
    type Buffer = Word;
    type Link = Loopback<&'static mut VecView<u8>>;
    type Devices = NoDevice;
}

impl StaticTables for Board {
    fn table<T>(vector: &'static mut VecView<T>) -> Self::Table<T> {
        vector
    }
}

/// Four bytes, or none.
struct Word(Option<[u8; 4]>);

impl Buffer for Word {
    fn length(&self) -> u64 {
        self.0.map_or(0, |_| 4)
    }

    fn read(&self, position: u64, into: &mut [u8]) {
        into.copy_from_slice(&self.0.unwrap_or_default()[position as usize..][..into.len()]);
    }

    fn write(&mut self, position: u64, from: &[u8]) {
        if let Some(bytes) = &mut self.0 {
            bytes[position as usize..][..from.len()].copy_from_slice(from);
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Failure {
    Engine(Error),
    Shape,
    Odd,
    Reported(u32),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl Compute for Board {
    type Data = u32;
    type Failure = Failure;
    type Work = Halve;
    type Store = Self;
    type Header = &'static str;

    fn mismatch(_: &Meta, _: &Meta) -> Failure {
        Failure::Shape
    }
}

impl Store<Self> for Board {}

const ODD_CODE: u32 = 7;

impl Carrier<Self> for Board {
    fn allocate(&self, _: &Engine<Self>, meta: &Meta) -> Result<Word, Failure> {
        let word = Word(Some([0; 4]));
        (meta.bytes() == 4).then_some(word).ok_or(Failure::Shape)
    }

    fn buffer(&self, _: &Engine<Self>, data: Option<u32>) -> Word {
        Word(data.map(u32::to_le_bytes))
    }

    fn data(&self, buffer: Word) -> Option<u32> {
        buffer.0.map(u32::from_le_bytes)
    }

    fn explain(failure: &Failure, _: &mut dyn Write) -> u32 {
        if *failure == Failure::Odd {
            ODD_CODE
        } else {
            0
        }
    }

    fn reported(_: Peer, code: u32, _: &[u8]) -> Failure {
        Failure::Reported(code)
    }
}

struct Halve;

impl Kernel<Board> for Halve {
    fn run(
        self,
        flow: &Flow<Board>,
        inputs: &mut [Value<Board>],
        results: &mut [Promise<Board>],
    ) -> Result<(), Failure> {
        let even = inputs[0].data_clone().filter(|it| it % 2 == 0);
        results[0].draft().set(Some(even.ok_or(Failure::Odd)? / 2));
        flow.describe_as(&results[0], &inputs[0])
    }
}

fn leak<T>(value: T) -> &'static mut T {
    Box::leak(Box::new(value))
}

#[test]
fn a_stream_of_receives_ops_and_sends_stays_within_tiny_fixed_tables() -> Result<(), Failure> {
    let mut engine = Engine::new(
        leak(FixedStorage::<Board, 1, 4, 4, 2, 2>::new()).storage(),
        0,
    );
    let ring = leak(heapless::Vec::<u8, 1024>::new()).as_mut_view();
    let link = engine.add_link(Loopback::new(ring))?;
    let me = engine.add_peer(link)?;
    let flow = leak(FixedFlow::<Board, 6, 1, 3>::new()).flow(Board);
    let mut exchange = leak(FixedExchange::<Board, 4>::new()).exchange();

    for number in 0..100 {
        let last = exchange.receive(&flow, &mut engine, (me, 2).into(), Place::HOST, None)?;
        let input = exchange.receive(&flow, &mut engine, (me, 1).into(), Place::HOST, None)?;
        let (mut inputs, mut half) = ([input], [Value::default()]);
        flow.dispatch(Halve, &mut inputs, &mut half, None)
            .map_err(|it| it.reason)?;

        let mut second = [half[0].retain()];
        let refusal = flow.dispatch(Halve, &mut second, &mut [Value::default()], None);
        let (limit, capacity) = (Limit::Ops, 1);
        assert_eq!(
            refusal.err().map(|it| it.reason),
            Some(Error::Full { limit, capacity })
        );
        second.into_iter().for_each(|it| flow.release(it));

        let (mut first, promise) = flow.placeholder()?;
        for (tag, value) in [(2, &mut half[0]), (1, &mut first)] {
            let to = Outgoing::new(me, tag);
            flow.release(exchange.send(&flow, &mut engine, &to, None, value)?);
        }
        flow.describe(&promise, &Meta::scalar(DType::U32))?;
        promise.draft().set(Some(number));
        flow.finish(promise);
        for _ in 0..20 {
            engine.poll(Time(0));
            while exchange.advance(&flow, &mut engine) | flow.run_next() {}
        }

        let expected = match number % 2 {
            0 => (Some(number / 2), None),
            _ => (None, Some(Failure::Reported(ODD_CODE))),
        };
        assert_eq!((last.data_clone(), last.failure()), expected);
        flow.release(last);
        assert_eq!((flow.usage().values, exchange.transfers()), (0, 0));
    }
    Ok(())
}

#[test]
fn an_op_with_too_many_results_is_refused_for_that() {
    let flow = leak(FixedFlow::<Board, 16, 1, 3>::new()).flow(Board);
    let mut results: [_; ARGUMENTS_MAX + 1] = Default::default();
    let refusal = flow.dispatch(Halve, &mut [], &mut results, None).err();
    let expected = Error::TooManyArguments(ARGUMENTS_MAX + 1);
    assert_eq!(
        (refusal.map(|it| it.reason), flow.usage().values),
        (Some(expected), 0)
    );
}
