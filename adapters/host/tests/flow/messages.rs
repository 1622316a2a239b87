//! Receives as values and sends as ops.

use tensorway::{Cause, Description, Endpoint, Outgoing, Pattern};

use super::*;

#[test]
fn shapes_are_checked_and_buffers_chosen_before_the_bytes_arrive() -> Outcome {
    let mut pair = support::Pair::new(support::config())?;
    let (flow, runs) = (Flow::on(pair.server)?, Rc::default());
    let (weights, input) = (
        flow.tensor(&[2], &[0_u32; 2])?,
        flow.receive((pair.to_client, 0))?,
    );
    let [mismatched] = flow.dispatch(counted_sum(&runs), [input.clone(), weights])?;
    let copy = kernel("copy", |inputs, results| {
        results[0].bytes()?.copy_from_slice(inputs[0].as_bytes()?);
        Ok(())
    });
    let result = input.clone().apply(copy.with_shapes(|inputs, results| {
        same_shape(inputs, results).and_then(|()| results.allocate(0))
    }))?;
    let (before, shape) = (flow.usage().allocations, [3, LARGE as u64 / 12]);
    let description = Description::tensor(DType::U32, &shape)?;
    // A link moves a claimed message only in a later poll, and here the sender does not even do that.
    let to = Outgoing::new(pair.to_server, 0).described(&description);
    let mut send = pair.client.post_send(to, vec![7_u32; LARGE / 4])?;

    assert_eq!(result.meta_until(soon())?.shape(), shape);
    assert!(why(&mismatched).contains("expected a tensor of u32[3, 25000]"));
    assert!(input.is_pending() && flow.usage().allocations == before + 2);

    while result.is_pending() {
        _ = (pair.client.poll(), flow.poll());
    }
    assert!(result.as_slice::<u32>()?.iter().all(|&it| it == 7));
    assert_eq!(flow.usage().allocations, before + 2);
    pair.client.wait_until(&mut send, soon())?.result()?;
    Ok(())
}

#[test]
fn a_failure_goes_to_a_peer_and_back_with_its_cause_and_the_stream_stays_in_step() -> Outcome {
    let [(first, to_second), (second, to_first)] = pair()?;
    let (mut promises, mut results) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let (x, promise) = first.placeholder()?;
        let _ = first.send((to_second, 0), x)?;
        let _ = second.send((to_first, 0), second.receive((to_first, 0))?.apply(add(1))?)?;
        results.push(first.receive((to_second, 0))?);
        promises.push(promise);
    }
    let bad = kernel("check", |_, _| {
        Err(Failure::new("é".repeat(400)).with_code(9))
    });
    for input in [
        first.scalar(30_u32)?,
        first.scalar(20_u32)?.apply(bad)?,
        first.scalar(10_u32)?,
    ] {
        promises.pop().expect("there are three").fulfil(input);
        settle(&[&first, &second]);
    }
    assert_eq!(
        (results[0].item::<u32>()?, results[2].item::<u32>()?),
        (11, 31)
    );
    let failure = results[1].wait().expect_err("it was bad");
    assert_eq!((failure.code(), failure.reporter()), (9, Some(to_second)));
    let words = format!("{to_second} reported: op `check`: {}", "é".repeat(250));
    assert_eq!(failure.to_string(), words);
    Ok(())
}

#[test]
fn a_peer_with_no_flow_sees_described_messages_and_its_plain_ones_become_tensors() -> Outcome {
    let mut pair = support::Pair::new(support::config())?;
    let (flow, name) = (Flow::on(pair.server)?, Description::default().named("x")?);
    let (plain, (to, from)) = (&mut pair.client, (pair.to_server, pair.to_client));
    flow.send(
        Outgoing::new(from, 1).described(&name),
        flow.tensor(&[1, 2], &[1_i16, 2])?,
    )?
    .wait()?;
    assert!(
        flow.send((from, 2), flow.scalar(0_f32)?.apply(add(1))?)?
            .wait()
            .is_err()
    );
    let (good, bad) = (
        plain.claim_until((to, 1), soon())?,
        plain.claim_until((to, 2), soon())?,
    );
    assert_eq!(
        good.description,
        Description::tensor(DType::I16, &[1, 2])?.named("x")?
    );
    assert_eq!((bad.status.failure, bad.status.length), (Some(0), 0));
    assert_eq!(
        bad.description.name(),
        Some("op `add`: a tensor of f32[] was used as u32")
    );

    plain.send(Outgoing::new(to, 5).described(&name), &[1_u8, 2])?;
    (0..2).try_for_each(|_| plain.send((to, 6), &[3_u32]))?;
    plain.send::<u8>(Outgoing::new(to, 6).failed(4), &[])?;
    let bytes = flow.receive(Pattern::ANY)?;
    assert_eq!(bytes.as_slice::<u8>()?, [1, 2]);
    assert_eq!(
        (bytes.status().map(|it| it.tag), bytes.header()),
        (Some(5), Some(b"x".into()))
    );
    let expect = |dtype| flow.receive_as(Meta::scalar(dtype), (from, 6));
    assert_eq!(expect(DType::U32)?.item::<u32>()?, 3);
    assert_eq!(
        why(&expect(DType::U64)?),
        "expected a tensor of u64[], and got u8[4]"
    );
    assert_eq!(
        why(&expect(DType::U32)?),
        format!("{from} reported a failure with code 4")
    );
    Ok(())
}

#[test]
fn a_cancelled_send_tells_its_peer_and_a_cancelled_receive_leaves_its_message() -> Outcome {
    let [(first, to_second), (second, to_first)] = pair()?;
    let ((never, _promise), withdrawn) = (first.placeholder()?, second.receive((to_first, 0))?);
    withdrawn.cancel();
    first.send((to_second, 0), never)?.cancel();
    first.send((to_second, 0), first.scalar(1_u32)?)?.wait()?;
    assert!(is_cancelled(&withdrawn));
    assert!(why(&second.receive((to_first, 0))?).ends_with("reported: the request was cancelled"));
    assert_eq!(second.receive((to_first, 0))?.item::<u32>()?, 1);
    Ok(())
}

#[test]
fn a_lost_peer_fails_its_tensors_and_only_ends_a_wait_on_any_source() -> Outcome {
    let [(flow, peer), (other, to_flow)] = pair()?;
    let (result, any) = (
        flow.receive((peer, 0))?.apply(add(1))?,
        flow.receive(Pattern::ANY.tag(1))?,
    );
    other
        .with_endpoint(|endpoint| endpoint.disconnect(to_flow))
        .transpose()?;
    let lost = Some(Error::PeerLost {
        peer,
        cause: Cause::HungUp,
    });
    for tensor in [&any, &result, &flow.receive((peer, 0))?] {
        assert_eq!(
            tensor.wait_until(soon()).err().and_then(|it| it.error()),
            lost
        );
    }
    assert!(any.is_pending());
    assert_eq!(
        flow.send((peer, 0), flow.scalar(1_u8)?)?
            .wait()
            .err()
            .and_then(|it| it.error()),
        lost
    );
    Ok(())
}

#[test]
fn sends_wait_for_room_in_the_endpoint() -> Outcome {
    let [(first, to_second), (second, to_first)] = pair()?;
    // Far more than the endpoint's descriptions and the peer's credit.
    let sends = (0..200_u32).map(|it| Ok(first.send((to_second, 0), first.scalar(it)?)?));
    let all = first.join(sends.collect::<Result<Vec<_>, Failure>>()?)?;
    assert!(
        first
            .pending()
            .iter()
            .any(|it| it.waits_for.contains("request slot"))
    );
    for expected in 0..200 {
        let received = second.receive((to_first, 0))?;
        while received.is_pending() {
            settle(&[&first, &second]);
        }
        assert_eq!(received.item::<u32>()?, expected);
    }
    Ok(all.wait_until(soon())?)
}

#[test]
fn closing_finishes_the_work_that_was_dispatched_or_says_that_it_could_not() -> Outcome {
    let pair = support::Pair::new(support::config())?;
    let (server, to_client) = (pair.server, pair.to_client);
    let stage = std::thread::spawn(move || {
        let flow = Flow::on(server)?;
        let _unused = flow.receive((to_client, 9))?;
        let _ = flow.send((to_client, 0), flow.receive((to_client, 0))?.apply(add(1))?)?;
        flow.close()
    });
    let flow = Flow::on(pair.client)?;
    let _ = flow.send((pair.to_server, 0), flow.scalar(1_u32)?)?;
    assert_eq!(flow.receive((pair.to_server, 0))?.item::<u32>()?, 2);
    flow.close()?;
    stage.join().expect("it does not panic")?;

    let mut config = support::config();
    config.close_timeout = std::time::Duration::from_millis(10);
    let flow = Flow::on(Endpoint::new(config)?)?;
    let result = flow.receive((flow.peer(0), 0))?.apply(add(1))?;
    assert!(
        flow.close()
            .is_err_and(|it| it.to_string().contains("did not end in time"))
    );
    assert!(is_cancelled(&result));
    Ok(())
}

#[test]
fn a_close_that_the_peer_never_answers_is_undelivered() -> Outcome {
    let mut config = support::config();
    config.close_timeout = std::time::Duration::from_millis(10);
    let pair = support::Pair::new(config)?;
    let flow = Flow::on(pair.client)?;
    flow.send((pair.to_server, 0), flow.scalar(1_u32)?)?
        .wait()?;
    assert!(flow.close().is_err_and(|it| it.is_undelivered()));
    Ok(())
}

#[test]
fn a_send_that_is_cancelled_behind_another_sends_the_failure() -> Outcome {
    let [(first, to_second), (second, to_first)] = pair()?;
    let (slow, promise) = first.placeholder()?;
    let _ = first.send((to_second, 0), slow)?;
    let behind = first.send((to_second, 0), first.scalar(2_u32)?)?;
    behind.cancel();
    promise.fulfil(first.scalar(1_u32)?);
    assert!(why(&behind.into()).contains("cancelled"));
    assert_eq!(second.receive((to_first, 0))?.item::<u32>()?, 1);
    assert!(why(&second.receive((to_first, 0))?).contains("cancelled"));
    Ok(())
}

#[test]
fn a_peers_control_characters_are_shown_as_text() -> Outcome {
    let [(first, to_second), (second, to_first)] = pair()?;
    let (failed, mut promise) = first.placeholder()?;
    promise.fail("\u{1b}[2J\r\0é");
    assert!(first.send((to_second, 0), failed)?.wait().is_err());
    assert!(why(&second.receive((to_first, 0))?).ends_with(r"reported: \u{1b}[2J\r\0é"));
    Ok(())
}

#[test]
fn a_tensor_past_the_limit_is_rejected_with_no_allocation_unless_it_is_expected() -> Outcome {
    let (mut pair, mut settings) = (support::Pair::new(support::config())?, Settings::default());
    settings.receive_bytes = 8;
    let (flow, from) = (
        Flow::with_settings(Some(pair.server), settings)?,
        (pair.to_client, 0),
    );
    for length in [9, 8, 9] {
        pair.client
            .send((pair.to_server, 0), &[1_u8; 9][..length])?;
    }
    assert!(why(&flow.receive(from)?).ends_with("receive_bytes is 8"));
    assert_eq!(flow.usage().allocations, 0);
    assert_eq!(flow.receive(from)?.as_bytes()?, [1; 8]);
    assert_eq!(
        flow.receive_as(Meta::vector(DType::U8, 9), from)?
            .as_bytes()?,
        [1; 9]
    );
    Ok(())
}

#[test]
fn receives_that_are_posted_ahead_take_any_message_whatever_came_before() -> Outcome {
    let mut pair = support::Pair::new(support::config())?;
    let (flow, from) = (Flow::on(pair.server)?, (pair.to_client, 0));
    let mut pass = |tensor: Tensor, shape: Option<&[u64]>, elements: &[u32]| {
        let description = shape.map(|it| Description::tensor(DType::U32, it)?.named("x"));
        let (description, mut to) = (description.transpose()?, Outgoing::new(pair.to_server, 0));
        to.description = description.as_ref();
        assert!(tensor.is_pending());
        let mut send = pair.client.post_send(to, elements.to_vec())?;
        while tensor.is_pending() {
            _ = (pair.client.poll(), flow.poll());
        }
        pair.client.wait_until(&mut send, soon())?.result()?;
        anyhow::Ok(tensor)
    };
    for (round, shape) in [
        [2, 2],
        [2, 2],
        [4, 1],
        [1, 3],
        [3, 2],
        [0, 2],
        [3, 2],
        [3, 2],
    ]
    .iter()
    .enumerate()
    {
        let elements = Vec::from_iter((0..shape[0] * shape[1]).map(|it| it as u32 + round as u32));
        let x = pass(flow.receive(from)?, Some(shape), &elements)?;
        assert_eq!(
            (x.meta()?.shape(), x.to_vec::<u32>()?),
            (&shape[..], elements)
        );
        assert_eq!(x.header().as_deref(), Some(&b"x"[..]));
    }
    let plain = pass(flow.receive(from)?, None, &[7; 6])?;
    assert_eq!(
        (plain.meta()?, plain.header()),
        (Meta::vector(DType::U8, 24), Some(Vec::new()))
    );
    assert_eq!(plain.as_bytes()?[20], 7);

    let expected = Meta::new(DType::U32, &[2, 3])?;
    let other = pass(flow.receive_as(expected, from)?, Some(&[3, 2]), &[0; 6])?;
    assert!(why(&other).contains("expected a tensor of u32[2, 3], and got u32[3, 2]"));

    drop(other);
    let allocations = flow.usage().allocations;
    for _ in 0..100 {
        let withdrawn = flow.receive(from)?;
        withdrawn.cancel();
        assert!(is_cancelled(&withdrawn));
    }
    assert_eq!(flow.usage().allocations, allocations);
    Ok(())
}
