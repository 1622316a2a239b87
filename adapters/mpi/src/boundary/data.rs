//! The bytes of a message, in the program's memory or in a copy.

use std::sync::Arc;

use tensorway::bindings::Plan;
use tensorway::{Layout, Memory, Region};

use crate::failure::{Result, fail};
use crate::reduction::Combine;

/// Nothing is mapped below this, so `MPI_BOTTOM` and `MPI_IN_PLACE` are no places for bytes.
const ADDRESS_MIN: usize = 4096;

/// A buffer argument.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Address(*mut u8);

impl Address {
    #[inline]
    pub fn value(self) -> usize {
        self.0.addr()
    }

    /// The address that one of the call's datatypes or counts leads to. From `MPI_BOTTOM` that is
    /// in another object.
    #[inline]
    pub fn offset(self, bytes: i64) -> Self {
        let address = self.value().wrapping_add_signed(bytes as isize);
        Self(std::ptr::with_exposed_provenance_mut(address))
    }
}

/// [`Data`] in one run of the program's memory. It stays in registers, where `Data` is copied through
/// the stack at a cost of several nanoseconds each time.
#[derive(Clone, Copy)]
pub struct Dense {
    base: *mut u8,
    bytes: u64,
}

// SAFETY: the program lends its buffer to the library, not to one thread.
unsafe impl Send for Dense {}

impl Dense {
    /// The bytes that a call's count and datatype give, unless they have no buffer.
    #[inline(always)]
    pub fn new(start: Address, bytes: u64) -> Option<Self> {
        let base = match start.value() {
            ADDRESS_MIN.. => start.0,
            _ if bytes == 0 => std::ptr::dangling_mut(),
            _ => return None,
        };
        Some(Self { base, bytes })
    }

    #[inline(always)]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: they are valid, and nothing writes bytes that are being sent.
        unsafe { std::slice::from_raw_parts(self.base, self.bytes as usize) }
    }
}

// SAFETY: the program keeps its buffer until the request ends.
unsafe impl Memory for Dense {
    #[inline(always)]
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Region::new(self.base, self.bytes as usize, true) }
    }
}

enum Backing {
    Plan(Plan),
    Copy(#[expect(dead_code, reason = "it owns the bytes")] Vec<u8>),
    /// A copy that is received into, in place of its target.
    Staging(Vec<u8>, Data),
}

impl Drop for Backing {
    fn drop(&mut self) {
        // Done here, it also happens for a request that the program has freed.
        if let Self::Staging(copy, target) = self {
            target.fill(copy);
        }
    }
}

/// A committed datatype's layout, which lives until its last request has ended.
#[derive(Clone)]
pub struct Scatter(Arc<Backing>);

impl Scatter {
    pub fn new(layout: Layout<'_>) -> Result<Self> {
        let plan = Plan::new(layout).map_err(|error| fail!(ERR_NO_MEM, "{error}"))?;
        Ok(Self(Arc::new(Backing::Plan(plan))))
    }
}

/// What a send reads or a receive writes. Clones are the same bytes, and while one is posted as a
/// receive the others are not used.
#[derive(Clone)]
pub struct Data {
    base: *mut u8,
    bytes: u64,
    backing: Option<Arc<Backing>>,
    /// It may be partly in mappable memory, which the engine does not allow.
    is_mixed: bool,
}

// SAFETY: the program lends its buffer to the library, not to one thread.
unsafe impl Send for Data {}
// SAFETY: as above.
unsafe impl Sync for Data {}

impl From<Dense> for Data {
    #[inline(always)]
    fn from(Dense { base, bytes }: Dense) -> Self {
        Self {
            base,
            bytes,
            ..Self::EMPTY
        }
    }
}

impl Data {
    pub const EMPTY: Self = Self {
        base: std::ptr::dangling_mut(),
        bytes: 0,
        backing: None,
        is_mixed: false,
    };

    /// The bytes that a call's count and datatype give, in one run from `start`.
    pub fn dense(start: Address, bytes: u64) -> Result<Self> {
        let dense = Dense::new(start, bytes).map(Self::from);
        dense.ok_or_else(|| fail!(ERR_BUFFER, "{bytes} bytes have a null buffer"))
    }

    /// The same where the datatype scatters them, with the first at `start`.
    pub fn scattered(start: Address, bytes: u64, by: &Scatter, is_mixed: bool) -> Result<Self> {
        Ok(Self {
            backing: Some(Arc::clone(&by.0)),
            is_mixed,
            ..Self::dense(start, bytes)?
        })
    }

    pub fn owned(copy: Vec<u8>) -> Self {
        Self::backed(copy, Backing::Copy)
    }

    pub fn zeroed(bytes: u64) -> Result<Self> {
        let mut copy = reserve(bytes)?;
        copy.resize(bytes as usize, 0);
        Ok(Self::owned(copy))
    }

    fn backed(mut copy: Vec<u8>, backing: impl FnOnce(Vec<u8>) -> Backing) -> Self {
        Self {
            base: copy.as_mut_ptr(),
            bytes: copy.len() as u64,
            backing: Some(Arc::new(backing(copy))),
            is_mixed: false,
        }
    }

    #[inline]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    #[inline]
    fn plan(&self) -> Option<&Plan> {
        match self.backing.as_deref() {
            Some(Backing::Plan(plan)) => Some(plan),
            _ => None,
        }
    }

    /// The bytes, if they are in one run.
    #[inline]
    pub fn as_slice(&self) -> Option<&[u8]> {
        // SAFETY: they are valid, and nothing writes bytes that are being sent.
        let slice = || unsafe { std::slice::from_raw_parts(self.base, self.bytes as usize) };
        self.plan().is_none().then(slice)
    }

    /// The same bytes if they are in one run, for a request that ends before these are dropped.
    #[inline]
    pub fn lend(&self) -> Option<Dense> {
        let (base, bytes) = (self.base, self.bytes);
        self.plan().is_none().then_some(Dense { base, bytes })
    }

    /// Up to `bytes` from `start`, of those in one run.
    pub fn part(&self, start: u64, bytes: u64) -> Self {
        assert!(self.plan().is_none());
        let start = start.min(self.bytes);
        Self {
            base: self.base.wrapping_add(start as usize),
            bytes: bytes.min(self.bytes - start),
            ..self.clone()
        }
    }

    /// Whether both start at one address.
    pub fn is(&self, other: &Self) -> bool {
        self.base == other.base
    }

    /// Combines `other` into these bytes, which the call may write. Each is one run, and MPI forbids
    /// that they overlap.
    pub fn combine(&self, other: &Self, combine: Combine) {
        assert!(self.plan().is_none());
        // SAFETY: they are valid, and nothing else uses them.
        let total = unsafe { std::slice::from_raw_parts_mut(self.base, self.bytes as usize) };
        combine(total, other.as_slice().unwrap_or_default());
    }

    /// The same bytes, in a form that the engine can read.
    #[inline]
    pub fn for_send(self) -> Result<Self> {
        if self.is_mixed { self.copy() } else { Ok(self) }
    }

    /// A form that the engine can write. These bytes have the message once that is dropped.
    #[inline]
    pub fn for_receive(self) -> Result<Self> {
        if self.is_mixed {
            self.stage()
        } else {
            Ok(self)
        }
    }

    #[cold]
    fn stage(self) -> Result<Self> {
        // The copy starts as the buffer is, so that a short message leaves the rest unchanged.
        let copy = self.pack()?;
        Ok(Self::backed(copy, |copy| Backing::Staging(copy, self)))
    }

    #[cold]
    pub fn copy(&self) -> Result<Self> {
        self.pack().map(Self::owned)
    }

    /// The address and length of each run of the first `bytes`.
    fn runs(&self, bytes: u64) -> impl Iterator<Item = (*mut u8, usize)> {
        let layout = self.plan().map_or(Layout::Contiguous, Plan::layout);
        layout.walk(0, bytes.min(self.bytes)).flat_map(move |row| {
            (0..row.count).map(move |index| {
                let offset = row.offset.wrapping_add(index.wrapping_mul(row.stride));
                let start = Address(self.base).offset(offset as i64);
                (start.0, row.bytes as usize)
            })
        })
    }

    pub fn pack(&self) -> Result<Vec<u8>> {
        let mut packed = reserve(self.bytes)?;
        for (start, length) in self.runs(self.bytes) {
            // SAFETY: the run is among the bytes, and nothing writes them.
            packed.extend_from_slice(unsafe { std::slice::from_raw_parts(start, length) });
        }
        Ok(packed)
    }

    /// Packs as much of `source` as fits into these bytes, which the call may write and are one run.
    pub fn gather(&self, source: &Self) {
        assert!(self.plan().is_none());
        let mut next = self.base;
        for (start, length) in source.runs(self.bytes) {
            // SAFETY: the run is among the source's bytes, and the runs together fit these.
            unsafe { next.copy_from(start, length) };
            next = next.wrapping_add(length);
        }
    }

    /// Copies as a message would. The two may be the same bytes.
    pub fn copy_from(&self, source: &Self) -> Result {
        match source.plan().or(self.plan()) {
            None if self.is(source) => {}
            // SAFETY: each is one run, these are bytes that the call may write, and they may overlap.
            None => unsafe {
                self.base
                    .copy_from(source.base, source.bytes.min(self.bytes) as usize)
            },
            Some(_) => self.fill(&source.pack()?),
        }
        let (length, capacity) = (source.bytes, self.bytes);
        if length > capacity {
            return Err(tensorway::Error::Truncated { length, capacity }.into());
        }
        Ok(())
    }

    /// Writes as much of `packed` as fits. These must be bytes that the call may write.
    pub fn fill(&self, mut packed: &[u8]) {
        for (start, length) in self.runs(packed.len() as u64) {
            let (run, rest) = packed.split_at(length);
            // SAFETY: the run is among the bytes, which nothing else uses.
            unsafe { start.copy_from(run.as_ptr(), length) };
            packed = rest;
        }
    }
}

fn reserve(bytes: u64) -> Result<Vec<u8>> {
    let mut copy = Vec::new();
    let reserved = copy.try_reserve_exact(bytes as usize);
    reserved.map_err(|_| fail!(ERR_NO_MEM, "there is no room for a copy of {bytes} bytes"))?;
    Ok(copy)
}

// SAFETY: the program keeps its buffer until the request ends, and the backing keeps a plan or a copy.
unsafe impl Memory for Data {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        // MPI lets a message end inside a datatype, so an element is a byte.
        match self.plan() {
            // SAFETY: as above. Mixed data is replaced by a copy before it is posted.
            Some(plan) => unsafe { Region::scattered(self.base, self.bytes, plan, 1, true) },
            // SAFETY: as above.
            None => unsafe { Region::new(self.base, self.bytes as usize, true) },
        }
    }
}
