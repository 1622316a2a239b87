//! What a resolve does with the lazy tensors that something outside its graph still holds.
//!
//! Each is computed along the way, so that none is computed again. But an op's results share one
//! fate. So a tensor that is not exposed to all of the graph's *risks*, which are its pending inputs
//! and its ops that can fail, is resolved first by itself. Otherwise it might wait for a peer's answer
//! to itself, or fail for a bad index that comes after it.

use tensorway_core::graph::Graph;

use super::Op;
use super::recording::Recorder;
use crate::flow::Tensor;

/// How many edges lead to each node.
fn readers(graph: &Graph<'_>) -> Vec<u32> {
    let mut readers = vec![0; graph.nodes.len()];
    graph.edges.iter().for_each(|&it| readers[it as usize] += 1);
    readers
}

/// All nodes, each before its inputs.
fn readers_first(graph: &Graph<'_>) -> Vec<u32> {
    let mut readers = readers(graph);
    let all = 0..readers.len() as u32;
    let mut order = Vec::from_iter(all.filter(|&it| readers[it as usize] == 0));
    for next in 0..readers.len() {
        for &input in graph.inputs(order[next]) {
            readers[input as usize] -= 1;
            order.extend((readers[input as usize] == 0).then_some(input));
        }
    }
    order
}

/// The nodes to compute for those that are `wanted`, inputs first. A view or a constant costs nothing
/// again, and stays lazy.
fn computed(graph: &Graph<'_>, order: &[u32], mut wanted: Vec<bool>) -> Vec<u32> {
    let mut nodes = Vec::new();
    for &node in order {
        match graph.nodes[node as usize].op() {
            _ if !wanted[node as usize] => {}
            op if op.is_view() => wanted[graph.inputs(node)[0] as usize] = true,
            Op::Input(_) | Op::Constant(..) => {}
            _ => nodes.push(node),
        }
    }
    nodes.reverse();
    nodes
}

impl Recorder {
    /// Which nodes besides the outputs have other holders than their readers and the recorder.
    fn held(&self) -> Vec<bool> {
        let graph = self.recording.graph();
        let is_held = |(node, count)| self.tensor(node).is_some_and(|it| it.holders() > 1 + count);
        let mut held = Vec::from_iter((0..).zip(readers(&graph)).map(is_held));
        (graph.outputs.iter()).for_each(|&it| held[it as usize] = false);
        held
    }

    /// Which nodes are spared one of the risks. Beyond 64 of those, all are taken to be.
    fn spared(&self, order: &[u32]) -> Vec<bool> {
        let (graph, mut count) = (self.recording.graph(), 0);
        let mut risks = vec![0; order.len()];
        for &node in order.iter().rev() {
            let is_risk = match graph.nodes[node as usize].op() {
                Op::Input(_) => self.tensor(node).is_some_and(Tensor::is_pending),
                op => matches!(op, Op::Gather { .. } | Op::Custom(..)),
            };
            let own = u64::from(is_risk).unbounded_shl(count);
            let inputs = graph.inputs(node).iter();
            risks[node as usize] = inputs.fold(own, |all, &it| all | risks[it as usize]);
            count += u32::from(is_risk);
        }
        risks.iter().map(|it| it.count_ones() < count).collect()
    }

    /// The tensors to resolve before the outputs, one at a time and in this order.
    pub fn independent(&self) -> Vec<Tensor> {
        let graph = self.recording.graph();
        let (order, readers) = (readers_first(&graph), readers(&graph));
        let both = self.held().into_iter().zip(self.spared(&order));
        let mut wanted = Vec::from_iter(both.map(|(is_held, is_spared)| is_held && is_spared));
        // What two of them share would otherwise take on the risks of the first.
        let mut is_needed = wanted.clone();
        for &node in &order {
            if is_needed[node as usize] {
                wanted[node as usize] |= readers[node as usize] > 1;
                (graph.inputs(node).iter()).for_each(|&it| is_needed[it as usize] = true);
            }
        }
        let nodes = computed(&graph, &order, wanted).into_iter();
        nodes.filter_map(|it| self.tensor(it).cloned()).collect()
    }

    /// Makes outputs of the tensors that are held, and lists each output once.
    pub fn want_held(&mut self) {
        let graph = self.recording.graph();
        let held = computed(&graph, &readers_first(&graph), self.held());
        let mut is_seen = vec![false; graph.nodes.len()];
        let outputs = &mut self.recording.outputs;
        outputs.extend(held);
        outputs.retain(|&it| !std::mem::replace(&mut is_seen[it as usize], true));
    }
}
