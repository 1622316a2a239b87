//! One round of a workload through each interface. Rank 0 sends, and rank 1 checks and replies.

use std::mem::take;

use anyhow::{Result, bail};
use tensorway::flow::{Meta, Settings, Storage};
use tensorway::{DType, Endpoint, Flow, Handle, Memory, Peer, Request, Scattered, Transfer};
use tensorway_benchmarks::{check, stamp};
use tokio::runtime::{Builder, Runtime};

const THREADS: usize = 2;
const EMPTY: Vec<u8> = Vec::new();

#[derive(Clone, Copy)]
pub struct Side {
    pub peer: Peer,
    pub is_sender: bool,
}

enum Kind {
    Posted(Endpoint),
    /// Slices, one at a time.
    Blocking(Endpoint),
    Futures(Handle, Runtime),
    /// Each thread has its share of the tensors. A single message takes the handle's blocking calls.
    Threads(Handle),
    /// It keeps the sender's tensors, and allocates the receiver's.
    Flow(Flow, Vec<Storage>),
}

pub struct Interface(Kind, Side);

impl Side {
    fn reversed(self) -> Self {
        Self {
            is_sender: !self.is_sender,
            ..self
        }
    }

    fn before(self, tensor: &mut Vec<u8>, number: usize) -> Vec<u8> {
        if self.is_sender {
            stamp(tensor, number);
        }
        take(tensor)
    }

    fn after(self, tensor: Vec<u8>, number: usize) -> Vec<u8> {
        check(&tensor, number);
        tensor
    }

    fn post<M: Memory>(self, endpoint: &mut Endpoint, memory: M) -> Result<Request<M>> {
        let posted = match self.is_sender {
            true => endpoint.post_send((self.peer, 0), memory),
            false => endpoint.post_receive((self.peer, 0), memory),
        };
        Ok(posted.map_err(|refused| refused.reason)?)
    }

    fn start<M: Memory>(self, handle: &Handle, tag: usize, memory: M) -> Result<Transfer<'_, M>> {
        let posted = match self.is_sender {
            true => handle.send((self.peer, tag as u64), memory),
            false => handle.receive((self.peer, tag as u64), memory),
        };
        Ok(posted.map_err(|refused| refused.reason)?)
    }

    fn pass(self, endpoint: &mut Endpoint, bytes: &mut [u8]) -> Result<()> {
        Ok(match self.is_sender {
            true => endpoint.send((self.peer, 0), bytes),
            false => endpoint.receive((self.peer, 0), bytes).map(drop),
        }?)
    }

    /// Posts each window, and then ends its transfers in order. They are numbered from `first`.
    async fn windows<T>(
        self,
        (tensors, window, first): (&mut [Vec<u8>], usize, usize),
        mut start: impl FnMut(Vec<u8>) -> Result<T>,
        mut end: impl AsyncFnMut(T) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let mut transfers = Vec::with_capacity(window);
        for (tensors, first) in tensors.chunks_mut(window).zip((first..).step_by(window)) {
            for (tensor, number) in tensors.iter_mut().zip(first..) {
                transfers.push(start(self.before(tensor, number))?);
            }
            for ((tensor, number), transfer) in
                tensors.iter_mut().zip(first..).zip(transfers.drain(..))
            {
                *tensor = self.after(end(transfer).await?, number);
            }
        }
        Ok(())
    }

    fn by_thread(
        self,
        handle: &Handle,
        tag: usize,
        load: (&mut [Vec<u8>], usize, usize),
    ) -> Result<()> {
        let start = |tensor| self.start(handle, tag, tensor);
        let end = async |mut it: Transfer<'_, _>| Ok(it.wait()?.into_result()?.0);
        pollster::block_on(self.windows(load, start, end))
    }

    fn by_flow(self, flow: &Flow, kept: &mut [Storage], window: usize, first: usize) -> Result<()> {
        let mut tensors = Vec::with_capacity(window);
        for (kept, first) in kept.chunks_mut(window).zip((first..).step_by(window)) {
            for (storage, number) in kept.iter_mut().zip(first..) {
                tensors.push(match self.is_sender {
                    true => {
                        stamp(storage.as_mut_slice()?, number);
                        let tensor =
                            flow.wrap(Meta::vector(DType::U8, storage.bytes()), storage.clone());
                        flow.send((self.peer, 0), tensor?)?.into()
                    }
                    false => flow.receive((self.peer, 0))?,
                });
            }
            for (tensor, number) in tensors.drain(..).zip(first..) {
                match self.is_sender {
                    true => tensor.wait()?,
                    false => check(tensor.as_bytes()?, number),
                }
            }
        }
        Ok(())
    }
}

impl Interface {
    pub fn new(name: &str, endpoint: Endpoint, side: Side) -> Result<Self> {
        let kind = match name {
            "posted" => Kind::Posted(endpoint),
            "blocking" => Kind::Blocking(endpoint),
            "futures" => Kind::Futures(
                Handle::new(endpoint)?,
                Builder::new_current_thread().build()?,
            ),
            "threads" => Kind::Threads(Handle::new(endpoint)?),
            "flow" => Kind::Flow(Flow::on(endpoint)?, Vec::new()),
            _ => bail!("there is no interface {name:?}"),
        };
        Ok(Self(kind, side))
    }

    pub fn takes_pages(&self) -> bool {
        !matches!(self.0, Kind::Blocking(_) | Kind::Flow(..))
    }

    pub fn move_tensors(
        &mut self,
        tensors: &mut [Vec<u8>],
        window: usize,
        round: usize,
    ) -> Result<()> {
        let side = self.1;
        match &mut self.0 {
            Kind::Posted(endpoint) => {
                let endpoint = std::cell::RefCell::new(endpoint);
                let start = |tensor| side.post(&mut endpoint.borrow_mut(), tensor);
                let end = async |mut it: Request<_>| {
                    Ok(endpoint.borrow_mut().wait(&mut it)?.into_result()?.0)
                };
                pollster::block_on(side.windows((tensors, window, round), start, end))?;
            }
            Kind::Blocking(endpoint) => {
                for (tensor, number) in tensors.iter_mut().zip(round..) {
                    let mut bytes = side.before(tensor, number);
                    side.pass(endpoint, &mut bytes)?;
                    *tensor = side.after(bytes, number);
                }
            }
            Kind::Futures(handle, runtime) => {
                let start = |tensor| side.start(handle, 0, tensor);
                let end = async |it: Transfer<'_, _>| Ok(it.await?.into_result()?.0);
                return runtime.block_on(async {
                    side.windows((tensors, window, round), start, end).await?;
                    end(side.reversed().start(handle, 0, EMPTY)?)
                        .await
                        .map(drop)
                });
            }
            Kind::Threads(handle) if tensors.len() == 1 => {
                side.by_thread(handle, 0, (tensors, window, round))?
            }
            Kind::Threads(handle) => std::thread::scope(|scope| {
                let (shares, handle) = (
                    tensors.chunks_mut(tensors.len().div_ceil(THREADS)),
                    &*handle,
                );
                let spawn = |(tag, share)| {
                    scope.spawn(move || {
                        side.by_thread(handle, tag, (share, window / THREADS, round))
                    })
                };
                let threads = Vec::from_iter(shares.enumerate().map(spawn));
                threads
                    .into_iter()
                    .try_for_each(|it| it.join().expect("a thread has panicked"))
            })?,
            Kind::Flow(flow, kept) => {
                if round == 0 {
                    let meta = |tensor: &Vec<u8>| {
                        Meta::vector(DType::U8, tensor.len() as u64 * u64::from(side.is_sender))
                    };
                    *kept = tensors
                        .iter()
                        .map(|it| flow.allocate(&meta(it)))
                        .collect::<Result<_, _>>()?;
                }
                let room = Settings::default().capacity.transfers as usize;
                side.by_flow(flow, kept, window.min(room), round)?;
            }
        }
        self.reply()
    }

    pub fn move_pages(&mut self, pages: Scattered<Vec<u8>>) -> Result<Scattered<Vec<u8>>> {
        let completion = match &mut self.0 {
            Kind::Futures(handle, runtime) => runtime.block_on(self.1.start(handle, 0, pages)?)?,
            Kind::Threads(handle) => self.1.start(handle, 0, pages)?.wait()?,
            Kind::Posted(endpoint) => {
                let mut request = self.1.post(endpoint, pages)?;
                endpoint.wait(&mut request)?
            }
            _ => bail!("it takes no pages"),
        };
        self.reply()?;
        Ok(completion.into_result()?.0)
    }

    fn reply(&mut self) -> Result<()> {
        let side = self.1.reversed();
        match &mut self.0 {
            Kind::Posted(endpoint) | Kind::Blocking(endpoint) => side.pass(endpoint, &mut []),
            Kind::Futures(handle, _) | Kind::Threads(handle) => {
                Ok(side.start(handle, 0, EMPTY)?.wait()?.result().map(drop)?)
            }
            Kind::Flow(flow, _) if side.is_sender => Ok(flow
                .send((side.peer, 0), flow.tensor(&[0], &EMPTY)?)?
                .wait()?),
            Kind::Flow(flow, _) => Ok(flow.receive((side.peer, 0))?.wait()?),
        }
    }
}
