//! Where a datatype's bytes are: a list of runs, repeated on a grid. Offsets wrap, as the engine's do.

use tensorway::Layout;

use crate::boundary::Scatter;
use crate::failure::{Result, fail};

#[derive(Clone, Copy)]
struct Run {
    offset: u64,
    bytes: u64,
}

/// A regular datatype keeps one run, however many times that is repeated.
#[derive(Clone, Default)]
pub struct Map {
    runs: Vec<Run>,
    /// `[count, stride]`, innermost first. Each count is above one.
    dimensions: Vec<[u64; 2]>,
}

impl Map {
    pub fn single(bytes: u64) -> Self {
        Self {
            runs: vec![Run { offset: 0, bytes }],
            dimensions: Vec::new(),
        }
    }

    /// The offset of the first byte.
    pub fn origin(&self) -> i64 {
        self.runs.first().map_or(0, |run| run.offset as i64)
    }

    fn as_run(&self) -> Option<Run> {
        match (&self.runs[..], &self.dimensions[..]) {
            (&[run], []) => Some(run),
            _ => None,
        }
    }

    /// Whether one repeat of it is a single run, or nothing.
    pub fn is_dense(&self) -> bool {
        self.runs.len() <= 1 && self.dimensions.is_empty()
    }

    /// `count` copies, `stride` apart, from `offset`.
    pub fn repeated(&self, offset: i64, count: u64, stride: i64) -> Self {
        if count == 0 || self.runs.is_empty() {
            return Self::default();
        }
        let (mut map, stride) = (self.clone(), stride as u64);
        for run in &mut map.runs {
            run.offset = run.offset.wrapping_add_signed(offset);
        }
        match (&mut map.runs[..], &mut map.dimensions[..]) {
            _ if count == 1 => {}
            ([run], []) if run.bytes == stride => run.bytes *= count,
            (_, [.., outer]) if outer[0].wrapping_mul(outer[1]) == stride => outer[0] *= count,
            _ => map.dimensions.push([count, stride]),
        }
        map
    }

    /// Adds what [`repeated`](Self::repeated) would give for `block`.
    pub fn append(&mut self, block: &Self, offset: i64, count: u64, stride: i64) -> Result {
        if self.runs.is_empty() {
            *self = block.repeated(offset, count, stride);
            return Ok(());
        }
        self.flatten()?;
        match block.as_run() {
            // This case is a list of pages, which is worth doing without an allocation for each.
            Some(run) if count == 1 || run.bytes == stride as u64 => {
                self.push(run, offset as u64, count);
                Ok(())
            }
            _ => self.extend(&block.repeated(offset, count, stride)),
        }
    }

    fn push(&mut self, run: Run, shift: u64, count: u64) {
        let (offset, bytes) = (run.offset.wrapping_add(shift), run.bytes * count);
        match self.runs.last_mut() {
            Some(last) if last.offset.wrapping_add(last.bytes) == offset => last.bytes += bytes,
            _ => self.runs.push(Run { offset, bytes }),
        }
    }

    /// Adds every run of `other` to a map that has no grid.
    fn extend(&mut self, other: &Self) -> Result {
        let points: u64 = other.dimensions.iter().map(|it| it[0]).product();
        let runs = points * other.runs.len() as u64;
        let reserved = self.runs.try_reserve(runs as usize);
        reserved.map_err(|_| fail!(ERR_NO_MEM, "there is no room to list {runs} uneven runs"))?;
        for point in 0..points {
            let (mut rest, mut shift) = (point, 0_u64);
            for &[count, stride] in &other.dimensions {
                shift = shift.wrapping_add((rest % count).wrapping_mul(stride));
                rest /= count;
            }
            other.runs.iter().for_each(|&run| self.push(run, shift, 1));
        }
        Ok(())
    }

    fn flatten(&mut self) -> Result {
        if self.dimensions.is_empty() {
            return Ok(());
        }
        let grid = std::mem::take(self);
        self.extend(&grid)
    }

    /// Turns a list of equal runs at equal distances into a grid.
    pub fn find_grid(&mut self) {
        let [first, second, ..] = self.runs[..] else {
            return;
        };
        let stride = second.offset.wrapping_sub(first.offset);
        let is_even =
            |[a, b]: &[Run; 2]| b.bytes == a.bytes && b.offset.wrapping_sub(a.offset) == stride;
        if self.runs.array_windows().all(is_even) {
            self.dimensions.insert(0, [self.runs.len() as u64, stride]);
            self.runs = vec![first];
        }
    }

    /// The layout of any number of repeats, `extent` apart, counted from the first byte.
    pub fn scatter(&self, extent: i64) -> Result<Scatter> {
        let (mut map, mut period) = (
            self.repeated(self.origin().wrapping_neg(), 1, 0),
            extent as u64,
        );
        // A dimension that the repeats carry on needs no place in the list.
        while let Some([_, stride]) = map
            .dimensions
            .pop_if(|it| it[0].wrapping_mul(it[1]) == period)
        {
            period = stride;
        }
        if let [run] = map.runs[..] {
            map.dimensions.push([u64::MAX, period]);
            map.dimensions.reverse();
            return Scatter::new(Layout::Strided {
                run_bytes: run.bytes,
                dimensions: &map.dimensions,
            });
        }
        map.flatten()?;
        let mut end = 0;
        let runs = Vec::from_iter(map.runs.iter().map(|run| {
            end += run.bytes;
            [run.offset, end]
        }));
        Scatter::new(Layout::Runs {
            runs: &runs,
            extent: period,
        })
    }
}
