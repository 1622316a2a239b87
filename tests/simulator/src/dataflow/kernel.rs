//! The types of a simulated flow, and its one kind of op.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::mem::take;
use std::rc::Rc;

use tensorway_core::dataflow::{Carrier, Compute, Flow, Kernel, Promise, Store, Value};
use tensorway_core::{DType, Engine, Error, Meta, Peer, Status};

use crate::{Coverage, Memory, Simulated, Traits};

/// Empty, eager, in several frames, and large.
pub const LENGTHS: [usize; 5] = [0, 1, 40, 900, 3000];

/// The first cause of a failure, which is the same on every node that it reaches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// The fault of the statement with this number.
    Own(usize),
    Cancelled,
    Lost,
    /// No program expects this.
    Other(String),
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        match error {
            Error::PeerLost { .. } => Self::Lost,
            other => Self::Other(other.to_string()),
        }
    }
}

impl Compute for Simulated {
    type Data = Rc<Vec<u8>>;
    type Failure = Cause;
    type Work = Mix;
    type Store = Receives;
    type Header = &'static str;

    fn mismatch(declared: &Meta, given: &Meta) -> Cause {
        Cause::Other(format!("{given} in place of {declared}"))
    }
}

/// The statements of the receives that have no envelope yet, by their values' slots.
#[derive(Default)]
pub struct Receives(pub RefCell<BTreeMap<u32, usize>>);

impl Store<Simulated> for Receives {}

impl Carrier<Simulated> for Receives {
    fn allocate(&self, _: &Engine<Simulated>, meta: &Meta) -> Result<Memory, Cause> {
        Ok(Memory::blank(meta.bytes() as usize, Traits::HOST))
    }

    fn spare(&self, bytes: u64) -> Option<Memory> {
        (!bytes.is_multiple_of(3)).then(|| Memory::blank(bytes as usize, Traits::HOST))
    }

    fn buffer(&self, _: &Engine<Simulated>, data: Option<Rc<Vec<u8>>>) -> Memory {
        data.map_or_else(
            || Memory::blank(0, Traits::HOST),
            |bytes| Memory::holding(&bytes[..], Traits::HOST),
        )
    }

    fn data(&self, buffer: Memory) -> Option<Rc<Vec<u8>>> {
        let bytes = buffer.allocation().bytes().to_vec();
        (!bytes.is_empty()).then(|| bytes.into())
    }

    fn note(&self, slot: u32, _: &Status, _: &[u8]) {
        self.0.borrow_mut().remove(&slot);
    }

    fn explain(failure: &Cause, words: &mut dyn fmt::Write) -> u32 {
        let (code, text) = match failure {
            Cause::Own(statement) => (0, statement.to_string()),
            Cause::Cancelled => (1, String::new()),
            Cause::Lost => (2, String::new()),
            Cause::Other(text) => (3, text.clone()),
        };
        words.write_str(&text).expect("the words fit");
        code
    }

    fn reported(_: Peer, code: u32, words: &[u8]) -> Cause {
        let words = String::from_utf8_lossy(words);
        match (code, words.parse()) {
            (0, Ok(statement)) => Cause::Own(statement),
            (1, _) => Cause::Cancelled,
            (2, _) => Cause::Lost,
            _ => Cause::Other(words.into()),
        }
    }
}

pub fn meta_of(length: usize) -> Meta {
    Meta::vector(DType::I8, length as u64)
}

pub fn bytes_of(value: &Value<Simulated>) -> Vec<u8> {
    value.data_clone().map_or_else(Vec::new, |it| it.to_vec())
}

/// Where an op goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    Shapes,
    Kernel,
    /// Only its first result fails.
    Result,
}

/// What an op computes, and how.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    /// The number of its statement. Its results are the values after that one.
    pub statement: usize,
    pub results: usize,
    pub has_shapes: bool,
    pub finishes_later: bool,
    pub fault: Fault,
    /// The effect that must have ended before it runs.
    pub follows: Option<usize>,
}

impl Recipe {
    /// Half of the ops keep their first input's length, and so can run in place.
    pub fn length(&self, result: usize, lengths: &[usize]) -> usize {
        match lengths.first() {
            Some(&first) if self.statement.is_multiple_of(2) => first,
            _ => LENGTHS[(lengths.iter().sum::<usize>() + self.statement + result) % LENGTHS.len()],
        }
    }

    pub fn compute(&self, result: usize, inputs: &[Vec<u8>]) -> Vec<u8> {
        let lengths: Vec<_> = inputs.iter().map(Vec::len).collect();
        let seed = (self.statement * 4 + result) as u64;
        let mix = |hash: u64, &byte: &u8| hash.wrapping_mul(31) ^ u64::from(byte);
        let hash = inputs.iter().flatten().fold(seed, mix);
        let mut bytes = vec![0; self.length(result, &lengths)];
        fastrand::Rng::with_seed(hash).fill(&mut bytes);
        bytes
    }
}

/// A result whose kernel has returned without it.
pub struct Unfinished {
    pub node: usize,
    pub statement: usize,
    pub promise: Promise<Simulated>,
    pub outcome: Result<Vec<u8>, Cause>,
}

/// What kernels tell the run.
#[derive(Default)]
pub struct Shared {
    pub planned: BTreeSet<usize>,
    pub started: BTreeSet<usize>,
    pub unfinished: Vec<Unfinished>,
    pub coverage: Coverage,
}

pub struct Mix {
    pub recipe: Recipe,
    pub node: usize,
    pub shared: Rc<RefCell<Shared>>,
}

/// Gives a promise its bytes, or its failure.
pub fn settle(
    flow: &Flow<Simulated>,
    promise: Promise<Simulated>,
    outcome: Result<Vec<u8>, Cause>,
) {
    let described = outcome.and_then(|bytes| {
        flow.describe(&promise, &meta_of(bytes.len()))?;
        promise.draft().set(Some(bytes.into()));
        Ok(())
    });
    match described {
        Ok(()) => flow.finish(promise),
        Err(cause) => flow.fail(promise, &cause),
    }
}

impl Kernel<Simulated> for Mix {
    fn shapes(
        &mut self,
        flow: &Flow<Simulated>,
        inputs: &[Value<Simulated>],
        results: &[Promise<Simulated>],
    ) -> Result<(), Cause> {
        let (recipe, mut shared) = (self.recipe, self.shared.borrow_mut());
        assert!(
            shared.planned.insert(recipe.statement),
            "an op was planned twice"
        );
        let metas = inputs
            .iter()
            .map(|it| it.meta().expect("an op was planned too early"));
        let lengths: Vec<_> = metas.map(|meta| meta.bytes() as usize).collect();
        let is_ahead = inputs.iter().any(Value::is_pending);
        shared.coverage.extend(is_ahead.then_some("planned ahead"));
        if recipe.fault == Fault::Shapes {
            return Err(Cause::Own(recipe.statement));
        }
        let count = if recipe.has_shapes { recipe.results } else { 0 };
        (0..count)
            .try_for_each(|at| flow.describe(&results[at], &meta_of(recipe.length(at, &lengths))))
    }

    fn run(
        self,
        flow: &Flow<Simulated>,
        inputs: &mut [Value<Simulated>],
        results: &mut [Promise<Simulated>],
    ) -> Result<(), Cause> {
        let (recipe, mut shared) = (self.recipe, self.shared.borrow_mut());
        let (statement, own) = (recipe.statement, Cause::Own(recipe.statement));
        assert!(shared.planned.contains(&statement), "an op ran unplanned");
        assert!(shared.started.insert(statement), "an op ran twice");
        assert!(inputs.iter().all(Value::is_ready), "an op ran too early");
        if let Some(earlier) = recipe.follows {
            let is_unfinished = shared.unfinished.iter().any(|it| it.statement == earlier);
            let has_ended = shared.started.contains(&earlier) && !is_unfinished;
            assert!(has_ended, "an effect has overtaken an earlier one");
            shared.coverage.insert("ordered effect");
        }
        let bytes: Vec<_> = inputs.iter().map(bytes_of).collect();
        // A reused buffer is spoilt, so that any other reader of it would notice.
        for input in inputs {
            if let Some(mut data) = input.share()
                && let Some(data) = Rc::get_mut(&mut data)
            {
                data.fill(0xee);
                shared.coverage.insert("in place");
            }
        }
        if recipe.fault == Fault::Kernel {
            return Err(own);
        }
        for (at, result) in results[..recipe.results].iter_mut().enumerate() {
            let outcome = match recipe.fault {
                Fault::Result if at == 0 => Err(own.clone()),
                _ => Ok(recipe.compute(at, &bytes)),
            };
            let (node, promise) = (self.node, take(result));
            match recipe.finishes_later {
                true => shared.unfinished.push(Unfinished {
                    node,
                    statement,
                    promise,
                    outcome,
                }),
                false => settle(flow, promise, outcome),
            }
        }
        Ok(())
    }
}
