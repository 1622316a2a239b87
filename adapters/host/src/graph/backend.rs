//! The device that computes at each place, and the way to and from its memory.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;
use std::rc::Rc;
use std::task::Poll;

use tensorway_core::graph::{Plan, Run, Runner, Terms, Ticket};
use tensorway_cpu::Cpu;

use crate::flow::{Failure, Flow, Meta, Place, Promise, Storage, Tensor, kernel};

/// The memory of one binding of a run.
#[derive(Debug)]
pub struct Binding {
    pub(super) storage: Storage,
    /// Whether only the run can see its bytes.
    pub(super) is_writable: bool,
}

impl Deref for Binding {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        &self.storage
    }
}

/// A [`Runner`], with the copies that a flow needs around its runs. Each copy takes effect after
/// the runs that have started, and before those that start later.
pub trait Backend: Runner<Binding, Program: 'static> + 'static {
    /// Copies host bytes to as many on the device.
    fn upload(&mut self, from: &[u8], into: &Binding) -> Result<(), Failure>;

    /// Copies the device's bytes to as many others of its own.
    fn copy(&mut self, from: &Storage, into: &Binding) -> Result<(), Failure>;

    /// Gives `into`, a described tensor on the host, the bytes of `from`, now or later.
    fn download(&mut self, from: Storage, into: Promise);
}

/// A back end with its types erased.
pub(crate) trait Device {
    fn terms(&self) -> Terms;
    fn compile(self: Rc<Self>, plan: Plan<'_>, customs: &[&dyn Any]) -> Result<Kernels, Failure>;
    fn upload(&self, from: &[u8], into: &Binding) -> Result<(), Failure>;
    fn copy(&self, from: &Storage, into: &Binding) -> Result<(), Failure>;
    fn download(&self, from: Storage, into: Promise);
}

pub(crate) type Kernels = Box<dyn Compiled>;

pub(crate) trait Compiled {
    fn start(&mut self, run: Run<'_, Binding>) -> Result<Ticket, Failure>;
    fn poll(&mut self, run: Ticket) -> Poll<Result<(), Failure>>;
}

impl<B: Backend> Device for RefCell<B> {
    fn terms(&self) -> Terms {
        self.borrow().terms()
    }

    fn compile(self: Rc<Self>, plan: Plan<'_>, customs: &[&dyn Any]) -> Result<Kernels, Failure> {
        let program = self.borrow_mut().compile(plan, customs);
        Ok(Box::new((self, program.map_err(Failure::new)?)))
    }

    fn upload(&self, from: &[u8], into: &Binding) -> Result<(), Failure> {
        self.borrow_mut().upload(from, into)
    }

    fn copy(&self, from: &Storage, into: &Binding) -> Result<(), Failure> {
        self.borrow_mut().copy(from, into)
    }

    fn download(&self, from: Storage, into: Promise) {
        self.borrow_mut().download(from, into);
    }
}

impl<B: Backend> Compiled for (Rc<RefCell<B>>, B::Program) {
    fn start(&mut self, run: Run<'_, Binding>) -> Result<Ticket, Failure> {
        let started = self.0.borrow_mut().start(&mut self.1, run);
        started.map_err(Failure::new)
    }

    fn poll(&mut self, run: Ticket) -> Poll<Result<(), Failure>> {
        let polled = self.0.borrow_mut().poll(&mut self.1, run);
        polled.map_err(Failure::new)
    }
}

/// A flow's back ends. The last for a place counts.
#[derive(Default)]
pub(crate) struct Backends(RefCell<Vec<(Place, Rc<dyn Device>)>>);

impl Flow {
    /// Has `backend` compute on the tensors at a [place](Self::add_place). Those on the host have
    /// the processor, unless it is replaced so.
    pub fn add_backend(&self, place: Place, backend: impl Backend) {
        let device = Rc::new(RefCell::new(backend));
        self.backends().0.borrow_mut().push((place, device));
    }

    pub(super) fn device(&self, place: Place) -> Result<Rc<dyn Device>, Failure> {
        let backends = self.backends().0.borrow();
        match backends.iter().rfind(|it| it.0 == place) {
            Some((_, device)) => Ok(Rc::clone(device)),
            None if place == Place::HOST => Ok(Rc::new(RefCell::new(Cpu))),
            None => Err(format!("device {} has no back end for graphs", place.0).into()),
        }
    }

    /// New memory for a run to write.
    pub(super) fn binding(&self, meta: &Meta) -> Result<Binding, Failure> {
        let (storage, is_writable) = (self.allocate(meta)?, true);
        Ok(Binding {
            storage,
            is_writable,
        })
    }

    /// A tensor on the host with the bytes of `storage`, which is at the place of `meta`.
    pub(super) fn download(&self, meta: Meta, storage: Storage) -> Result<Tensor, Failure> {
        let (device, (tensor, promise)) = (self.device(meta.place())?, self.placeholder()?);
        promise.describe(meta.on(Place::HOST))?;
        device.download(storage, promise);
        Ok(tensor)
    }
}

impl Tensor {
    /// The same elements at a place that has a [back end](Flow::add_backend), or on the host. This
    /// is an op of the flow, and not of a graph: it resolves a lazy tensor that is elsewhere.
    pub fn to(&self, place: Place) -> Result<Self, Failure> {
        let device = self.flow().device(place)?;
        if self.try_meta().is_some_and(|it| it.place() == place) {
            return Ok(self.clone());
        }
        let copy = kernel("to", move |inputs, results| {
            let (input, flow) = (&inputs[0], inputs[0].flow());
            let copy = match input.meta()? {
                meta if meta.place() == place => input.clone(),
                meta if meta.place() == Place::HOST => {
                    let into = flow.binding(&meta.on(place))?;
                    device.upload(input.as_bytes()?, &into)?;
                    return results[0].store(into.storage);
                }
                meta => flow.download(meta, input.storage()?)?.to(place)?,
            };
            results[0].forward(copy);
            Ok(())
        });
        Ok(self
            .clone()
            .apply(copy.with_shapes(move |inputs, results| {
                results.describe(0, inputs[0].meta()?.on(place))
            }))?)
    }
}
