//! Places blocks of memory with known lifetimes in one arena.
//!
//! Picture time across and addresses upwards. A *pass* fills the arena from the bottom: it takes the
//! lowest *ledge* of the skyline, and puts on it the most pressing block whose life it spans, or else
//! raises it to its lower neighbour. No arena is smaller than the most bytes that are live at once.
//! Until a pass reaches that floor, the next one presses harder for the blocks that stuck out.

mod trees;

use trees::{Lowest, Waiting};

/// After this many passes the pressures start afresh, before a few blocks outweigh all others.
const ROUND_PASSES: u32 = 200;

/// Bytes that are needed from step `born` up to, not including, step `dead`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The first step that uses it.
    pub born: u32,
    /// The first step that may use its memory for something else.
    pub dead: u32,
    /// Its length. Offsets are sums of lengths, so they are aligned as all the lengths are.
    pub bytes: u64,
    /// Where the planner has put it.
    pub offset: u64,
}

/// A planner's room for one block.
///
/// The planner counts time in births: record `i` is for the `i`th block to be born, and for the
/// ledge that starts then, if one does.
#[derive(Clone, Copy, Debug, Default)]
pub struct PlannerRecord {
    block: u32,
    birth: u32,
    /// Its node in the tree of blocks that wait.
    leaf: u32,
    /// The first birth that the block does not live to see.
    reach: u32,
    bytes: u64,
    offset: u64,
    pressure: f32,
    ledge: Ledge,
    nodes: [trees::Node; 2],
}

#[derive(Clone, Copy, Debug, Default)]
struct Ledge {
    height: u64,
    /// Where the ledge before it starts.
    before: u32,
    end: u32,
}

/// Improves the offsets of some blocks for as long as its caller cares to go on.
#[derive(Debug)]
pub struct Planner<'a> {
    blocks: &'a mut [Block],
    records: &'a mut [PlannerRecord],
    floor: u64,
    bytes: u64,
    passes: u32,
    random: u64,
}

impl<'a> Planner<'a> {
    /// Makes a first plan, in about `n log n` steps. There is none if `records` is shorter than
    /// `blocks`, or if the blocks' lengths add up to more than 63 bits.
    pub fn new(blocks: &'a mut [Block], records: &'a mut [PlannerRecord]) -> Option<Self> {
        let total = blocks
            .iter()
            .try_fold(0_u64, |sum, it| sum.checked_add(it.bytes));
        total.filter(|&it| it < 1 << 63 && blocks.len() < 1 << 30)?;
        let records = records.get_mut(..blocks.len())?;
        let floor = order_by_birth(blocks, records);
        Waiting(records).arrange();
        let mut planner = Self {
            blocks,
            records,
            floor,
            bytes: u64::MAX,
            passes: 0,
            random: 1,
        };
        planner.improve();
        Some(planner)
    }

    /// The size of the arena that the blocks' offsets need.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The most bytes that are live at once, which no plan can beat.
    pub fn floor(&self) -> u64 {
        self.floor
    }

    /// Makes one more pass, and keeps it if it is better. Says whether another could be.
    pub fn improve(&mut self) -> bool {
        if self.bytes > self.floor {
            self.press();
            let bytes = pack(self.records);
            if bytes < self.bytes {
                self.bytes = bytes;
                for record in self.records.iter() {
                    self.blocks[record.block as usize].offset = record.offset;
                }
            }
        }
        self.bytes > self.floor
    }

    /// Sets the pressures for the next pass.
    fn press(&mut self) {
        let (pass, floor) = (self.passes, self.floor);
        self.passes = pass.wrapping_add(1);
        let round = pass % ROUND_PASSES;
        let target = floor + (self.bytes - floor) / 2;
        for record in self.records.iter_mut() {
            let (life, bytes) = ((record.reach - record.birth) as f32, record.bytes as f32);
            self.random = self
                .random
                .wrapping_mul(0x5851_f42d_4c95_7f2d)
                .wrapping_add(1);
            let chance = (self.random >> 40) as f32 / (1 << 24) as f32;
            record.pressure = match round {
                0 => bytes,
                1 => life * bytes,
                2 => life * life * bytes,
                _ if record.offset + record.bytes > target => {
                    record.pressure * (1.0 + chance / 2.0)
                }
                _ => record.pressure,
            };
        }
    }
}

/// Fills in the records' blocks and reaches, and gives the most bytes that are live at once.
fn order_by_birth(blocks: &[Block], records: &mut [PlannerRecord]) -> u64 {
    for (block, record) in (0..).zip(records.iter_mut()) {
        let bytes = blocks[block as usize].bytes;
        *record = PlannerRecord {
            block,
            bytes,
            ..PlannerRecord::default()
        };
    }
    let of = |record: &PlannerRecord| &blocks[record.block as usize];
    records.sort_unstable_by_key(|it| (of(it).born, !of(it).dead, it.block));
    let (mut live, mut floor) = (0, 0);
    for birth in 0..records.len() {
        let (dead, bytes) = (of(&records[birth]).dead, records[birth].bytes);
        let reach = birth + 1 + records[birth + 1..].partition_point(|it| of(it).born < dead);
        (records[birth].birth, records[birth].reach) = (birth as u32, reach as u32);
        // Until the first pass, a ledge's height is the bytes that are freed after that birth.
        records[reach - 1].ledge.height += bytes;
        floor = (live + bytes).max(floor);
        live = live + bytes - records[birth].ledge.height;
    }
    floor
}

/// Gives every record an offset, and returns the arena's size.
fn pack(records: &mut [PlannerRecord]) -> u64 {
    let count = records.len() as u32;
    Waiting(records).fill();
    Lowest(records).clear();
    if count > 0 {
        set_ledge(
            records,
            0,
            Ledge {
                height: 0,
                before: 0,
                end: count,
            },
        );
    }
    let (mut unplaced, mut bytes) = (count, 0);
    while unplaced > 0 {
        let start = Lowest(records).start();
        let ledge = records[start as usize].ledge;
        if let Some(birth) = Waiting(records).take_within(start, ledge.end) {
            let record = &mut records[birth as usize];
            let (reach, top) = (record.reach, ledge.height + record.bytes);
            record.offset = ledge.height;
            split(records, start, reach);
            split(records, start, birth);
            raise(records, birth, top);
            (unplaced, bytes) = (unplaced - 1, bytes.max(top));
        } else {
            let neighbours = [
                (start > 0).then_some(ledge.before),
                Some(ledge.end).filter(|&it| it < count),
            ];
            let heights = neighbours
                .into_iter()
                .flatten()
                .map(|it| records[it as usize].ledge.height);
            let height = heights
                .min()
                .expect("a ledge with no neighbour spans every block");
            raise(records, start, height);
        }
    }
    bytes
}

fn set_ledge(records: &mut [PlannerRecord], start: u32, ledge: Ledge) {
    records[start as usize].ledge = ledge;
    if let Some(next) = records.get_mut(ledge.end as usize) {
        next.ledge.before = start;
    }
    Lowest(records).set(start, Some(ledge.height));
}

/// Cuts the ledge from `start` in two, if `at` is inside it.
fn split(records: &mut [PlannerRecord], start: u32, at: u32) {
    let ledge = records[start as usize].ledge;
    if start < at && at < ledge.end {
        records[start as usize].ledge.end = at;
        set_ledge(
            records,
            at,
            Ledge {
                before: start,
                ..ledge
            },
        );
    }
}

/// Lifts a ledge, and joins it to the neighbours that are level with it.
fn raise(records: &mut [PlannerRecord], mut start: u32, height: u64) {
    let mut ledge = Ledge {
        height,
        ..records[start as usize].ledge
    };
    if let Some(next) = records.get(ledge.end as usize).map(|it| it.ledge)
        && next.height == height
    {
        Lowest(records).set(ledge.end, None);
        ledge.end = next.end;
    }
    let previous = records[ledge.before as usize].ledge;
    if start > 0 && previous.height == height {
        Lowest(records).set(start, None);
        (start, ledge.before) = (ledge.before, previous.before);
    }
    set_ledge(records, start, ledge);
}
