//! The collectives, as messages in a communicator's second context.

use std::ffi::c_int;
use std::rc::Rc;

use tensorway::{Outgoing, Pattern};

use crate::abi::Handle;
use crate::boundary::{Access, Data};
use crate::communicator::Communicator;
use crate::failure::{Failure, Result, fail};
use crate::reduction::{Combine, Reduction};

/// Ranks call a communicator's collectives in one order, and messages keep theirs.
const TAG: u64 = 0;
/// A long reduction goes in pieces of about this size, which stay in the cache.
const PIECE_BYTES: u64 = 128 << 10;
/// From this many bytes for each rank, a ring's fewer bytes count for more than a tree's fewer steps.
const RING_BYTES_MIN: u64 = 4 << 10;

/// One rank's part in one collective.
///
/// It takes every step even after one has failed, and from then on sends messages that are marked
/// as failed. So a death reaches each rank that depends on it, and none waits for ever.
pub struct Collective<'a> {
    pub library: &'a mut Access,
    pub communicator: Rc<Communicator>,
    pub rank: usize,
    pub size: usize,
    failure: Option<Failure>,
}

impl<'a> Collective<'a> {
    pub fn new(library: &'a mut Access, communicator: Handle) -> Result<Self> {
        let communicator = Rc::clone(library.communicators.get(communicator)?);
        Ok(Self {
            rank: communicator.rank as usize,
            size: communicator.peers.len(),
            library,
            communicator,
            failure: None,
        })
    }

    pub fn root(&self, root: c_int) -> Result<usize> {
        let size = self.size;
        let checked = usize::try_from(root).ok().filter(|&root| root < size);
        checked.ok_or_else(|| fail!(ERR_ROOT, "there is no rank {root} among {size}"))
    }

    /// The first failure of any step.
    pub fn end(self) -> Result {
        self.failure.map_or(Ok(()), Err)
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|it| _ = self.failure.get_or_insert(it)).ok()
    }

    /// Ranks wrap around.
    fn step(&mut self, to: Option<usize>, from: Option<usize>, data: &Data) {
        self.swap(to.map(|it| (it, data)), from.map(|it| (it, data)));
    }

    fn swap(&mut self, to: Option<(usize, &Data)>, from: Option<(usize, &Data)>) {
        let peer = |rank: usize| self.communicator.peers[rank % self.size];
        let context = self.communicator.collective_context();
        let send = to.map(|(rank, data)| {
            let to = Outgoing::new(peer(rank), TAG).context(context);
            match &self.failure {
                Some(failure) => (to.failed(failure.class() as u32), Data::EMPTY),
                None => (to, data.clone()),
            }
        });
        let receive = from.map(|(it, data)| {
            (
                Pattern::from((peer(it), TAG)).context(context),
                data.clone(),
            )
        });
        let result = (self.library).exchange(send, receive, &self.communicator, None);
        self.note(result);
    }

    pub fn barrier(&mut self) {
        for distance in powers_of_two_below(self.size) {
            let (to, from) = (self.rank + distance, self.rank + self.size - distance);
            self.step(Some(to), Some(from), &Data::EMPTY);
        }
    }

    /// This rank's parent in a binomial tree, and its children from the smallest subtree up.
    fn tree(&self, root: usize) -> (Option<usize>, Vec<usize>) {
        let place = (self.rank + self.size - root) % self.size;
        let span = match place {
            0 => self.size,
            _ => 1 << place.trailing_zeros(),
        };
        let children = powers_of_two_below(span.min(self.size - place));
        (
            (place > 0).then(|| root + place - span),
            children.map(|distance| self.rank + distance).collect(),
        )
    }

    pub fn broadcast(&mut self, data: &Data, root: usize) {
        let (parent, children) = self.tree(root);
        self.step(None, parent, data);
        for child in children.into_iter().rev() {
            self.step(Some(child), None, data);
        }
    }

    /// Only the root has an output, which may be its input.
    pub fn reduce(&mut self, input: &Data, output: Option<&Data>, by: Reduction, root: usize) {
        if input.as_slice().is_none() {
            return self.reduce_whole(input, output, by.combine, root);
        }
        let piece = PIECE_BYTES.next_multiple_of(by.element_bytes);
        for start in (0..input.bytes().max(1)).step_by(piece as usize) {
            let output = output.map(|it| it.part(start, piece));
            self.reduce_whole(&input.part(start, piece), output.as_ref(), by.combine, root);
        }
    }

    /// Every rank gets the same bits. The output may be the input.
    pub fn reduce_all(&mut self, input: &Data, output: &Data, by: Reduction) {
        let is_dense = input.as_slice().is_some();
        if is_dense && self.size > 1 && input.bytes() >= RING_BYTES_MIN * self.size as u64 {
            let whole = PIECE_BYTES.next_multiple_of(by.element_bytes) * self.size as u64;
            for start in (0..input.bytes()).step_by(whole as usize) {
                self.reduce_round_ring(&input.part(start, whole), &output.part(start, whole), by);
            }
        } else if is_dense && self.size.is_power_of_two() {
            self.reduce_in_pairs(input, output, by.combine);
        } else {
            self.reduce(input, Some(output), by, 0);
            self.broadcast(output, 0);
        }
    }

    /// Each rank's share is summed on its way round to that rank, and then goes round to all.
    fn reduce_round_ring(&mut self, input: &Data, output: &Data, by: Reduction) {
        let (rank, size) = (self.rank, self.size);
        let bytes = input
            .bytes()
            .div_ceil(size as u64)
            .next_multiple_of(by.element_bytes);
        let share = |data: &Data, of: usize| data.part((of % size) as u64 * bytes, bytes);
        let is_in_place = input.is(output);
        let spare = self
            .note(Data::zeroed(bytes * u64::from(is_in_place)))
            .unwrap_or(Data::EMPTY);
        for step in 1..size {
            let (sent, received) = (rank + size - step, rank + size - step - 1);
            let sent = share(if step == 1 { input } else { output }, sent);
            let total = share(output, received);
            let (landing, addend) = match is_in_place {
                true => (spare.part(0, total.bytes()), spare.clone()),
                false => (total.clone(), share(input, received)),
            };
            self.swap(Some((rank + 1, &sent)), Some((rank + size - 1, &landing)));
            total.combine(&addend, by.combine);
        }
        self.share_round_ring(|of| share(output, of));
    }

    /// Each rank has its own part, and gets the others.
    fn share_round_ring(&mut self, part: impl Fn(usize) -> Data) {
        let (rank, size) = (self.rank, self.size);
        for step in 0..size - 1 {
            let [sent, received] = [0, 1].map(|it| part((rank + size - step - it) % size));
            self.swap(Some((rank + 1, &sent)), Some((rank + size - 1, &received)));
        }
    }

    /// Both ranks of a pair put the lower one's operand first, so they agree even on a NaN.
    fn reduce_in_pairs(&mut self, input: &Data, output: &Data, combine: Combine) {
        self.note(output.copy_from(input));
        let theirs = self
            .note(Data::zeroed(input.bytes()))
            .unwrap_or(Data::EMPTY);
        for distance in powers_of_two_below(self.size) {
            let other = self.rank ^ distance;
            self.swap(Some((other, output)), Some((other, &theirs)));
            if self.rank < other {
                output.combine(&theirs, combine);
            } else {
                theirs.combine(output, combine);
                self.note(output.copy_from(&theirs));
            }
        }
    }

    fn reduce_whole(&mut self, input: &Data, output: Option<&Data>, combine: Combine, root: usize) {
        let (parent, children) = self.tree(root);
        if parent.is_some() && children.is_empty() {
            return self.step(parent, None, input);
        }
        let mut total = self.note(input.pack()).unwrap_or_default();
        for child in children {
            let part = self.note(Data::zeroed(input.bytes()));
            let part = part.unwrap_or(Data::EMPTY);
            self.step(None, Some(child), &part);
            combine(&mut total, part.as_slice().unwrap_or_default());
        }
        match output {
            Some(output) if parent.is_none() => output.fill(&total),
            _ => self.step(parent, None, &Data::owned(total)),
        }
    }

    /// The root has a part for each rank. Its input may be its own part.
    pub fn gather(&mut self, input: &Data, parts: &[Data], root: usize) {
        if self.rank != root {
            return self.step(Some(root), None, input);
        }
        for (rank, part) in parts.iter().enumerate() {
            if rank != root {
                self.step(None, Some(rank), part);
            } else {
                self.note(part.copy_from(input));
            }
        }
    }

    /// Every rank has a part for each, which are all of `whole`.
    pub fn gather_all(&mut self, input: &Data, parts: &[Data], whole: &Data) {
        if self.size <= 3 || parts[0].bytes() >= RING_BYTES_MIN {
            self.note(parts[self.rank].copy_from(input));
            return self.share_round_ring(|of| parts[of].clone());
        }
        self.gather(input, parts, 0);
        self.broadcast(whole, 0);
    }

    /// Every rank's words, in the order of their ranks.
    pub fn share<const N: usize>(&mut self, mine: [u32; N]) -> Result<Vec<[u32; N]>> {
        let mut all = vec![0; self.size * size_of_val(&mine)];
        let place = self.rank * size_of_val(&mine);
        all[place..][..size_of_val(&mine)].copy_from_slice(bytemuck::cast_slice(&mine));
        let all = Data::owned(all);
        let merge: Combine = |total, part| total.iter_mut().zip(part).for_each(|(a, b)| *a |= b);
        self.reduce_whole(&all, Some(&all), merge, 0);
        self.broadcast(&all, 0);
        self.failure.take().map_or(Ok(()), Err)?;
        let bytes = all.pack()?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)));
        Ok(words.as_chunks().0.to_vec())
    }
}

fn powers_of_two_below(limit: usize) -> impl Iterator<Item = usize> {
    (0..).map(|it| 1 << it).take_while(move |&it| it < limit)
}
