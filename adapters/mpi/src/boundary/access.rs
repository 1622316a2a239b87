//! The process's one [`Library`], and the way into it.
//!
//! Below `MPI_THREAD_MULTIPLE` the program makes one call at a time, and nothing is locked. At that
//! level the endpoint is in a [`tensorway::Handle`], whose lock covers the whole library.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tensorway::{Endpoint, Guard, Handle as Shared, SetupError};

use crate::abi::{self, Handle};
use crate::failure::{Failure, Result, fail};
use crate::library::Library;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Unstarted,
    Unlocked,
    Locked,
    Finished,
}

#[expect(clippy::large_enum_variant, reason = "there is only one")]
enum Owner {
    Nobody,
    Alone(Endpoint),
    Shared(Shared),
}

struct Global {
    phase: AtomicU8,
    /// Written only by `start` and `finish`.
    owner: UnsafeCell<Owner>,
    /// Used only by the thread whose guard it is.
    guard: UnsafeCell<Option<Guard<'static>>>,
    /// Valid from `start` to `finish`, and used only through an `Access`.
    library: UnsafeCell<MaybeUninit<Library>>,
}

// SAFETY: one thread at a time has an `Access`, and no `Rc` is touched without one.
unsafe impl Sync for Global {}

static GLOBAL: Global = Global {
    phase: AtomicU8::new(Phase::Unstarted as u8),
    owner: UnsafeCell::new(Owner::Nobody),
    guard: UnsafeCell::new(None),
    library: UnsafeCell::new(MaybeUninit::uninit()),
};

pub fn phase() -> Phase {
    use Phase::{Finished, Locked, Unlocked, Unstarted};
    [Unstarted, Unlocked, Locked, Finished][usize::from(GLOBAL.phase.load(Acquire))]
}

#[inline(always)]
fn is_in(phase: Phase) -> bool {
    // The program orders its calls after `MPI_Init` and before `MPI_Finalize`.
    GLOBAL.phase.load(Relaxed) == phase as u8
}

/// The endpoint, wherever it lives. It exists only inside the library.
pub struct EndpointPointer(NonNull<Endpoint>);

impl Deref for EndpointPointer {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        // SAFETY: the owner outlives the library, and whoever reaches the library has the lock.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for EndpointPointer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Endpoint {
        // SAFETY: as for `deref`.
        unsafe { self.0.as_mut() }
    }
}

/// The right to use the library. Whatever may block takes this and not the library itself, so that
/// no reference into it can last while other threads have their turn.
pub struct Access(PhantomData<*mut ()>);

impl Deref for Access {
    type Target = Library;

    #[inline(always)]
    fn deref(&self) -> &Library {
        // SAFETY: an `Access` exists only while the library does, and one is in use at a time.
        unsafe { (*GLOBAL.library.get()).assume_init_ref() }
    }
}

impl DerefMut for Access {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Library {
        // SAFETY: as for `deref`.
        unsafe { (*GLOBAL.library.get()).assume_init_mut() }
    }
}

impl Access {
    #[inline(always)]
    pub fn is_shared(&self) -> bool {
        is_in(Phase::Locked)
    }

    /// Lets other threads in until a wait has ended. Only a shared library can.
    pub fn block_on<T>(&mut self, wait: impl AsyncFnOnce(&Shared) -> T + Send) -> T {
        struct Relock;
        impl Drop for Relock {
            fn drop(&mut self) {
                lock();
            }
        }
        let shared = shared();
        unlock();
        let _relock = Relock;
        pollster::block_on(wait(shared))
    }
}

fn shared() -> &'static Shared {
    assert!(is_in(Phase::Locked), "only a shared library has a lock");
    // SAFETY: in this phase the owner is only read.
    match unsafe { &*GLOBAL.owner.get() } {
        Owner::Shared(shared) => shared,
        _ => unreachable!("the phase is that of a shared endpoint"),
    }
}

fn lock() {
    let guard = shared().lock();
    // SAFETY: this thread has the lock.
    let guard = unsafe { &mut *GLOBAL.guard.get() }.insert(guard);
    Access(PhantomData).endpoint = EndpointPointer(NonNull::from(&mut **guard));
}

#[cold]
#[inline(never)]
fn unlock() {
    // SAFETY: this thread has the lock until the guard is dropped, which is after it is taken.
    let guard = unsafe { (*GLOBAL.guard.get()).take() };
    drop(guard);
}

#[cold]
#[inline(never)]
fn lock_or_abort() {
    match phase() {
        Phase::Locked => lock(),
        Phase::Unstarted => _ = fail!(ERR_OTHER, "MPI_Init has not been called").raise(),
        _ => _ = fail!(ERR_OTHER, "MPI_Finalize has been called").raise(),
    }
}

#[inline(always)]
fn guarded(body: impl FnOnce() -> Result) -> Result {
    catch_unwind(AssertUnwindSafe(body))
        .unwrap_or_else(|_| Err(fail!(ERR_INTERN, "the library has a fault, and panicked")))
}

/// Runs one MPI call. A failure goes to the handler of `communicator`, unless it names another.
#[inline(always)]
pub fn enter(communicator: Handle, body: impl FnOnce(&mut Access) -> Result) -> c_int {
    if !is_in(Phase::Unlocked) {
        lock_or_abort();
    }
    if let Err(failure) = guarded(|| body(&mut Access(PhantomData))) {
        return leave_with(failure, communicator);
    }
    if is_in(Phase::Locked) {
        unlock();
    }
    abi::SUCCESS
}

#[cold]
#[inline(never)]
fn leave_with(failure: Failure, communicator: Handle) -> c_int {
    let communicators = &Access(PhantomData).communicators;
    let failure = failure.on(communicators
        .get(communicator)
        .unwrap_or(&communicators.own));
    if is_in(Phase::Locked) {
        unlock();
    }
    failure.raise()
}

/// Runs a call that needs no library, and so works before `MPI_Init` and after `MPI_Finalize`.
pub fn anytime(body: impl FnOnce() -> Result) -> c_int {
    match (guarded(body), phase()) {
        (Ok(()), _) => abi::SUCCESS,
        (Err(failure), Phase::Unstarted | Phase::Finished) => failure.raise(),
        (Err(failure), _) => enter(abi::COMM_SELF, |_| Err(failure)),
    }
}

/// Joins the job, and makes the library.
pub fn start(thread_level: c_int) -> Result {
    if phase() != Phase::Unstarted {
        return Err(fail!(ERR_OTHER, "MPI can be initialized only once"));
    }
    let refused = |error: SetupError| fail!(ERR_OTHER, "{error}");
    let endpoint = Endpoint::join().map_err(refused)?;
    // SAFETY: nothing else uses the owner in this phase, and only one thread may initialize.
    let owner = unsafe { &mut *GLOBAL.owner.get() };
    *owner = if thread_level == abi::THREAD_MULTIPLE {
        Owner::Shared(Shared::new(endpoint).map_err(|error| refused(error.into()))?)
    } else {
        Owner::Alone(endpoint)
    };
    let build = |it: &mut Endpoint| Library::new(EndpointPointer(it.into()), thread_level);
    let (library, phase) = match owner {
        Owner::Alone(endpoint) => (build(endpoint)?, Phase::Unlocked),
        Owner::Shared(shared) => (build(&mut shared.lock())?, Phase::Locked),
        Owner::Nobody => unreachable!("it has just been set"),
    };
    // SAFETY: as above.
    unsafe { (*GLOBAL.library.get()).write(library) };
    GLOBAL.phase.store(phase as u8, Release);
    Ok(())
}

/// Drops the library and its endpoint, after the last call of `MPI_Finalize` into them.
pub fn finish() -> Result {
    if let Phase::Unlocked | Phase::Locked = phase() {
        GLOBAL.phase.store(Phase::Finished as u8, Release);
        // SAFETY: the program has ended its other calls, and the phase keeps new ones out. The
        // endpoint goes first, because its requests may point into the library's allocations.
        unsafe {
            *GLOBAL.owner.get() = Owner::Nobody;
            (*GLOBAL.library.get()).assume_init_drop();
        }
    }
    Ok(())
}
