//! Pictures of a graph and of its plan, in Graphviz's language.

use core::fmt::{self, Write};

use super::{ARENA, Buffer, Graph, Kernel, Operation, Origin, Plan, Step};

/// Displays as the source of a picture.
#[derive(Clone, Copy)]
pub struct Drawing<'a> {
    /// Without a plan, there is a box for each of its nodes.
    pub graph: Graph<'a>,
    /// With one, there is a box for each step, which says where its result is.
    pub plan: Option<Plan<'a>>,
    /// Any text for a node, or none.
    pub name: &'a dyn Fn(u32) -> &'a str,
}

impl Drawing<'_> {
    fn label(&self, f: &mut fmt::Formatter<'_>, node: u32) -> fmt::Result {
        let name = (self.name)(node);
        for character in name.chars() {
            match character {
                '"' | '\\' => write!(f, "\\{character}")?,
                // Graphviz reads entities in every label.
                '&' => f.write_str("&amp;")?,
                '\n' => f.write_str("\\n")?,
                _ if character.is_control() => f.write_char(char::REPLACEMENT_CHARACTER)?,
                _ => f.write_char(character)?,
            }
        }
        f.write_str(if name.is_empty() { "" } else { "\\n" })
    }

    fn nodes(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, node) in (0..).zip(self.graph.nodes) {
            write!(f, "  n{number} [label=\"")?;
            self.label(f, number)?;
            writeln!(f, "{}\\n{}\"];", node.op.name(), node.shape)?;
            for input in self.graph.inputs(number) {
                writeln!(f, "  n{input} -> n{number};")?;
            }
        }
        let mut outputs = self.graph.outputs.iter();
        outputs.try_for_each(|output| writeln!(f, "  n{output} [peripheries=2];"))
    }

    fn steps(&self, f: &mut fmt::Formatter<'_>, plan: Plan<'_>) -> fmt::Result {
        let (arena, live) = (plan.arena_bytes, plan.live_bytes);
        writeln!(f, "  label=\"arena: {arena} bytes, at most {live} live\";")?;
        for (number, buffer) in plan.buffers.iter().enumerate() {
            if buffer.origin == Origin::Input {
                write!(f, "  b{number} [shape=ellipse, label=\"")?;
                self.label(f, buffer.node)?;
                writeln!(f, "{}\"];", self.graph.node(buffer.node).shape)?;
            }
        }
        for (number, step) in plan.steps.iter().enumerate() {
            write!(f, "  s{number} [label=\"")?;
            self.label(f, step.node)?;
            let (ops, shape) = (plan.describe(step), step.output.shape);
            write!(f, "{number}: {ops}\\n{shape}\\n")?;
            let buffer = plan.buffer(&step.output);
            whereabouts(f, buffer)?;
            writeln!(f, "\"];")?;
            // A step that writes part of a buffer also follows the one that wrote the rest.
            let rest =
                (!step.output.lies_as(&self.graph.node(step.node).shape)).then_some(&step.output);
            for view in plan.inputs(step).iter().chain(rest) {
                // No step writes an input, so there is no need to look through them all.
                let origin = plan.buffer(view).origin;
                let earlier = &plan.steps[..if origin == Origin::Input { 0 } else { number }];
                let writer = earlier
                    .iter()
                    .rposition(|it| it.output.buffer == view.buffer);
                match (writer, origin) {
                    (Some(writer), _) => writeln!(f, "  s{writer} -> s{number};")?,
                    (_, Origin::Input) => writeln!(f, "  b{} -> s{number};", view.buffer)?,
                    (_, Origin::Updates(input)) => writeln!(f, "  b{input} -> s{number};")?,
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

fn whereabouts(f: &mut fmt::Formatter<'_>, buffer: &Buffer) -> fmt::Result {
    let (start, binding) = (buffer.offset, buffer.binding);
    match buffer.origin {
        _ if binding == ARENA => write!(f, "arena {start}..{}", start + buffer.bytes),
        Origin::Reuses(_) | Origin::Updates(_) => write!(f, "binding {binding}, over an input"),
        Origin::Fresh | Origin::Input => write!(f, "binding {binding}"),
    }
}

impl fmt::Display for Drawing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "digraph {{\n  node [shape=box];")?;
        match self.plan {
            Some(plan) => self.steps(f, plan)?,
            None => self.nodes(f)?,
        }
        writeln!(f, "}}")
    }
}

impl<'a> Plan<'a> {
    /// The ops of a step, as in `matmul add gelu`.
    pub fn describe(&self, step: &Step) -> impl fmt::Display + use<'a> {
        let kernel = (step.kernel != Kernel::Map).then(|| step.kernel.name());
        let program = self.program(step);
        fmt::from_fn(move |f| {
            let ops = program.iter().filter_map(|it| match it.operation {
                Operation::Unary(function, _) => Some(function.name()),
                Operation::Binary(function, ..) => Some(function.name()),
                Operation::Cast(_) => Some("cast"),
                _ => None,
            });
            let mut names = kernel.into_iter().chain(ops);
            f.write_str(names.next().unwrap_or("copy"))?;
            names.try_for_each(|name| write!(f, " {name}"))
        })
    }
}
