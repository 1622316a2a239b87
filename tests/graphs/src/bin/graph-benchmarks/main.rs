//! Times the memory planner, large graphs and the processor's kernels.

mod kernels;
mod nodes;
mod planner;

use anyhow::{Result, bail};

const USAGE: &str = "usage: graph-benchmarks planner [FILE.csv]... | graph-benchmarks kernels|nodes
Each line of a file after its header is: id, first step, step after the last, bytes.
With no file, the planner gets generated cases.";

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match arguments.split_first() {
        Some((command, [])) if command == "planner" => planner::generated(),
        Some((command, paths)) if command == "planner" => planner::files(paths),
        Some((command, [])) if command == "kernels" => kernels::all(),
        Some((command, [])) if command == "nodes" => nodes::all(),
        _ => bail!(USAGE),
    }
}
