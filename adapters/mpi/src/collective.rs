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
/// A long reduction goes round a ring in pieces of about this size, which stay in the cache.
const RING_PIECE_BYTES: u64 = 128 << 10;
/// Up a tree, pieces that need no grant would run ahead of their receives, and be copied twice.
const TREE_PIECE_BYTES: u64 = 2 << 20;
/// From this many bytes for each rank, a ring's fewer bytes count for more than a tree's fewer steps.
const RING_BYTES_MIN: u64 = 4 << 10;
/// More room than this for partial results is freed when its collective ends.
const KEPT_BYTES_MAX: u64 = 2 * TREE_PIECE_BYTES;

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

    /// Only the root has an output, which may be its input.
    pub fn reduce(&mut self, input: &Data, output: Option<&Data>, by: Reduction, root: usize) {
        if input.as_slice().is_none() {
            let packed = self.note(input.copy()).unwrap_or(Data::EMPTY);
            self.reduce_whole(&packed, Some(&packed), by.combine, root);
            if let Some(output) = output.filter(|_| self.rank == root) {
                self.note(output.copy_from(&packed));
            }
            return;
        }
        let piece = TREE_PIECE_BYTES.next_multiple_of(by.element_bytes);
        for start in (0..input.bytes().max(1)).step_by(piece as usize) {
            let output = output.map(|it| it.part(start, piece));
            self.reduce_whole(&input.part(start, piece), output.as_ref(), by.combine, root);
        }
    }

    /// Every rank gets the same bits. The output may be the input.
    pub fn reduce_all(&mut self, input: &Data, output: &Data, by: Reduction) {
        let is_dense = input.as_slice().is_some();
        if is_dense && self.size > 1 && input.bytes() >= RING_BYTES_MIN * self.size as u64 {
            let whole = RING_PIECE_BYTES.next_multiple_of(by.element_bytes) * self.size as u64;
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
        let spare = self.spare(bytes * u64::from(is_in_place));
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

    /// Each is one run.
    fn reduce_whole(&mut self, input: &Data, output: Option<&Data>, combine: Combine, root: usize) {
        let ((parent, children), bytes) = (self.tree(root), input.bytes());
        if children.len() == 0 {
            if let (None, Some(output)) = (parent, output) {
                self.note(output.copy_from(input));
            }
            return self.step(parent, None, input);
        }
        let spare = self.spare(2 * bytes);
        let (part, partial) = (spare.part(0, bytes), spare.part(bytes, bytes));
        let total = output.filter(|_| parent.is_none()).unwrap_or(&partial);
        for (index, child) in children.enumerate() {
            let (landing, addend) = match index > 0 || total.is(input) {
                true => (&part, &part),
                false => (total, input),
            };
            self.step(None, Some(child), landing);
            total.combine(addend, combine);
        }
        self.step(parent, None, total);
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
            return self.share_round_ring(|rank| parts.of(rank));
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
        self.reduce_whole(&all, Some(&all), merge, 0);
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
