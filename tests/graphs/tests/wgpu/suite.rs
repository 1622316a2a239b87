//! What every back end has to do.

use tensorway_graph_conformance::{kernels, memory, random};

use super::*;

fn passes(scenario: fn(&Flow, Place) -> Outcome) -> Outcome {
    with_both_tunings(|gpu| scenario(&gpu.flow, gpu.place))
}

/// Each tuning has its own seeds. They are few, since nearly every step compiles a shader.
#[test]
fn random_graphs_agree_with_the_reference() -> Outcome {
    let count = std::env::var("WGPU_GRAPH_SEEDS").map_or(6, |it| it.parse().expect("a count"));
    TUNINGS.into_iter().zip(0..).try_for_each(|(tuning, part)| {
        with_device(Limits::default(), Some(tuning), |gpu| {
            let seeds = part * count..(part + 1) * count;
            let findings = random::graphs_agree_with_the_reference(&gpu.flow, gpu.place, seeds)?;
            assert!(findings.ops.len() >= 25, "{findings:?}");
            Ok(())
        })
    })
}

/// With one tuning, since it is slow, and `products_agree_in_every_tiling` tries both.
#[test]
fn products_are_right_in_every_orientation_and_dtype() -> Outcome {
    with_gpu(|gpu| kernels::products_are_right_in_every_orientation_and_dtype(&gpu.flow, gpu.place))
}

#[test]
fn long_rows_are_right() -> Outcome {
    passes(kernels::long_rows_are_right)
}

#[test]
fn extremes_are_right() -> Outcome {
    passes(kernels::extremes_are_right)
}

#[test]
fn infinities_mask_and_scaled_scores_do_not_overflow() -> Outcome {
    passes(kernels::infinities_mask_and_scaled_scores_do_not_overflow)
}

#[test]
fn lengths_run_from_zero_to_their_bound() -> Outcome {
    passes(kernels::lengths_run_from_zero_to_their_bound)
}

#[test]
fn a_bad_index_fails_its_run() -> Outcome {
    passes(kernels::a_bad_index_fails_its_run)
}

#[test]
fn an_input_is_overwritten_only_if_nothing_else_sees_it() -> Outcome {
    passes(memory::an_input_is_overwritten_only_if_nothing_else_sees_it)
}

#[test]
fn a_chain_fuses_and_reuses_its_memory() -> Outcome {
    passes(memory::a_chain_fuses_and_reuses_its_memory)
}

#[test]
fn one_graph_serves_the_prompt_and_each_token() -> Outcome {
    passes(memory::one_graph_serves_the_prompt_and_each_token)
}

#[test]
fn a_debug_run_reads_back_every_op() -> Outcome {
    passes(memory::a_debug_run_reads_back_every_op)
}
