//! Graphs on the processor, and all that is the same on every device.

mod dataflow;
mod drawings;
mod planner;
mod refusals;

use tensorway::Flow;
use tensorway::flow::Place;
use tensorway_graph_conformance::{Outcome, kernels, memory, random};

#[test]
fn random_graphs_agree_with_the_reference_and_options_change_no_bit() -> Outcome {
    let seeds = std::env::var("GRAPH_SEEDS").map_or(1000, |it| it.parse().expect("a count"));
    let findings = random::graphs_agree_with_the_reference(&Flow::new()?, Place::HOST, 0..seeds)?;
    assert!(findings.unequal.is_empty(), "{findings:?}");
    // Every op but a custom one.
    assert_eq!(findings.ops.len(), 45, "{findings:?}");
    Ok(())
}

#[test]
fn products_are_right_in_every_orientation_and_dtype() -> Outcome {
    kernels::products_are_right_in_every_orientation_and_dtype(&Flow::new()?, Place::HOST)
}

#[test]
fn long_rows_are_right() -> Outcome {
    kernels::long_rows_are_right(&Flow::new()?, Place::HOST)
}

#[test]
fn extremes_are_right() -> Outcome {
    kernels::extremes_are_right(&Flow::new()?, Place::HOST)
}

#[test]
fn infinities_mask_and_scaled_scores_do_not_overflow() -> Outcome {
    kernels::infinities_mask_and_scaled_scores_do_not_overflow(&Flow::new()?, Place::HOST)
}

#[test]
fn lengths_run_from_zero_to_their_bound() -> Outcome {
    kernels::lengths_run_from_zero_to_their_bound(&Flow::new()?, Place::HOST)
}

#[test]
fn a_bad_index_fails_its_run() -> Outcome {
    kernels::a_bad_index_fails_its_run(&Flow::new()?, Place::HOST)
}

#[test]
fn an_input_is_overwritten_only_if_nothing_else_sees_it() -> Outcome {
    memory::an_input_is_overwritten_only_if_nothing_else_sees_it(&Flow::new()?, Place::HOST)
}

#[test]
fn a_chain_fuses_and_reuses_its_memory() -> Outcome {
    memory::a_chain_fuses_and_reuses_its_memory(&Flow::new()?, Place::HOST)
}

#[test]
fn one_graph_serves_the_prompt_and_each_token() -> Outcome {
    memory::one_graph_serves_the_prompt_and_each_token(&Flow::new()?, Place::HOST)
}

#[test]
fn a_debug_run_reads_back_every_op() -> Outcome {
    memory::a_debug_run_reads_back_every_op(&Flow::new()?, Place::HOST)
}

#[test]
fn a_nan_is_not_hidden_by_a_greater_number() -> Outcome {
    let flow = Flow::new()?;
    let x = flow.tensor(&[3], &[1.0, f32::NAN, 2.0])?;
    for y in [
        x.max(0)?,
        x.maximum(5)?.sum(0)?,
        x.minimum(0)?.sum(0)?,
        x.relu()?.sum(0)?,
    ] {
        assert!(y.item::<f32>()?.is_nan());
    }
    assert_eq!(x.argmax(0)?.item::<u32>()?, 1);
    Ok(())
}
