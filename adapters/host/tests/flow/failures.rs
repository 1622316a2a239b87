//! What fails, what is skipped, and what goes on.

use super::*;

#[test]
fn a_failed_input_skips_the_kernel_and_fails_results_and_chain_with_the_first_cause() -> Outcome {
    let (flow, runs) = (Flow::new()?, Rc::default());
    let ((a, mut first), (b, mut second)) = (flow.placeholder()?, flow.placeholder()?);
    let mut chain = flow.chain()?;
    let [sum] = flow.dispatch_in_order(Order::Effect(&mut chain), counted_sum(&runs), [a, b])?;
    second.fail(Failure::new("the first cause").with_code(5));
    assert!(!sum.is_pending(), "it does not wait for the other input");
    first.fail("another cause");
    let [later] = flow.dispatch_in_order(
        Order::After(&chain),
        counted_sum(&runs),
        [flow.scalar(1_u32)?],
    )?;
    for failure in [sum.meta().err(), chain.wait().err(), later.failure()] {
        assert_eq!(
            failure.map(|it| (it.to_string(), it.code())),
            Some(("the first cause".into(), 5))
        );
    }
    assert_eq!((runs.get(), Rc::strong_count(&runs)), (0, 1));
    Ok(())
}

#[test]
fn a_shape_error_fails_the_results_before_any_data_exists() -> Outcome {
    let (flow, runs) = (Flow::new()?, Rc::default());
    let (x, promise) = flow.placeholder()?;
    let [sum] = flow.dispatch(counted_sum(&runs), [flow.scalar(1_u32)?, x.clone()])?;
    promise.describe(Meta::new(DType::F16, &[2, 3])?)?;
    assert_eq!(
        why(&sum),
        "op `sum`: expected a tensor of u32[], and got f16[2, 3]"
    );
    assert!(x.is_pending() && runs.get() == 0);
    Ok(())
}

#[test]
fn results_fail_one_by_one() -> Outcome {
    let flow = Flow::new()?;
    let op = kernel("mixed", |inputs, results| {
        results[0].update::<u32>(&mut inputs[0])?;
        results[1].fail("no good");
        Ok(())
    });
    let [good, bad, forgotten] = flow.dispatch(op, [flow.scalar(1_u32)?])?;
    assert_eq!(
        (good.item::<u32>()?, &*why(&bad)),
        (1, "op `mixed`: no good")
    );
    assert_eq!(why(&forgotten), "op `mixed`: the result was given no data");
    Ok(())
}

#[test]
fn a_panic_fails_its_own_results_and_nothing_else() -> Outcome {
    let flow = Flow::new()?;
    let in_kernel = kernel("broken", |inputs, results| {
        results[0].update::<u32>(&mut inputs[0])?[0] = 0;
        panic!("halfway")
    });
    let in_shapes = in_kernel.with_shapes(|_, _| panic!("early"));
    let (pending, promise) = flow.placeholder()?;
    let mut checks = Vec::new();
    for x in [flow.scalar(1_u32)?, pending] {
        let failed = [x.clone().apply(in_kernel)?, x.clone().apply(in_shapes)?];
        checks.push((failed, x.apply(add(1))?));
    }
    promise.fulfil(flow.scalar(1_u32)?);
    for ([late, early], other) in checks {
        assert_eq!(why(&late), "op `broken`: panicked: halfway");
        assert_eq!(why(&early), "op `broken`: panicked: early");
        assert_eq!(other.item::<u32>()?, 2);
    }
    assert_eq!(flow.usage().slots.values, 0);
    Ok(())
}

#[test]
fn cancelling_fails_what_has_not_started_even_if_its_input_never_comes() -> Outcome {
    let (flow, runs) = (Flow::new()?, Rc::default());
    let (never, promise) = flow.placeholder()?;
    let [cancelled] = flow.dispatch(counted_sum(&runs), [never.clone()])?;
    let (dependent, sibling) = (
        cancelled.clone().apply(add(1))?,
        never.clone().apply(add(1))?,
    );
    cancelled.cancel();
    assert!(is_cancelled(&dependent) && sibling.is_pending() && never.is_pending());
    assert_eq!(flow.usage().slots.inputs, 1);
    flow.cancel();
    promise.fulfil(flow.scalar(1_u32)?);
    assert!(is_cancelled(&sibling) && is_cancelled(&never) && runs.get() == 0);
    assert_eq!(flow.scalar(1_u32)?.apply(add(1))?.item::<u32>()?, 2);
    Ok(())
}

#[test]
fn dropping_a_flow_frees_an_op_that_holds_its_tensors_and_leaves_ready_ones_usable() -> Outcome {
    let (flow, token) = (Flow::new()?, Rc::new(()));
    let (ready, (never, _promise)) = (flow.scalar(1_u32)?, flow.placeholder()?);
    let held = (Rc::clone(&token), ready.clone());
    let pending = never.apply(kernel("holder", move |_, _| {
        held.1.wait().map(|()| drop(held))
    }))?;
    drop(flow);
    assert!(is_cancelled(&pending) && Rc::strong_count(&token) == 1);
    assert_eq!(ready.apply(add(1))?.item::<u32>()?, 2);
    Ok(())
}

#[test]
fn a_wait_that_nothing_could_end_says_so_and_a_dropped_promise_fails_its_tensor() -> Outcome {
    let flow = Flow::new()?;
    let (x, promise) = flow.placeholder()?;
    let result = x.apply(add(1))?;
    assert!(why(&result).contains("a placeholder waits for its promise") && result.is_pending());
    drop(promise);
    assert_eq!(
        result.failure().and_then(|it| it.error()),
        Some(Error::Unfulfilled)
    );
    Ok(())
}

#[test]
fn misuse_is_an_error_that_names_it() -> Outcome {
    let (flow, other) = (Flow::new()?, Flow::new()?);
    let words = |outcome: Result<Tensor, Failure>| outcome.expect_err("it is refused").to_string();
    assert!(words(flow.tensor(&[3], &[1_u8])).contains("give 3 bytes"));
    assert!(words(flow.tensor(&[1; 9], &[1_u8])).contains("9 dimensions"));
    let huge = flow.allocate(&Meta::new(DType::F64, &[u64::MAX, 2])?);
    assert!(huge.is_err_and(|it| it.to_string().contains("too large")));
    let x = flow.scalar(1.0_f32)?;
    assert_eq!(
        why(&x.clone().apply(add(1))?),
        "op `add`: a tensor of f32[] was used as u32"
    );
    assert_eq!(
        other.dispatch::<1, 1>(add(1), [x.clone()]).err(),
        Some(Error::OtherFlow)
    );
    assert_eq!(
        flow.send((Peer::from_bits(0), 0), x).err(),
        Some(Error::NoEndpoint)
    );
    assert_eq!(flow.usage().slots.values, 0);
    Ok(())
}

#[test]
fn an_update_refuses_a_tensor_of_another_flow_that_it_could_copy() -> Outcome {
    let (flow, other) = (Flow::new()?, Flow::new()?);
    let foreign = other.scalar(1_u32)?;
    let stray = kernel("stray", move |_, results| {
        results[0].update::<u32>(&mut foreign.clone()).map(drop)
    });
    let result = flow.scalar(2_u32)?.apply(stray.with_shapes(same_shape))?;
    assert!(why(&result).contains("belongs to another flow"));
    Ok(())
}
