//! Copies the recipes behind some tensors into the core's tables, with no recursion.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tensorway_core::graph::{self, Drawing, Node, Plan};

use super::Op;
use super::lazy::Lazy;
use crate::flow::{Failure, Tensor};

/// A graph that holds no tensor.
#[derive(Default)]
pub(super) struct Recording {
    pub nodes: Vec<Node>,
    edges: Vec<u32>,
    edge_ends: Vec<u32>,
    pub outputs: Vec<u32>,
    pub names: Vec<String>,
    pub customs: Vec<Rc<dyn Any>>,
    /// How many parameters a run has to give.
    pub parameters: usize,
}

impl Recording {
    pub fn graph(&self) -> graph::Graph<'_> {
        graph::Graph {
            nodes: &self.nodes,
            edges: &self.edges,
            edge_ends: &self.edge_ends,
            outputs: &self.outputs,
        }
    }

    /// The nodes whose tensors come from outside.
    pub fn leaves(&self) -> impl Iterator<Item = u32> {
        let nodes = (0..).zip(&self.nodes);
        nodes.filter_map(|(number, it)| matches!(it.op(), Op::Input(_)).then_some(number))
    }

    pub fn draw(&self, plan: Option<Plan<'_>>) -> String {
        let (graph, name) = (self.graph(), &|node: u32| &*self.names[node as usize]);
        Drawing { graph, plan, name }.to_string()
    }
}

#[derive(Default)]
pub(super) struct Recorder {
    pub recording: Recording,
    /// Each node's tensor, and its recipe unless it is a leaf.
    sources: Vec<(Option<Tensor>, Option<Rc<Lazy>>)>,
    /// The node of each tensor, by its number.
    nodes: HashMap<u32, u32>,
}

impl Recorder {
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    /// The node of a tensor, which is added if it is new.
    pub fn add(&mut self, tensor: &Tensor) -> Result<u32, Failure> {
        if let Some(&node) = self.nodes.get(&tensor.number()) {
            return Ok(node);
        }
        tensor.failure().map_or(Ok(()), Err)?;
        let lazy = Lazy::of(tensor);
        let node = match &lazy {
            Some(lazy) => lazy.node,
            None => Node::new(Op::Input(tensor.meta()?.into()), &[])?,
        };
        let node = self.push(node, Some(tensor.clone()), lazy);
        self.nodes.insert(tensor.number(), node);
        Ok(node)
    }

    /// Makes a tensor the next output.
    pub fn want(&mut self, tensor: &Tensor) -> Result<(), Failure> {
        let node = self.add(tensor)?;
        self.recording.outputs.push(node);
        Ok(())
    }

    /// [`want`](Self::want), unless the tensor has been resolved.
    pub fn want_lazy(&mut self, tensor: &Tensor) -> Result<(), Failure> {
        Lazy::of(tensor).map_or(Ok(()), |_| self.want(tensor))
    }

    /// [`want`](Self::want) for a recipe that has been taken from its tensor.
    pub fn add_recipe(&mut self, lazy: Rc<Lazy>) {
        let node = self.push(lazy.node, None, Some(lazy));
        self.recording.outputs.push(node);
    }

    fn push(&mut self, node: Node, tensor: Option<Tensor>, lazy: Option<Rc<Lazy>>) -> u32 {
        let name = lazy.as_ref().map(|it| it.name.borrow().clone());
        let recording = &mut self.recording;
        recording.parameters = recording.parameters.max(node.op().parameters());
        recording.names.push(name.unwrap_or_default());
        recording.nodes.push(node);
        self.sources.push((tensor, lazy));
        self.sources.len() as u32 - 1
    }

    /// Adds all that the nodes depend on. Those with no edges yet are the list of work.
    pub fn explore(&mut self) -> Result<(), Failure> {
        while let Some((_, lazy)) = self.sources.get(self.recording.edge_ends.len()) {
            if let Some(lazy) = lazy.clone() {
                for input in &lazy.inputs {
                    let input = self.add(input)?;
                    self.recording.edges.push(input);
                }
                let recording = &mut self.recording;
                if let Some(custom) = &lazy.custom {
                    let node = &mut recording.nodes[recording.edge_ends.len()];
                    *node = node.with_custom_number(recording.customs.len() as u32);
                    recording.customs.push(Rc::clone(custom));
                }
            }
            (self.recording.edge_ends).push(self.recording.edges.len() as u32);
        }
        Ok(())
    }

    /// A node's tensor, unless it is a bare recipe.
    pub fn tensor(&self, node: u32) -> Option<&Tensor> {
        self.sources[node as usize].0.as_ref()
    }

    /// Lets go of all but the outputs, each of which is a tensor or else a bare recipe.
    pub fn into_outputs(mut self) -> Vec<Result<Tensor, Rc<Lazy>>> {
        let outputs = self.recording.outputs.iter();
        let sources = outputs.map(|&it| std::mem::take(&mut self.sources[it as usize]));
        let each = sources.filter_map(|(tensor, lazy)| tensor.map(Ok).or(lazy.map(Err)));
        each.collect()
    }

    /// The recording as it is, stand-ins and all.
    pub fn draw(&self) -> String {
        self.recording.draw(None)
    }

    /// Gives the recording and each node's tensor, if every stand-in is among `inputs`.
    pub fn finish(
        self,
        inputs: &HashSet<u32>,
    ) -> Result<(Recording, Vec<Option<Tensor>>), Failure> {
        let is_stand_in = |&node: &u32| self.sources[node as usize].1.is_some();
        let mut stand_ins = self.recording.leaves().filter(is_stand_in);
        if let Some(node) = stand_ins.find(|it| !inputs.contains(it)) {
            let shape = self.recording.nodes[node as usize].shape();
            return Err(format!(
                "the stand-in {shape} has no value: list it among a graph's inputs"
            )
            .into());
        }
        drop(stand_ins);
        let tensors = self.sources.into_iter().map(|(tensor, _)| tensor);
        Ok((self.recording, tensors.collect()))
    }
}
