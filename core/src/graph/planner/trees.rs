//! Two tournaments over a planner's records. With `n` records, the nodes from `n` on are the leaves,
//! and node `k` sums up nodes `2k` and `2k + 1`.

use super::PlannerRecord;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    /// The lowest ledge below this node: its height and start.
    lowest: (u64, u32),
    waiting: Unplaced,
}

/// Bounds on the blocks below a node that have no place yet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Unplaced {
    last_birth: u32,
    least_reach: u32,
    most_pressure: f32,
}

const NO_LEDGE: (u64, u32) = (u64::MAX, 0);
const NO_BLOCK: Unplaced = Unplaced {
    last_birth: 0,
    least_reach: u32::MAX,
    most_pressure: -1.0,
};

fn node(records: &mut [PlannerRecord], index: usize) -> &mut Node {
    &mut records[index / 2].nodes[index % 2]
}

/// Finds the lowest ledge. Its leaves are in the order of the records.
pub(super) struct Lowest<'a>(pub &'a mut [PlannerRecord]);

impl Lowest<'_> {
    pub fn clear(&mut self) {
        let nodes = self.0.iter_mut().flat_map(|it| &mut it.nodes);
        nodes.for_each(|it| it.lowest = NO_LEDGE);
    }

    pub fn start(&mut self) -> u32 {
        node(self.0, 1).lowest.1
    }

    /// Says how high the ledge from `start` is, if there is one.
    pub fn set(&mut self, start: u32, height: Option<u64>) {
        let mut index = self.0.len() + start as usize;
        let mut lowest = height.map_or(NO_LEDGE, |height| (height, start));
        while core::mem::replace(&mut node(self.0, index).lowest, lowest) != lowest && index > 1 {
            lowest = lowest.min(node(self.0, index ^ 1).lowest);
            index /= 2;
        }
    }
}

/// Finds the most pressing block that a ledge spans.
///
/// Its leaves follow a Z-curve through births and reaches, so the blocks below a node are alike in
/// both, and a ledge spans all or none of most nodes.
pub(super) struct Waiting<'a>(pub &'a mut [PlannerRecord]);

/// Moves bit `i` to bit `2i`.
fn spread(number: u32) -> u64 {
    [16, 8, 4, 2, 1]
        .into_iter()
        .fold(number.into(), |bits, shift| {
            (bits | bits << shift) & (u64::MAX / ((1 << shift) + 1))
        })
}

impl Waiting<'_> {
    /// Gives each record its leaf.
    pub fn arrange(&mut self) {
        for record in self.0.iter_mut() {
            // Until the first pass, an offset is a place on the curve.
            record.offset = spread(record.birth) << 1 | spread(record.reach);
        }
        self.0.sort_unstable_by_key(|it| it.offset);
        // The leaves on the lowest level are the leftmost ones.
        let count = self.0.len();
        let leftmost = count.next_power_of_two();
        let leaves = (leftmost..2 * count).chain(count..leftmost);
        (self.0.iter_mut().zip(leaves)).for_each(|(record, leaf)| record.leaf = leaf as u32);
        self.0.sort_unstable_by_key(|it| it.birth);
    }

    pub fn fill(&mut self) {
        let count = self.0.len();
        for birth in 0..count {
            let record = self.0[birth];
            node(self.0, record.leaf as usize).waiting = Unplaced {
                last_birth: record.birth,
                least_reach: record.reach,
                most_pressure: record.pressure,
            };
        }
        (1..count).rev().for_each(|index| _ = self.sum_up(index));
    }

    /// Says whether the node has changed.
    fn sum_up(&mut self, index: usize) -> bool {
        let [left, right] = self.0[index].nodes.map(|it| it.waiting);
        let both = Unplaced {
            last_birth: left.last_birth.max(right.last_birth),
            least_reach: left.least_reach.min(right.least_reach),
            most_pressure: left.most_pressure.max(right.most_pressure),
        };
        core::mem::replace(&mut node(self.0, index).waiting, both) != both
    }

    /// Takes out the most pressing block that is born from `start` on and reaches no further than `end`.
    pub fn take_within(&mut self, start: u32, end: u32) -> Option<u32> {
        let leaf = self.search(start, end)?;
        let taken = core::mem::replace(&mut node(self.0, leaf).waiting, NO_BLOCK);
        (1..=leaf.ilog2()).all(|level| self.sum_up(leaf >> level));
        Some(taken.last_birth)
    }

    /// Passes over the nodes that can have no leaf which beats the best so far.
    fn search(&mut self, start: u32, end: u32) -> Option<usize> {
        let (mut best, mut pressure) = (None, NO_BLOCK.most_pressure);
        // A tree of under 2^31 nodes leaves at most one node waiting on each level.
        let (mut stack, mut depth) = ([1_u32; 32], 1);
        while depth > 0 {
            depth -= 1;
            let index = stack[depth] as usize;
            let below = node(self.0, index).waiting;
            if below.last_birth < start
                || below.least_reach > end
                || below.most_pressure <= pressure
            {
                continue;
            }
            let Some(children) = self.0.get(index) else {
                (best, pressure) = (Some(index), below.most_pressure);
                continue;
            };
            let [left, right] = children.nodes.map(|it| it.waiting.most_pressure);
            let first = 2 * index as u32 + u32::from(right > left);
            (stack[depth], stack[depth + 1]) = (first ^ 1, first);
            depth += 2;
        }
        best
    }
}
