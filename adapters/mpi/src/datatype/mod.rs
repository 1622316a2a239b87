//! Datatypes by handle, and the bytes that a buffer, a count and a datatype stand for.

mod build;
mod map;
mod predefined;
mod signature;

pub use build::{Bounds, Datatype, List, too_large};

use crate::abi::{Count, Handle};
use crate::boundary::{Address, Data, Dense};
use crate::failure::{Failure, Result, fail};
use crate::library::Library;
use crate::table::Table;

pub struct Datatypes {
    predefined: Vec<Option<Datatype>>,
    derived: Table<Datatype>,
}

fn unknown(handle: Handle) -> Failure {
    fail!(ERR_TYPE, "{handle:#x} is no datatype for this call")
}

impl Datatypes {
    pub fn new() -> Result<Self> {
        let mut all = Self {
            predefined: vec![None; predefined::HANDLES],
            derived: Table::new(),
        };
        for (handle, bytes, alignment, operations) in predefined::BASIC {
            let basic = Datatype::basic(bytes, alignment, operations);
            all.predefined[predefined::index(handle)] = Some(basic);
        }
        for (handle, value, operations) in predefined::PAIRS {
            let (value, index) = (all.get(value)?, all.get(predefined::INT)?);
            let mut fields = List::default();
            fields.add(value, 0, 1)?;
            fields.add(index, value.extent().max(index.extent()), 1)?;
            let mut pair = fields.finish_struct()?;
            pair.operations = operations;
            pair.commit()?;
            all.predefined[predefined::index(handle)] = Some(pair);
        }
        Ok(all)
    }

    pub fn get(&self, handle: Handle) -> Result<&Datatype> {
        let found = match self.predefined.get(predefined::index(handle)) {
            Some(predefined) => predefined.as_ref(),
            None => self.derived.get(handle),
        };
        found.ok_or_else(|| unknown(handle))
    }

    pub fn add(&mut self, datatype: Datatype) -> Handle {
        self.derived.insert(datatype)
    }

    pub fn commit(&mut self, handle: Handle) -> Result {
        self.get(handle)?;
        self.derived
            .get_mut(handle)
            .map_or(Ok(()), Datatype::commit)
    }

    /// Requests and other datatypes keep what they need of it.
    pub fn free(&mut self, handle: Handle) -> Result {
        let removed = self.derived.remove(handle).map(drop);
        removed.ok_or_else(|| unknown(handle))
    }
}

/// The common case of [`Library::data`]: a basic datatype, and nothing wrong.
#[inline(always)]
pub fn dense(buffer: Address, count: impl Count, datatype: Handle) -> Option<Dense> {
    // No basic datatype is large enough to overflow such a count.
    let count = u64::try_from(count.into())
        .ok()
        .filter(|&it| it < 1 << 56)?;
    Dense::new(buffer, count * predefined::basic_size(datatype)?)
}

impl Library {
    #[inline]
    pub fn data(&self, buffer: Address, count: impl Count, datatype: Handle) -> Result<Data> {
        match dense(buffer, count, datatype) {
            Some(dense) => Ok(dense.into()),
            None => self.any_data(buffer, count.into(), datatype),
        }
    }

    #[inline(never)]
    fn any_data(&self, buffer: Address, count: i64, datatype: Handle) -> Result<Data> {
        let (count, datatype) = (count.checked()?, self.datatypes.get(datatype)?);
        if !datatype.is_committed {
            return Err(fail!(ERR_TYPE, "the datatype has not been committed"));
        }
        let bytes = (count as i64).checked_mul(datatype.size() as i64);
        let bytes = bytes.ok_or_else(too_large)? as u64;
        let start = buffer.offset(datatype.map.origin());
        match datatype.scatter(count)? {
            Some(scatter) => {
                let span = (datatype.true_bounds).repeated(0, count, datatype.extent());
                let is_mixed = self.may_be_mixed(buffer, span.ok_or_else(too_large)?);
                Data::scattered(start, bytes, scatter, is_mixed)
            }
            None => Data::dense(start, bytes),
        }
    }

    /// Whether a span reaches into memory from `MPI_Alloc_mem` without being inside one allocation.
    fn may_be_mixed(&self, buffer: Address, span: Bounds) -> bool {
        let [lower, upper] = [span.lower, span.upper].map(|it| buffer.offset(it).value());
        let last = self.allocations.range(..upper).next_back();
        last.is_some_and(|(&start, allocation)| {
            let end = start + allocation.len();
            lower < end && (lower < start || end < upper)
        })
    }
}
