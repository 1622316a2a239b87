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
/// A long reduction goes in pieces of about this size for each rank, which stay in the cache.
const PIECE_BYTES: u64 = 256 << 10;
/// From this many bytes for each rank, a ring's fewer bytes count for more than a tree's fewer steps.
const RING_BYTES_MIN: u64 = 4 << 10;
/// More room than this for partial results is freed when its collective ends.
const KEPT_BYTES_MAX: u64 = 8 * PIECE_BYTES;

/// A gather's output, with a part for each rank.
pub struct Parts {
    pub whole: Data,
    pub part_bytes: u64,
    /// Empty if the whole is one run.
    pub scattered: Vec<Data>,
}

impl Parts {
    pub fn of(&self, rank: usize) -> Data {
        match self.scattered.get(rank) {
            Some(part) => part.clone(),
            None => (self.whole).part(rank as u64 * self.part_bytes, self.part_bytes),
        }
    }
}

/// One rank's part in one collective.
///
/// It takes every step even after one has failed, and from then on sends messages that are marked
/// as failed. So a death reaches each rank that depends on it, and none waits for ever.
pub struct Collective<'a> {
    pub library: &'a mut Access,
    pub communicator: Rc<Communicator>,
    pub rank: usize,
    pub size: usize,
    /// Room for partial results, which it has taken from the library.
    spare: Data,
    failure: Option<Failure>,
}

impl<'a> Collective<'a> {
    pub fn new(library: &'a mut Access, communicator: Handle) -> Result<Self> {
        let communicator = Rc::clone(library.communicators.get(communicator)?);
        Ok(Self {
            rank: communicator.rank as usize,
            size: communicator.peers.len(),
            spare: std::mem::replace(&mut library.spare, Data::EMPTY),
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
        if self.spare.bytes() <= KEPT_BYTES_MAX {
            self.library.spare = self.spare;
        }
        self.failure.map_or(Ok(()), Err)
    }

    fn note<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|it| _ = self.failure.get_or_insert(it)).ok()
    }

    /// Bytes with any contents, or none after a failure.
    fn spare(&mut self, bytes: u64) -> Data {
        if self.spare.bytes() < bytes {
            self.spare = self.note(Data::zeroed(bytes)).unwrap_or(Data::EMPTY);
        }
        self.spare.part(0, bytes)
    }

    /// Ranks wrap around.
    fn step(&mut self, to: Option<usize>, from: Option<usize>, data: &Data) {
        self.swap(to.map(|it| (it, data)), from.map(|it| (it, data)));
    }

    fn swap(&mut self, to: Option<(usize, &Data)>, from: Option<(usize, &Data)>) {
        let peer = |rank: usize| self.communicator.peers[rank % self.size];
        let context = self.communicator.collective_context();
        let empty = Data::EMPTY;
        let send = to.map(|(rank, data)| {
            let to = Outgoing::new(peer(rank), TAG).context(context);
            match &self.failure {
                Some(failure) => (to.failed(failure.class() as u32), &empty),
                None => (to, data),
            }
        });
        let receive =
            from.map(|(it, data)| (Pattern::from((peer(it), TAG)).context(context), data));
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
    fn tree(&self, root: usize) -> (Option<usize>, impl Ranks + use<>) {
        let rank = self.rank;
        let place = (rank + self.size - root) % self.size;
        let span = match place {
            0 => self.size,
            _ => 1 << place.trailing_zeros(),
        };
        let children = powers_of_two_below(span.min(self.size - place));
        (
            (place > 0).then(|| root + place - span),
            children.map(move |distance| rank + distance),
        )
    }

    pub fn broadcast(&mut self, data: &Data, root: usize) {
        let (parent, children) = self.tree(root);
        self.step(None, parent, data);
        for child in children.rev() {
            self.step(Some(child), None, data);
        }
    }

    /// Only the root has an output, or every rank if there is no root, and then all get the same
    /// bits. An output may be the input.
    pub fn reduce(
        &mut self,
        input: &Data,
        output: Option<&Data>,
        by: Reduction,
        root: Option<usize>,
    ) {
        let (is_dense, size) = (input.as_slice().is_some(), self.size as u64);
        if is_dense && size > 1 && input.bytes() >= RING_BYTES_MIN * size {
            let whole = PIECE_BYTES.next_multiple_of(by.element_bytes) * size;
            for start in (0..input.bytes()).step_by(whole as usize) {
                let input = input.part(start, whole);
                let output = match output {
                    Some(output) => output.part(start, whole),
                    None => self.spare(input.bytes()),
                };
                self.reduce_round_ring(&input, output, by, root);
            }
            return;
        }
        match (root, output) {
            (None, Some(output)) if is_dense && size.is_power_of_two() => {
                self.reduce_in_pairs(input, output, by.combine);
            }
            (None, Some(output)) => {
                self.reduce_up_tree(input, Some(output), by.combine, 0);
                self.broadcast(output, 0);
            }
            _ => self.reduce_up_tree(input, output, by.combine, root.unwrap_or(0)),
        }
    }

    /// Each rank's share is summed on its way round to that rank, and then goes to the root, or to all.
    fn reduce_round_ring(
        &mut self,
        input: &Data,
        output: Data,
        by: Reduction,
        root: Option<usize>,
    ) {
        let (rank, size) = (self.rank, self.size);
        let bytes = input
            .bytes()
            .div_ceil(size as u64)
            .next_multiple_of(by.element_bytes);
        let share = |data: &Data, of: usize| data.part((of % size) as u64 * bytes, bytes);
        let is_in_place = input.is(&output);
        let spare = self.spare(bytes * u64::from(is_in_place));
        for step in 1..size {
            let (sent, received) = (rank + size - step, rank + size - step - 1);
            let sent = share(if step == 1 { input } else { &output }, sent);
            let total = share(&output, received);
            let (landing, addend) = match is_in_place {
                true => (spare.part(0, total.bytes()), spare.clone()),
                false => (total.clone(), share(input, received)),
            };
            self.swap(Some((rank + 1, &sent)), Some((rank + size - 1, &landing)));
            total.combine(&addend, by.combine);
        }
        let parts = Parts {
            whole: output,
            part_bytes: bytes,
            scattered: Vec::new(),
        };
        match root {
            Some(root) => self.gather(&parts.of(rank), Some(&parts), root),
            None => self.share_round_ring(&parts),
        }
    }

    /// Each rank has its own part, and gets the others.
    fn share_round_ring(&mut self, parts: &Parts) {
        let (rank, size) = (self.rank, self.size);
        for step in 0..size - 1 {
            let [sent, received] = [0, 1].map(|it| parts.of((rank + size - step - it) % size));
            self.swap(Some((rank + 1, &sent)), Some((rank + size - 1, &received)));
        }
    }

    /// Both ranks of a pair put the lower one's operand first, so they agree even on a NaN.
    fn reduce_in_pairs(&mut self, input: &Data, output: &Data, combine: Combine) {
        self.note(output.copy_from(input));
        let theirs = self.spare(input.bytes());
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

    fn reduce_up_tree(
        &mut self,
        input: &Data,
        output: Option<&Data>,
        combine: Combine,
        root: usize,
    ) {
        let (parent, children) = self.tree(root);
        if parent.is_some() && children.len() == 0 {
            return self.step(parent, None, input);
        }
        let total = self.note(input.copy()).unwrap_or(Data::EMPTY);
        for child in children {
            let part = self.spare(input.bytes());
            self.step(None, Some(child), &part);
            total.combine(&part, combine);
        }
        match output {
            Some(output) if parent.is_none() => _ = self.note(output.copy_from(&total)),
            _ => self.step(parent, None, &total),
        }
    }

    /// The root has the parts. Its input may be its own.
    pub fn gather(&mut self, input: &Data, parts: Option<&Parts>, root: usize) {
        let Some(parts) = parts.filter(|_| self.rank == root) else {
            return self.step(Some(root), None, input);
        };
        for rank in 0..self.size {
            if rank != root {
                self.step(None, Some(rank), &parts.of(rank));
            } else {
                self.note(parts.of(rank).copy_from(input));
            }
        }
    }

    pub fn gather_all(&mut self, input: &Data, parts: &Parts) {
        if self.size <= 3 || parts.part_bytes >= RING_BYTES_MIN {
            self.note(parts.of(self.rank).copy_from(input));
            return self.share_round_ring(parts);
        }
        self.gather(input, Some(parts), 0);
        self.broadcast(&parts.whole, 0);
    }

    /// Every rank's words, in the order of their ranks.
    pub fn share<const N: usize>(&mut self, mine: [u32; N]) -> Result<Vec<[u32; N]>> {
        let mut all = vec![0; self.size * size_of_val(&mine)];
        let place = self.rank * size_of_val(&mine);
        all[place..][..size_of_val(&mine)].copy_from_slice(bytemuck::cast_slice(&mine));
        let all = Data::owned(all);
        let merge: Combine = |total, part| total.iter_mut().zip(part).for_each(|(a, b)| *a |= b);
        self.reduce_up_tree(&all, Some(&all), merge, 0);
        self.broadcast(&all, 0);
        self.failure.take().map_or(Ok(()), Err)?;
        let bytes = all.pack()?;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u32::from_ne_bytes(it)));
        Ok(words.as_chunks().0.to_vec())
    }
}

trait Ranks: DoubleEndedIterator<Item = usize> + ExactSizeIterator {}
impl<T: DoubleEndedIterator<Item = usize> + ExactSizeIterator> Ranks for T {}

fn powers_of_two_below(limit: usize) -> impl Ranks {
    (0..limit.next_power_of_two().ilog2()).map(|it| 1 << it)
}
