//! Errors come from the call that causes them, and say what is wrong.

use std::fmt::Debug;
use std::rc::Rc;

use tensorway::DType::{F32, I32, U8};
use tensorway::flow::Place;
use tensorway::graph::{Graph, Size, parameter, sizes};
use tensorway::{Flow, Tensor};
use tensorway_graph_conformance::{Outcome, memory};

#[track_caller]
fn refused(outcome: Outcome<impl Debug>, cause: &str) {
    let words = outcome.expect_err(cause).to_string();
    assert!(words.contains(cause), "{words}");
}

#[test]
fn an_op_refuses_what_does_not_suit_it() -> Outcome {
    let (flow, other) = (Flow::new()?, Flow::new()?);
    let x = flow.full(Place::HOST, F32, &[2, 3], 1.0)?;
    let (whole, length) = (x.cast(I32)?, parameter(0, 2)?);
    refused(
        x.matmul(&x),
        "matmul of f32[2, 3] and f32[2, 3]: the inner dimensions differ",
    );
    refused(x.add(&x.transpose()?), "do not broadcast");
    refused(x.add(&whole), "the dtypes differ");
    refused(
        x.add(&flow.input(Place(1), F32, &[3])?),
        "different devices",
    );
    refused(x.add(&other.scalar(1.0_f32)?), "flow");
    refused(x.cast(U8), "graphs take f32");
    refused(whole.exp(), "it takes f32");
    refused(whole.add(0.5), "not one of that dtype");
    refused(x.sum(2), "no such axis");
    refused(x.slice(1, 2, 2), "slice: 2..4 is not within 0..3");
    refused(x.slice(1, 0, 0)?.max(1), "max: 0..1 is not within 0..0");
    refused(x.write(0, 1, &x), "write: 1..3 is not within 0..2");
    refused(x.reshape(&[4]), "the numbers of elements differ");
    refused(
        x.slice(0, 0, length)?.reshape(&[6]),
        "cannot be split or merged",
    );
    refused(x.permute(&[0, 0]), "each axis must be named once");
    refused(x.broadcast(&[u64::MAX, 2, 3]), "too large");
    refused(x.rope(1e4, 0), "fixed and even");
    refused(x.gather(0, &x), "indices are i32 or u32");
    refused(
        Tensor::concat(0, &[&x, &x.transpose()?]),
        "besides the axis",
    );
    refused(
        flow.input(Place::HOST, F32, &sizes![2, length]),
        "outermost",
    );
    refused(parameter(4, 1), "no parameter 4");
    assert_eq!(x.sum(0)?.as_slice::<f32>()?, [2.0; 3]);
    Ok(())
}

#[test]
fn what_cannot_be_compiled_is_an_error() -> Outcome {
    let flow = Flow::new()?;
    let (x, real) = (
        flow.input(Place::HOST, F32, &[2, 2])?,
        flow.scalar(1.0_f32)?,
    );
    let compile = |input, output: Tensor| {
        Graph::builder()
            .inputs([input])
            .outputs([&output])
            .compile()
    };
    refused(x.neg()?.wait(), "the stand-in f32[2, 2] has no value");
    refused(compile(&real, real.neg()?), "no stand-in");
    refused(compile(&x, x.slice(1, 0, parameter(0, 2)?)?), "outermost");
    refused(
        compile(&x, flow.custom(Rc::new(()), &[&x], x.shape()?)?),
        "not a `CpuOp`",
    );
    refused(
        flow.full(Place(1), F32, &[1], 0.0)?.wait(),
        "device 1 has no back end",
    );
    refused(
        Graph::builder().state(&real, &x).compile(),
        "would become f32[2, 2]",
    );
    let part = x.slice(0, 0, parameter(0, 2)?)?;
    let total = part.sum(0)?;
    refused(part.wait(), "has no value");
    refused(compile(&x, total), "has no value");
    refused(Graph::builder().compile(), "needs an output");
    Ok(())
}

#[test]
fn a_refused_run_changes_nothing() -> Outcome {
    let flow = Flow::new()?;
    let mut graph = memory::decoder(&flow, Place::HOST, 1, 16)?;
    let token = flow.tensor(&[1, 32], &[1.0_f32; 32])?;
    let mut run = |parameters: &[u32]| graph.run_list([token.clone()], parameters);
    refused(run(&[16, 1]), "17 is not within 0..16");
    refused(run(&[0, 9]), "0..9 is not within 0..8");
    refused(
        run(&[0, 2]),
        "input 0 must be f32[2, 32], and is f32[1, 32]",
    );
    refused(run(&[0]), "takes 2 parameters");
    run(&[0, 1])?[0].wait()
}

#[test]
fn sizes_that_pass_below_zero_or_overflow_are_exact_or_refused() -> Outcome {
    let flow = Flow::new()?;
    let below = Size::from(1) - 2;
    let x = flow.full(Place::HOST, F32, &sizes![2, below + 3], 1.0)?;
    assert_eq!(x.as_slice::<f32>()?, [1.0; 4]);
    refused(x.slice(0, 0, 0)?.reshape(&[below]), "0..-1 is not within");
    let part = flow.input(Place::HOST, F32, &[parameter(0, 1)?])?;
    let doubled = (0..16).try_fold(part, |it, _| Tensor::concat(0, &[&it, &it]));
    refused(doubled, "one parameter too many times");
    Ok(())
}
