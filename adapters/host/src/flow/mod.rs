//! Work that runs when its data lands.
//!
//! A [`Tensor`] may not exist yet. An [`Op`] that is dispatched on it runs once it does, and a send
//! of the result follows by itself, so no thread waits in between.
//!
//! ```
//! use tensorway::flow::{Failure, Flow, kernel, same_shape};
//!
//! let flow = Flow::new()?;
//! let (x, promise) = flow.placeholder()?;
//! let double = kernel("double", |inputs, results| {
//!     let elements = results[0].update::<f32>(&mut inputs[0])?;
//!     elements.iter_mut().for_each(|it| *it *= 2.0);
//!     Ok(())
//! });
//! let y = x.apply(double.with_shapes(same_shape))?;
//! promise.fulfil(flow.tensor(&[3], &[1.0_f32, 2.0, 3.0])?);
//! assert_eq!(y.as_slice::<f32>()?, [2.0, 4.0, 6.0]);
//! # Ok::<(), Failure>(())
//! ```

#[allow(unsafe_code)]
mod access;
mod alarm;
mod chain;
#[cfg(feature = "cuda-any-version")]
mod cuda;
mod deferred;
mod dispatch;
mod element;
mod failure;
mod future;
mod messages;
mod op;
mod pollers;
mod promise;
mod remote;
mod report;
mod store;
mod tensor;
mod wait;
#[cfg(feature = "wgpu")]
mod wgpu;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

pub use half::{bf16, f16};
pub use tensorway_core::dataflow::Capacity;
use tensorway_core::dataflow::{self, Exchange};
pub use tensorway_core::{Meta, Place};

pub use crate::buffer::storage::Storage;
use crate::platform::Host;
use crate::tables::Source;
use crate::{Endpoint, Error};
pub use chain::Chain;
#[cfg(feature = "cuda-any-version")]
pub use cuda::finish_after_stream;
pub use dispatch::{Order, Tensors};
pub use element::Element;
pub use failure::Failure;
pub use future::Settled;
use future::Tasks;
use messages::Post;
pub use op::{Kernel, Op, Outline, Recipe, kernel, same_shape};
use pollers::Pollers;
pub use pollers::finish_when;
pub use promise::Promise;
pub use remote::RemotePromise;
use remote::{Mailbox, Remotes};
pub use report::{PendingOp, Usage};
pub use store::Allocator;
use store::Store;
pub use tensor::Tensor;
#[cfg(feature = "wgpu")]
pub use wgpu::finish_after_submission;

type Graph = dataflow::Flow<Host>;
type Value = dataflow::Value<Host>;

/// A flow's settings. Start from the default, and change fields.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The sizes of the tables, which are reserved as addresses and backed as they are first used.
    pub capacity: Capacity,
    /// How many bytes of unused buffers may stay when one of another size has to be allocated.
    pub idle_bytes: u64,
    /// The largest tensor that a receive accepts on a peer's word. [`Flow::receive_as`] has no limit.
    pub receive_bytes: u64,
    /// Whether a flow with an endpoint puts large tensors in [`Mappable`](crate::Mappable) memory.
    /// They then move with one copy, and peers on this host can reach them.
    pub mappable: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            capacity: Capacity {
                values: 1 << 18,
                ops: 1 << 18,
                inputs: 1 << 19,
                transfers: 1 << 14,
            },
            idle_bytes: 256 << 20,
            receive_bytes: 1 << 30,
            mappable: true,
        }
    }
}

/// Tensors, the ops that wait for them, and perhaps an endpoint, on one thread.
///
/// An op whose inputs are ready runs in the call that dispatches it. Any other runs while this
/// thread waits for or awaits any tensor of the flow, or calls [`poll`](Self::poll).
///
/// Dropping it cancels what has not started. Tensors that are ready stay usable.
#[repr(transparent)]
pub struct Flow(Rc<Shared>);

/// No kernel runs while one of its cells is borrowed, so a kernel may use the whole API.
struct Shared {
    graph: Graph,
    /// Whether a deferred op or a poller is running.
    is_running: Cell<bool>,
    is_following_up: Cell<bool>,
    post: RefCell<Option<Box<Post>>>,
    mailbox: Arc<Mailbox>,
    remotes: RefCell<Remotes>,
    pollers: RefCell<Pollers>,
    tasks: RefCell<Tasks>,
    /// What an event loop waits on: the endpoint's descriptor, which covers the mailbox's, or that.
    descriptor: Arc<std::os::fd::OwnedFd>,
    /// The places of `add_cuda` and `add_wgpu`, each with what names its device.
    #[cfg(any(feature = "cuda-any-version", feature = "wgpu"))]
    device_places: RefCell<Vec<(Box<dyn std::any::Any>, Place)>>,
    #[cfg(feature = "graph")]
    backends: crate::graph::Backends,
    /// Last, because the others refer to it.
    _tables: access::Tables,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.graph.clear();
    }
}

impl Flow {
    /// A flow that neither receives nor sends.
    pub fn new() -> Result<Self, Failure> {
        Self::with_settings(None, Settings::default())
    }

    /// A flow that receives and sends through `endpoint`.
    pub fn on(endpoint: Endpoint) -> Result<Self, Failure> {
        Self::with_settings(Some(endpoint), Settings::default())
    }

    /// [`new`](Self::new) or [`on`](Self::on) with other settings.
    pub fn with_settings(endpoint: Option<Endpoint>, settings: Settings) -> Result<Self, Failure> {
        use std::os::fd::AsFd;
        let check_room = || tensorway_shm::check_room(0).map_err(crate::SetupError::from);
        check_room()?;
        let store = Store::new(&settings, settings.mappable && endpoint.is_some());
        let mut tables = access::Tables::default();
        let graph = Graph::reserve(settings.capacity, store, &mut tables)?;
        check_room()?;
        let mailbox = Arc::new(Mailbox::new()?);
        let descriptor = endpoint.as_ref().map_or(mailbox.as_fd(), AsFd::as_fd);
        let descriptor = Arc::new(descriptor.try_clone_to_owned()?);
        let post = endpoint.map(|endpoint| {
            endpoint.watch(mailbox.as_fd())?;
            let exchange = Exchange::reserve(settings.capacity.transfers, &mut Source::Heap)?;
            check_room()?;
            Ok::<_, Failure>(Box::new(Post { endpoint, exchange }))
        });
        Ok(Self(Rc::new(Shared {
            graph,
            is_running: Cell::new(false),
            is_following_up: Cell::new(false),
            post: RefCell::new(post.transpose()?),
            mailbox,
            remotes: RefCell::default(),
            pollers: RefCell::default(),
            tasks: RefCell::default(),
            descriptor,
            #[cfg(any(feature = "cuda-any-version", feature = "wgpu"))]
            device_places: RefCell::default(),
            #[cfg(feature = "graph")]
            backends: Default::default(),
            _tables: tables,
        })))
    }

    /// A tensor with a copy of `elements`. An empty shape is a scalar.
    #[inline]
    pub fn tensor<T: Element>(&self, shape: &[u64], elements: &[T]) -> Result<Tensor, Failure> {
        let meta = Meta::new(T::DTYPE, shape)?;
        store::check_bytes(&meta, size_of_val(elements) as u64)?;
        self.made(meta, |promise| {
            promise.elements().map(|it| it.copy_from_slice(elements))
        })
    }

    /// A tensor of one element and no dimension.
    #[inline]
    pub fn scalar<T: Element>(&self, element: T) -> Result<Tensor, Failure> {
        self.tensor(&[], &[element])
    }

    /// A tensor with the bytes of `storage`, and no copy.
    #[inline]
    pub fn wrap(&self, meta: Meta, storage: Storage) -> Result<Tensor, Failure> {
        self.made(meta, |promise| promise.store(storage))
    }

    #[inline(always)]
    fn made(
        &self,
        meta: Meta,
        fill: impl FnOnce(&mut Promise) -> Result<(), Failure>,
    ) -> Result<Tensor, Failure> {
        let (tensor, mut promise) = self.placeholder()?;
        promise.describe(meta)?;
        fill(&mut promise)?;
        promise.conclude(None);
        Ok(tensor)
    }

    /// A tensor that is known later, and the right to say what it is.
    #[inline]
    pub fn placeholder(&self) -> Result<(Tensor, Promise), Error> {
        let (value, promise) = self.0.graph.placeholder()?;
        Ok((self.handle(value), Promise::new(self, promise, "")))
    }

    /// A tensor that is computed only once something needs its data: a wait, an op or a send.
    pub fn lazy(&self, meta: Meta, recipe: Rc<dyn Recipe>) -> Result<Tensor, Error> {
        let value = self.0.graph.lazy(&meta)?;
        self.0.graph.store.note(value.slot()).recipe = Some(recipe);
        Ok(self.handle(value))
    }

    /// Memory for a tensor, which the flow recycles. It holds zeros or an earlier tensor's bytes.
    #[inline]
    pub fn allocate(&self, meta: &Meta) -> Result<Storage, Failure> {
        self.change(|graph| graph.store.storage(meta.place(), meta.bytes()))
    }

    /// Names a device's memory, so that results and receives can be put there.
    pub fn add_place(&self, allocator: impl Allocator) -> Result<Place, Failure> {
        self.0.graph.store.add_place(Box::new(allocator))
    }

    /// The place of a built-in device, which `add` makes the first time.
    #[cfg(any(feature = "cuda-any-version", feature = "wgpu"))]
    fn place_of<D: PartialEq + 'static>(
        &self,
        device: D,
        add: impl FnOnce() -> Result<Place, Failure>,
    ) -> Result<Place, Failure> {
        let places = &self.0.device_places;
        if let Some(known) =
            (places.borrow().iter()).find(|it| it.0.downcast_ref() == Some(&device))
        {
            return Ok(known.1);
        }
        let place = add()?;
        places.borrow_mut().push((Box::new(device), place));
        Ok(place)
    }

    #[cfg(feature = "graph")]
    pub(crate) fn backends(&self) -> &crate::graph::Backends {
        &self.0.backends
    }

    /// Frees the buffers that are kept for reuse.
    pub fn trim(&self) {
        self.0.graph.store.trim(0);
    }

    #[inline(always)]
    fn handle(&self, value: Value) -> Tensor {
        Tensor {
            shared: Rc::clone(&self.0),
            value,
        }
    }

    /// Changes the graph, and then does what could not be done in the midst of that.
    #[inline(always)]
    fn change<T>(&self, change: impl FnOnce(&Graph) -> T) -> T {
        let outcome = change(&self.0.graph);
        self.catch_up();
        outcome
    }

    #[inline(always)]
    fn catch_up(&self) {
        if self.0.graph.store.needs_follow_up.get() {
            self.follow_up();
        }
    }

    /// Drops what the graph has let go of, and wakes tasks. Either may release more tensors, which
    /// the outermost call then sees to, so a long chain of recipes is dropped with no recursion.
    #[cold]
    #[inline(never)]
    fn follow_up(&self) {
        let Some(_turn) = Turn::take(&self.0.is_following_up) else {
            return;
        };
        loop {
            let next = self.0.graph.store.doomed.borrow_mut().pop();
            if next.is_none() && !self.wake_next_task() {
                break;
            }
        }
        let has_tasks = self.0.tasks.borrow().has_parked();
        self.0.graph.store.needs_follow_up.set(has_tasks);
    }
}

/// Holds a flag up, also through a panic.
struct Turn<'a>(&'a Cell<bool>);

impl<'a> Turn<'a> {
    #[inline]
    fn take(flag: &'a Cell<bool>) -> Option<Self> {
        (!flag.replace(true)).then(|| Self(flag))
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(false);
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.cancel();
        let post = self.0.post.borrow_mut().take();
        if let Some(post) = post {
            let Post { endpoint, exchange } = *post;
            drop(endpoint);
            self.change(|graph| exchange.abandon(graph, &Error::Closing.into()));
        }
        drop(self.0.pollers.take());
        self.stop_alarm();
        self.trim();
    }
}

impl std::fmt::Debug for Flow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flow").finish_non_exhaustive()
    }
}
