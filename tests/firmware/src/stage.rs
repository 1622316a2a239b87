//! The dataflow: two receives, their sum, its peak, and a send of each result.

use core::fmt::Write;
use core::mem::take;

use tensorway_core::dataflow::{Carrier, Compute, Exchange, Flow, Kernel, Promise, Store, Value};
use tensorway_core::{DType, Engine, Error, Meta, Outgoing, Peer, Place};

use crate::board::{self, Board};
use crate::bytes::{Bytes, Data};
use crate::service::{LEFT, OVERFLOW, PEAK, RIGHT, SUM, UNFIT};

#[derive(Clone)]
pub enum Failure {
    /// The sum at this index.
    Overflow(usize),
    Unfit(&'static str),
    /// The host's own, by its code.
    Reported(u32),
}

impl From<Error> for Failure {
    /// Leaves the engine's own words out of the flash.
    fn from(_: Error) -> Self {
        Self::Unfit("a transfer has failed")
    }
}

impl Compute for Board {
    type Data = Data;
    type Failure = Failure;
    type Work = Op;
    type Store = Self;
    type Header = &'static str;

    fn mismatch(_: &Meta, _: &Meta) -> Failure {
        Failure::Unfit("the shapes differ")
    }
}

impl Store<Self> for Board {}

fn allocate(meta: &Meta) -> Result<Data, Failure> {
    Data::allocate(meta.bytes()).ok_or(Failure::Unfit("the tensor is too large"))
}

impl Carrier<Self> for Board {
    fn allocate(&self, _: &Engine<Self>, meta: &Meta) -> Result<Bytes, Failure> {
        allocate(meta).map(Bytes::Tensor)
    }

    fn buffer(&self, _: &Engine<Self>, data: Option<Data>) -> Bytes {
        data.map_or(Bytes::Digest { length: 0, sum: 0 }, Bytes::Tensor)
    }

    fn data(&self, buffer: Bytes) -> Option<Data> {
        match buffer {
            Bytes::Tensor(data) => Some(data),
            _ => None,
        }
    }

    fn explain(failure: &Failure, words: &mut dyn Write) -> u32 {
        let (_, code) = match *failure {
            Failure::Overflow(index) => (write!(words, "element {index} overflows"), OVERFLOW),
            Failure::Unfit(reason) => (words.write_str(reason), UNFIT),
            Failure::Reported(code) => (words.write_str("an input had failed"), code),
        };
        code
    }

    fn reported(_: Peer, code: u32, _: &[u8]) -> Failure {
        Failure::Reported(code)
    }
}

pub enum Op {
    Add,
    Peak,
}

impl Kernel<Board> for Op {
    fn shapes(
        &mut self,
        flow: &Flow<Board>,
        inputs: &[Value<Board>],
        results: &[Promise<Board>],
    ) -> Result<(), Failure> {
        match self {
            Self::Peak => flow.describe(&results[0], &Meta::scalar(DType::I32)),
            Self::Add if !inputs[0].meta().is_some_and(|it| it.holds(DType::I32)) => {
                Err(Failure::Unfit("the elements are not i32"))
            }
            Self::Add => (inputs.iter()).try_for_each(|it| flow.describe_as(&results[0], it)),
        }
    }

    fn run(
        self,
        _: &Flow<Board>,
        inputs: &mut [Value<Board>],
        results: &mut [Promise<Board>],
    ) -> Result<(), Failure> {
        let mut data = |index: usize| inputs[index].share().ok_or(Error::Unfulfilled);
        let first = data(0)?;
        let result = match self {
            // In place, since nothing else refers to what was received.
            Self::Add => {
                let second = data(1)?;
                for (index, (own, other)) in first.elements().zip(second.elements()).enumerate() {
                    let sum = own.get().checked_add(other.get());
                    own.set(sum.ok_or(Failure::Overflow(index))?);
                }
                first
            }
            Self::Peak => {
                let peak = first.elements().map(|it| it.get()).max();
                let peak = peak.ok_or(Failure::Unfit("no elements have no peak"))?;
                let scalar = allocate(&Meta::scalar(DType::I32))?;
                scalar.elements().for_each(|it| it.set(peak));
                scalar
            }
        };
        results[0].draft().set(Some(result));
        Ok(())
    }
}

pub struct Stage {
    pub flow: Flow<Board>,
    pub exchange: Exchange<Board>,
    pub host: Peer,
}

impl Stage {
    /// Does all that can be done before the next poll. Kernels run with interrupts on.
    pub fn work(&mut self) -> Result<(), Error> {
        loop {
            let has_moved = board::with(|engine| self.exchange.advance(&self.flow, engine));
            if self.flow.run_next() || has_moved {
                continue;
            }
            if self.exchange.transfers() > 0 {
                return Ok(());
            }
            self.start_round()?;
        }
    }

    /// Dispatches everything before any of its inputs has come.
    #[inline(never)]
    fn start_round(&mut self) -> Result<(), Error> {
        board::with(|engine| engine.has_joined(self.host))?;
        let mut inputs = [self.receive(LEFT)?, self.receive(RIGHT)?];
        let sum = self.apply(Op::Add, &mut inputs)?;
        let peak = self.apply(Op::Peak, &mut [sum.retain()])?;
        self.send(SUM, "sum", sum)?;
        self.send(PEAK, "peak", peak)
    }

    fn receive(&mut self, tag: u64) -> Result<Value<Board>, Error> {
        let (flow, from) = (&self.flow, (self.host, tag).into());
        board::with(|engine| self.exchange.receive(flow, engine, from, Place::HOST, None))
    }

    fn apply(&self, op: Op, inputs: &mut [Value<Board>]) -> Result<Value<Board>, Error> {
        let mut results = [Value::default()];
        let dispatched = self.flow.dispatch(op, inputs, &mut results, None);
        dispatched.map_err(|it| it.reason)?;
        Ok(take(&mut results[0]))
    }

    fn send(&mut self, tag: u64, name: &'static str, mut value: Value<Board>) -> Result<(), Error> {
        let (flow, to) = (&self.flow, Outgoing::new(self.host, tag));
        let sent = board::with(|engine| {
            self.exchange
                .send(flow, engine, &to, Some(name), &mut value)
        });
        sent.map(|chain| flow.release(chain))
    }
}
