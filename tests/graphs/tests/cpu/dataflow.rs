//! Graphs among the flow's other ops and messages.

use std::cell::Cell;
use std::rc::Rc;

use tensorway::DType::{F32, U32};
use tensorway::flow::{Meta, Place, Settings};
use tensorway::graph::{CpuOp, Graph};
use tensorway::{Endpoint, Flow, Tensor};
use tensorway_graph_conformance::{Outcome, memory};

/// A copy of `x`, as a custom op that counts its runs.
fn counted(x: &Tensor, runs: &Rc<Cell<u32>>) -> Outcome<Tensor> {
    let runs = Rc::clone(runs);
    let op = CpuOp::new(move |inputs, result| {
        runs.set(runs.get() + 1);
        result.copy_from_slice(inputs[0]);
        Ok(())
    });
    x.flow().custom(Rc::new(op), &[x], x.shape()?)
}

#[test]
fn only_what_is_needed_runs_and_what_is_held_runs_once() -> Outcome {
    let (flow, runs) = (Flow::new()?, Rc::default());
    let x = flow.tensor(&[2, 2], &[1.0_f32, 2.0, 3.0, 4.0])?;
    let (_unneeded, view) = (
        counted(&x, &runs)?,
        counted(&x.transpose()?, &runs)?.slice(0, 0, 1)?,
    );
    let y = view.neg()?;
    assert_eq!(runs.get(), 0);
    assert_eq!(y.as_slice::<f32>()?, [-1.0, -3.0]);
    assert_eq!(view.add(&y)?.as_slice::<f32>()?, [0.0, 0.0]);
    assert_eq!(runs.get(), 1);
    Ok(())
}

#[test]
fn a_resolve_is_one_op_between_a_receive_and_a_send() -> Outcome {
    let flow = Flow::on(Endpoint::join()?)?;
    let own = flow.peer(0);
    let x = flow.receive_as(Meta::vector(F32, 2), (own, 1))?;
    let y = x.add(1)?.softmax(0.0)?.sum(0)?;
    let sent = flow.send((own, 2), y)?;
    let pending = Vec::from_iter(flow.pending().iter().map(ToString::to_string));
    let ops = pending
        .iter()
        .filter(|it| it.contains(": op `graph` waits"));
    assert_eq!(ops.count(), 1, "{pending:?}");
    flow.send((own, 1), flow.tensor(&[2], &[1.0_f32, 2.0])?)?
        .wait()?;
    assert_eq!(flow.receive((own, 2))?.item::<f32>()?, 1.0);
    sent.wait()
}

#[test]
fn a_held_tensor_waits_only_for_the_inputs_that_it_needs() -> Outcome {
    let (flow, runs) = (Flow::new()?, Rc::default());
    let [(first, one), (second, two)] = [flow.placeholder()?, flow.placeholder()?];
    let meta = Meta::new(F32, &[])?;
    one.describe(meta).and(two.describe(meta))?;
    let shared = counted(&flow.scalar(1.0_f32)?, &runs)?;
    let (later, now) = (shared.add(&first)?, shared.neg()?);
    drop(shared);
    let total = later.add(&now)?.add(&second)?;
    total.demand();
    assert_eq!(now.item::<f32>()?, -1.0);
    one.fulfil(flow.scalar(10.0_f32)?);
    // As a peer would that answers what it is sent.
    two.fulfil(flow.scalar(later.item::<f32>()? * 100.0)?);
    assert_eq!((total.item::<f32>()?, runs.get()), (1110.0, 1));
    Ok(())
}

#[test]
fn a_held_tensor_does_not_fail_with_an_op_that_comes_after_it() -> Outcome {
    let flow = Flow::new()?;
    let table = flow.tensor(&[2], &[1.0_f32, 2.0])?.neg()?;
    let picked = table.gather(0, &flow.scalar(2_u32)?)?;
    assert!(picked.wait().is_err());
    assert_eq!(table.as_slice::<f32>()?, [-1.0, -2.0]);
    Ok(())
}

fn accumulator(flow: &Flow) -> Outcome<Graph> {
    let (x, total) = (
        flow.input(Place::HOST, U32, &[1])?,
        flow.tensor(&[1], &[0_u32])?,
    );
    let next = total.mul(10)?.add(&x)?;
    let builder = Graph::builder().inputs([&x]).outputs([&next]);
    builder.state(&total, &next).compile()
}

#[test]
fn runs_with_a_state_keep_their_order_whichever_input_comes_first() -> Outcome {
    let flow = Flow::new()?;
    let (mut graph, (late, promise)) = (accumulator(&flow)?, flow.placeholder()?);
    let [first] = graph.run([late], &[])?;
    let between = graph.state(0)?;
    let [second] = graph.run([flow.tensor(&[1], &[2_u32])?], &[])?;
    assert!(second.is_pending());
    promise.fulfil(flow.tensor(&[1], &[1_u32])?);
    assert_eq!(second.item::<u32>()?, 12);
    assert_eq!([first.item::<u32>()?, between.item()?], [1, 1]);
    Ok(())
}

#[test]
fn a_failed_run_fails_later_ones_until_a_restart() -> Outcome {
    let flow = Flow::new()?;
    let (mut graph, (late, promise)) = (accumulator(&flow)?, flow.placeholder()?);
    let number = |it: u32| flow.tensor(&[1], &[it]);
    let ([_], [later]) = (graph.run([late], &[])?, graph.run([number(1)?], &[])?);
    promise.fulfil(flow.scalar(1.0_f32)?);
    let words = later.wait().expect_err("the run before failed").to_string();
    assert_eq!(words, "op `graph`: input 0 must be u32[1], and is f32[]");
    graph.restart([number(4)?])?;
    let [total] = graph.run([number(2)?], &[])?;
    assert_eq!(total.item::<u32>()?, 42);
    Ok(())
}

#[test]
fn decoding_allocates_nothing_also_when_its_input_is_pending() -> Outcome {
    let flow = Flow::new()?;
    let mut graph = memory::decoder(&flow, Place::HOST, 3, 16)?;
    let mut decode = |position| -> Outcome {
        let (token, promise) = flow.placeholder()?;
        let [output] = graph.run([token], &[position, 1])?;
        promise.fulfil(flow.tensor(&[1, 32], &[0.5_f32; 32])?);
        output.wait()
    };
    (0..3).try_for_each(&mut decode)?;
    let counts = allocation_counter::measure(|| (3..16).try_for_each(&mut decode).unwrap());
    assert_eq!(counts.count_total, 0);
    Ok(())
}

#[test]
fn a_long_chain_is_recorded_dropped_and_resolved_on_a_small_stack() {
    let deep = || -> Outcome<i32> {
        let mut settings = Settings::default();
        settings.capacity.values = 1 << 20;
        let flow = Flow::with_settings(None, settings)?;
        let chain = |ops| (0..ops).try_fold(flow.scalar(7)?, |it, _| it.neg());
        drop(chain(1_000_000)?);
        chain(100_001)?.item()
    };
    let thread = std::thread::Builder::new().stack_size(256 << 10);
    assert_eq!(thread.spawn(deep).unwrap().join().unwrap(), Ok(-7));
}
