//! Runs a plan on symbols, and holds it to what `Step` and `Buffer` promise a back end.

use std::ops::Range;

use tensorway_core::graph::{
    ARENA, Kernel, Operation, Origin, Parameters, Plan, Step, Terms, View,
};

use crate::symbols::{Array, compute, head, round};

/// The smallest element.
const CELL_BYTES: u64 = 2;

struct Machine<'a> {
    plan: &'a Plan<'a>,
    parameters: &'a Parameters,
    /// An element's symbol is in each of its cells. Zero has never been written.
    cells: Vec<u64>,
    /// The first cell of each buffer.
    starts: Vec<usize>,
}

/// Gives the elements of each output's buffer. Every input that may be overwritten is.
pub fn run(plan: &Plan, terms: Terms, parameters: &Parameters, nodes: &[Array]) -> Vec<Vec<u64>> {
    assert!(plan.live_bytes <= plan.arena_bytes);
    let mut machine = Machine {
        plan,
        parameters,
        cells: vec![0; (plan.arena_bytes / CELL_BYTES) as usize],
        starts: Vec::new(),
    };
    for buffer in plan.buffers {
        let start = match buffer.origin {
            _ if buffer.binding == ARENA => {
                assert!(buffer.offset.is_multiple_of(terms.alignment));
                assert!(buffer.offset + buffer.bytes <= plan.arena_bytes);
                (buffer.offset / CELL_BYTES) as usize
            }
            Origin::Reuses(input) | Origin::Updates(input) => machine.starts[input as usize],
            Origin::Fresh | Origin::Input => machine.cells.len(),
        };
        let end = start + (buffer.bytes / CELL_BYTES) as usize;
        machine.cells.resize(end.max(machine.cells.len()), 0);
        machine.starts.push(start);
        if buffer.origin == Origin::Input {
            let node = &nodes[buffer.node as usize];
            let places = machine.cells[start..].chunks_mut(node.width);
            (places.zip(&node.values)).for_each(|(cells, &value)| cells.fill(value));
        }
    }
    for step in plan.steps {
        let is_custom = matches!(step.kernel, Kernel::Custom(_));
        assert!(is_custom || step.inputs.len() <= terms.inputs_max);
        machine.step(step);
    }
    let results = plan.outputs.iter().map(|&number| {
        let width = nodes[plan.buffers[number as usize].node as usize].width;
        let cells = machine.cells[machine.starts[number as usize]..].iter();
        cells.step_by(width).copied().collect()
    });
    results.collect()
}

impl Machine<'_> {
    /// The cells of the element at `position` in a view's buffer.
    fn place(&self, view: &View, position: u64) -> Range<usize> {
        let bytes = view.shape.dtype.bytes();
        assert!((position + 1) * bytes <= self.plan.buffer(view).bytes);
        let start = self.starts[view.buffer as usize] + (position * bytes / CELL_BYTES) as usize;
        start..start + (bytes / CELL_BYTES) as usize
    }

    fn places(&self, view: &View) -> Vec<Range<usize>> {
        let strided = view.at(self.parameters);
        Vec::from_iter((0..strided.elements()).map(|it| self.place(view, strided.locate(it))))
    }

    fn read(&self, place: &Range<usize>) -> u64 {
        let value = self.cells[place.start];
        assert!(value != 0 && value == self.cells[place.end - 1]);
        value
    }

    fn step(&mut self, step: &Step) {
        let (views, targets) = (self.plan.inputs(step), self.places(&step.output));
        let mut is_target = vec![false; self.cells.len()];
        (targets.iter()).for_each(|it| is_target[it.clone()].fill(true));
        let is_row_wise = matches!(
            step.kernel,
            Kernel::Softmax { .. } | Kernel::Normalize { .. }
        );
        let is_custom = matches!(step.kernel, Kernel::Custom(_));
        let mut inputs = Vec::<Array>::new();
        // From the last, because a gather's table is read by its indices.
        for (number, view) in views.iter().enumerate().rev() {
            let places = match step.kernel {
                Kernel::Gather { rows, stride } if number == 0 => {
                    let (table, rows) = (view.at(self.parameters), rows.at(self.parameters));
                    let indices = (0..).zip(&inputs[0].values).filter(|_| rows > 0);
                    let picked =
                        indices.map(|(at, it)| table.locate(at) + it % rows as u64 * stride);
                    picked.map(|position| self.place(view, position)).collect()
                }
                _ => self.places(view),
            };
            let may_be_target = !is_custom && (is_row_wise || number >= step.kernel.inputs());
            let is_apart = !places
                .iter()
                .any(|it| is_target[it.clone()].contains(&true));
            assert!(is_apart || may_be_target && places == targets);
            let values = places.iter().map(|it| self.read(it)).collect();
            inputs.insert(0, Array::of(&view.shape.at(self.parameters), values));
        }

        let meta = step.output.shape.at(self.parameters);
        let heads = head(
            step.kernel,
            &meta,
            &Vec::from_iter(&inputs),
            self.parameters,
        )
        .values;
        let mut values = Vec::new();
        for (element, target) in targets.into_iter().enumerate() {
            let head = match step.kernel {
                Kernel::Gather { .. } => inputs[0].values.get(element).copied().unwrap_or(1),
                _ => heads[element],
            };
            values.clear();
            for it in self.plan.program(step) {
                let operands = match it.operation {
                    Operation::Head => [head, 0],
                    Operation::Load(input) => [inputs[input as usize].values[element], 0],
                    Operation::Constant(_) => [0, 0],
                    Operation::Binary(_, x, y) => [values[x as usize], values[y as usize]],
                    Operation::Unary(_, x) | Operation::Cast(x) | Operation::Round(_, x) => {
                        [values[x as usize], 0]
                    }
                };
                values.push(compute(it.operation, it.dtype, operands));
            }
            let value = values.last().copied().unwrap_or(head);
            self.cells[target].fill(round(meta.dtype(), value));
        }
    }
}
