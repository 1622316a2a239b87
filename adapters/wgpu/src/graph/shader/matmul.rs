//! Matrix products. An item is a tile of results, held in registers, and takes four of the inner
//! dimension at a turn. Where tiles are too few to fill a GPU, as in a product with a vector, lanes
//! share the inner dimension.

use tensorway_core::DType;

use super::{Grid, Tuning, Writer, coordinates, index, joined, size, vector, width_of};

/// About as many invocations as keep a GPU busy.
const INVOCATIONS: u64 = 1 << 15;
const LANES_MAX: u64 = 32;

#[derive(Clone, Copy)]
struct Tile {
    rows: u64,
    /// How many sums a row has, and how many columns each of those.
    sums: u64,
    width: u64,
    /// How much of the inner dimension a turn takes.
    depth: u64,
    /// Whether the second matrix is read along the inner dimension, as a transposed one is.
    reads_inner: bool,
}

impl Writer<'_> {
    /// The axes of a matrix's rows and of its columns.
    fn matrix_axes(&self) -> [usize; 2] {
        [2, 1].map(|back| self.output_sizes().len() - back)
    }

    fn tile(&self) -> Tile {
        let (sizes, [down, across]) = (self.output_sizes(), self.matrix_axes());
        let depth = width_of(self.views[0].shape.sizes().last());
        let (width, columns) = (width_of(sizes.last()), sizes[across].bound());
        let reads_inner = depth == 4 && self.views[1].strides[down] == 1;
        let sums = match self.target.tuning {
            _ if reads_inner => columns.min(4) / width,
            // A processor walks down the matrix once for each tile, missing its cache at each row.
            Tuning::Software if columns >= 256 => 4,
            _ => 1,
        };
        Tile {
            rows: sizes[down].bound().min(4),
            sums,
            width,
            depth,
            reads_inner,
        }
    }

    fn tiles(&self, tile: Tile, turns: u64) -> Grid {
        let (sizes, [down, _]) = (self.output_sizes(), self.matrix_axes());
        let mut grid = Grid::new(sizes, tile.sums * tile.width);
        grid.axes[down].1 = tile.rows;
        grid.has_adjacent_lanes = self.views[1].strides[down] == 1;
        let fewest = grid.items(|it| if it.is_fixed() { it.bound() } else { 1 });
        let is_flat = !sizes[down].is_fixed() || sizes[down].bound() <= tile.rows;
        let lanes = match self.target.tuning {
            Tuning::Software => 1,
            // Only lanes can read neighbouring bytes of such a matrix at once.
            Tuning::Gpu if grid.has_adjacent_lanes && is_flat => LANES_MAX,
            Tuning::Gpu if grid.has_adjacent_lanes => (INVOCATIONS / fewest).min(LANES_MAX),
            Tuning::Gpu => (INVOCATIONS / fewest).min(LANES_MAX / 2),
        };
        grid.share(self.target, lanes, turns);
        if self.target.tuning == Tuning::Software {
            // A workgroup runs on one core, so each is one vector of the processor's.
            grid.group_items = grid.group_items.min(8);
        }
        grid
    }

    pub(super) fn matmul(&mut self) -> Result<Grid, String> {
        let (sizes, [down, across]) = (self.output_sizes(), self.matrix_axes());
        let (tile, first, second) = (self.tile(), self.views[0], self.views[1]);
        let (inner, Tile { sums, width, .. }) = (first.shape.sizes()[across], tile);
        let turns = inner.bound() / tile.depth;
        let grid = self.tiles(tile, turns);
        self.reader(0, across, tile.depth);
        match tile.reads_inner {
            true => self.reader(1, down, tile.depth),
            false => self.reader(1, across, width),
        }
        self.finisher(width);
        self.combiner(&grid, "total", &vector(DType::F32, width), "a + b");

        // A tile that passes the edge computes the last row or column again, and stores nothing.
        let (rows, columns) = (size(sizes[down]), size(sizes[across]));
        let lefts = joined(tile.rows, "\n", |row| {
            let (batch, stride) = (index(first, down), first.strides[down]);
            format!("let left{row} = {batch} + min(c{down} + {row}u, {rows} - 1u) * {stride}u;")
        });
        let rights = joined(sums, "\n", |sum| {
            let (batch, stride) = (index(second, down), second.strides[across]);
            let column = format!("min(c{across} + {}u, {columns} - {width}u)", sum * width);
            format!("let right{sum} = {batch} + {column} * {stride}u;")
        });
        let end = format!("{} / {}u", size(inner), tile.depth);
        let product = |tile| self.shared_loop(&grid, (&end, turns), &self.turn(tile));
        let mut products = product(tile)?;
        if !sizes[down].is_fixed() && tile.rows > 1 {
            // A graph that takes a prompt also takes single tokens.
            let single = product(Tile { rows: 1, ..tile })?;
            products = format!("if {rows} == 1u {{ {single} }} else {{ {products} }}");
        }
        let each = |text: fn(u64) -> String| joined(tile.rows * sums, "\n", text);
        let zeros = each(|it| format!("var sum{it} = F();"));
        let totals = each(|it| format!("sum{it} = total(thread, lane, sum{it});"));
        // In a loop, so that the program is compiled once and not for each sum.
        let pick = each(|it| format!("head = select(head, sum{it}, number == {it}u);"));
        let (at, lanes, tall) = (coordinates(down), grid.lanes, tile.rows);
        let body = format!(
            "{lefts} {rights} {zeros} {products} {totals}
            let count = select(0u, min({tall}u, {rows} - c{down}) * {sums}u, is_live);
            for (var number = lane; number < count; number += {lanes}u) {{
                var head = F(); {pick}
                let column = c{across} + number % {sums}u * {width}u;
                if column < {columns} {{ finish({at}c{down} + number / {sums}u, column, head); }}
            }}"
        );
        Ok(self.main(grid, &body))
    }

    /// Adds turn `j` of the inner dimension to the tile's sums.
    fn turn(&self, tile: Tile) -> String {
        let [down, across] = self.matrix_axes();
        let (first, second) = (self.views[0].strides, self.views[1].strides);
        let (parts, apart) = match tile.reads_inner {
            true => (tile.width, second[across]),
            false => (tile.depth, second[down]),
        };
        let lefts = joined(tile.rows, "\n", |row| {
            format!("let a{row} = input0(left{row} + k * {}u);", first[across])
        });
        let product = |row: u64| {
            let dots = || joined(parts, ", ", |it| format!("dot(a{row}, b{it})"));
            match (tile.reads_inner, tile.depth) {
                (true, _) => format!("F({})", dots()),
                (false, 1) => format!("a{row} * b0"),
                (false, _) => joined(parts, " + ", |it| format!("a{row}[{it}] * b{it}")),
            }
        };
        let sums = joined(tile.sums, "\n", |sum| {
            let rights = joined(parts, "\n", |part| {
                let (stride, offset) = (second[down], (part * apart) as u32);
                format!("let b{part} = input1(right{sum} + k * {stride}u + {offset}u);")
            });
            let additions = joined(tile.rows, "\n", |row| {
                format!("sum{} += {};", row * tile.sums + sum, product(row))
            });
            format!("{{ {rights} {additions} }}")
        });
        format!("let k = j * {}u; {lefts} {sums}", tile.depth)
    }
}
