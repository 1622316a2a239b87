//! The dataflow, through `Flow` and `Tensor`.

mod depth;
mod devices;
#[path = "../support/example.rs"]
mod example;
mod failures;
mod later;
mod memory;
mod messages;
mod ops;
mod stages;
#[expect(dead_code, reason = "a flow finishes its own requests")]
#[path = "../support/mod.rs"]
mod support;

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use tensorway::flow::{Capacity, Failure, Op, Order, Settings, kernel, same_shape};
use tensorway::{DType, Error, Flow, Peer, Tensor, flow::Meta};

use support::{LARGE, Outcome, soon};

/// Adds to each element, in place where it can.
fn add(amount: u32) -> impl Op + Copy {
    let op = kernel("add", move |inputs, results| {
        let elements = results[0].update::<u32>(&mut inputs[0])?;
        elements.iter_mut().for_each(|it| *it += amount);
        Ok(())
    });
    op.with_shapes(same_shape)
}

/// Adds scalars, and counts how often it has run.
fn counted_sum(runs: &Rc<Cell<u32>>) -> impl Op {
    let runs = Rc::clone(runs);
    let op = kernel("sum", move |inputs, results| {
        runs.update(|count| count + 1);
        let sum = inputs
            .iter()
            .map(Tensor::item::<u32>)
            .sum::<Result<_, _>>()?;
        results[0].elements::<u32>().map(|it| it[0] = sum)
    });
    op.with_shapes(same_shape)
}

fn flow_with(change: impl FnOnce(&mut Capacity)) -> Result<Flow, Failure> {
    let mut settings = Settings::default();
    change(&mut settings.capacity);
    Flow::with_settings(None, settings)
}

/// Why a tensor fails, in words.
fn why(tensor: &Tensor) -> String {
    tensor.wait_until(soon()).expect_err("it fails").to_string()
}

fn is_cancelled(tensor: &Tensor) -> bool {
    tensor.failure().and_then(|it| it.error()) == Some(Error::Cancelled)
}

/// Two connected flows, each with what it calls the other.
fn pair() -> anyhow::Result<[(Flow, Peer); 2]> {
    let pair = support::Pair::new(support::config())?;
    let client = (Flow::on(pair.client)?, pair.to_server);
    Ok([client, (Flow::on(pair.server)?, pair.to_client)])
}

fn settle(flows: &[&Flow]) {
    while flows.iter().filter(|flow| flow.poll()).count() > 0 {}
}
