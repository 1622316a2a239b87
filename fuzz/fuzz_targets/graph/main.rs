//! Records any ops, compiles those that are accepted, and runs the plan on symbols. Whatever is
//! fused, viewed, overwritten or shares memory, each output must be what its nodes alone give.

#![no_main]

mod machine;
mod recording;
mod symbols;

use recording::Recording;
use tensorway_core::graph::{Drawing, INPUTS_MAX, Needs, Options, Room, Terms};
use tensorway_simulator::Choices;

fn blank<T: Clone + Default>(length: usize) -> Vec<T> {
    vec![T::default(); length]
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Choices::scripted(bytes);
    let options = Options {
        fusion: !input.one_in(4),
        reuse: !input.one_in(4),
    };
    let terms = Terms {
        alignment: input.pick(&[4, 64]),
        inputs_max: input.pick(&[INPUTS_MAX, 2, 3]),
    };
    let (is_drawn, is_cramped) = (input.one_in(16), input.one_in(256));
    let recording = Recording::draw(input);
    let (graph, parameters) = (recording.graph(), &recording.parameters);
    let needs = Needs::of(&graph);
    let room = Room {
        steps: &mut blank(needs.steps),
        views: &mut blank(needs.steps),
        instructions: &mut blank(needs.instructions),
        buffers: &mut blank(needs.nodes),
        outputs: &mut blank(needs.outputs),
        records: &mut blank(needs.nodes - usize::from(is_cramped)),
        order: &mut blank(needs.nodes),
        blocks: &mut blank(needs.nodes),
        planner: &mut blank(needs.nodes),
    };
    let mut outputs = graph.outputs.iter().map(|&it| graph.nodes[it as usize]);
    let is_sound = !is_cramped && outputs.all(|it| it.shape().has_fixed_strides());
    let plan = match graph.compile(options, terms, room) {
        Ok(plan) => plan,
        Err(error) => return assert!(!is_sound, "{error}"),
    };
    assert!(is_sound);

    let expected = symbols::evaluate(&graph, parameters);
    let results = machine::run(&plan, terms, parameters, &expected);
    for (result, &output) in results.iter().zip(graph.outputs) {
        let expected = &expected[output as usize].values;
        assert_eq!(result[..expected.len()], *expected, "{graph:#?}");
    }

    let label = String::from_utf8_lossy(&bytes[..bytes.len().min(8)]);
    for plan in [None, Some(plan)].into_iter().filter(|_| is_drawn) {
        let name = &|_| &*label;
        let text = Drawing { graph, plan, name }.to_string();
        let quotes = text.replace("\\\\", "").replace("\\\"", "");
        assert!(quotes.lines().all(|it| it.matches('"').count() % 2 == 0));
    }
});
