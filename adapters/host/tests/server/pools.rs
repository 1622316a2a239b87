//! Leases of one pool, and one set of weights for many peers.

use std::collections::HashSet;
use std::sync::Arc;

use tensorway::{
    Address, Endpoint, Error, Event, Lease, LeaseError, Mappable, Memory, Method, Pool,
};

use crate::Handles;
use crate::support::{LARGE, Outcome, Pair, config, next_event};

const LAYERS: usize = 6;
const PAGE_LEN: usize = 1024;

fn pool(pages: usize) -> Pool<u32> {
    Pool::new(LAYERS, pages, PAGE_LEN).unwrap()
}

/// Each page of a message, with a value that no other page of any message has.
fn marks(message: usize, pages: usize) -> impl Iterator<Item = (usize, usize, u32)> {
    (0..LAYERS * pages).map(move |at| (at / pages, at % pages, (message << 16 | at) as u32))
}

fn marked(pool: &Pool<u32>, message: usize, pages: usize) -> Lease<u32> {
    let mut lease = pool.lease(pages).unwrap();
    marks(message, pages).for_each(|(layer, index, mark)| lease.page_mut(layer, index).fill(mark));
    lease
}

fn is_marked(lease: &Lease<u32>, message: usize) -> bool {
    marks(message, lease.pages().len())
        .all(|(layer, index, mark)| lease.page(layer, index) == [mark; PAGE_LEN])
}

#[test]
fn many_receives_at_once_land_in_disjoint_pages() -> Outcome {
    let (mut pair, source, target) = (Pair::new(config())?, pool(276), pool(276));
    // Single pages that come back in any order leave no two neighbours in a later lease.
    let mut singles = (0..276)
        .map(|_| target.lease(1))
        .collect::<Result<Vec<_>, _>>()?;
    fastrand::Rng::with_seed(1).shuffle(&mut singles);
    drop(singles);

    let mut requests = Vec::new();
    for message in 0..24 {
        let (tag, lease) = (message as u64, marked(&source, message, message));
        let receive = pair
            .server
            .post_receive((pair.to_client, tag), target.lease(message)?)?;
        requests.push((
            pair.client.post_send((pair.to_server, tag), lease)?,
            receive,
        ));
    }
    assert_eq!(target.free_pages(), 0);
    let mut leases = Vec::new();
    for (send, receive) in requests {
        leases.push(pair.finish(send, receive)?.1.into_result()?.0);
    }
    assert!(
        leases
            .iter()
            .zip(0..)
            .all(|(lease, message)| is_marked(lease, message))
    );
    let pages: HashSet<_> = leases.iter().flat_map(Lease::pages).collect();
    assert_eq!(pages.len(), 276);
    drop(leases);
    assert_eq!((source.free_pages(), target.free_pages()), (276, 276));
    Ok(())
}

#[test]
fn an_exhausted_pool_refuses_until_a_lease_is_dropped() -> Outcome {
    let pool = pool(8);
    let lease = pool.lease(5)?;
    assert!(matches!(
        pool.lease(4),
        Err(LeaseError::Exhausted { wanted: 4, free: 3 })
    ));
    assert_eq!(pool.free_pages(), 3);
    drop(lease);
    assert_eq!(pool.lease(8)?.pages().len(), 8);
    Ok(())
}

#[test]
fn chosen_pages_are_leased_in_order_or_not_at_all() -> Outcome {
    let pool = pool(8);
    let lease = pool.lease_pages(&[6, 1, 3])?;
    assert_eq!(lease.pages(), [6, 1, 3]);
    for (pages, culprit) in [
        ([0, 1], 1),
        ([2, 2], 2),
        ([4, 8], 8),
        ([5, u64::MAX], u64::MAX),
    ] {
        let refusal = pool.lease_pages(&pages);
        assert!(matches!(refusal, Err(LeaseError::Unavailable(page)) if page == culprit));
    }
    let mut rest = pool.lease(5)?.pages().to_vec();
    rest.sort();
    assert_eq!(rest, [0, 2, 4, 5, 7]);
    Ok(())
}

#[test]
fn a_pool_of_nothing_or_of_too_much_is_refused() {
    for [layers, pages, page_len] in [[0, 1, 1], [1, 0, 1], [1, 1, 0], [2, usize::MAX, 2]] {
        assert!(Pool::<u32>::new(layers, pages, page_len).is_err());
    }
}

#[test]
fn threads_never_lease_the_same_page() {
    let pool = &pool(16);
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || {
                for round in 0..300 {
                    let lease = marked(pool, thread, round % 5);
                    std::thread::yield_now();
                    assert!(is_marked(&lease, thread));
                }
            });
        }
    });
    assert_eq!(pool.free_pages(), 16);
}

#[test]
fn leasing_and_transferring_allocate_nothing() -> Outcome {
    let (handles, source, target) = (Handles::new()?, pool(64), pool(64));
    let exchange = |pages| -> Outcome {
        let mut receive = handles
            .server
            .receive(handles.to_client, target.lease(pages)?)?;
        let mut send = handles
            .client
            .send((handles.to_server, 0), marked(&source, 1, pages))?;
        while handles.client.lock().poll() | handles.server.lock().poll() {}
        send.wait()?.result()?;
        assert!(is_marked(&receive.wait()?.into_result()?.0, 1));
        Ok(())
    };
    exchange(64)?;
    let counted = allocation_counter::measure(|| (0..=64).try_for_each(exchange).unwrap());
    assert_eq!(counted.count_total, 0);
    Ok(())
}

/// Has four workers take `weights` while their sender makes no call, so that they can only have
/// read them in place.
fn fan_out<M: Memory + Sync>(weights: Arc<M>, expected: &[u32]) -> Outcome
where
    Arc<M>: Memory,
{
    let (mut roomy, address) = (config(), Address::random());
    roomy.limits.peers = 5;
    let mut trainer = Endpoint::new(roomy)?;
    trainer.listen(&address)?;
    let mut workers = Vec::new();
    for _ in 0..4 {
        let mut worker = Endpoint::new(config())?;
        let to_trainer = worker.start_connect(&address)?;
        let Event::Joined(peer) = next_event(&mut trainer, &mut worker) else {
            panic!("a worker did not join");
        };
        next_event(&mut worker, &mut trainer);
        let receive = worker.post_receive(to_trainer, Mappable::<u32>::zeroed(expected.len())?)?;
        workers.push((worker, receive, peer));
    }
    trainer.poll();
    let mut sends = Vec::with_capacity(4);
    let counted = allocation_counter::measure(|| {
        let post = |&(_, _, peer)| trainer.post_send((peer, 0), Arc::clone(&weights)).ok();
        sends.extend(workers.iter().filter_map(post));
    });
    assert_eq!((counted.count_total, Arc::strong_count(&weights)), (0, 5));
    for (worker, receive, _) in &mut workers {
        let (copy, status) = worker.wait_until(receive, crate::soon())?.into_result()?;
        assert!(status.method == Method::Shared && *copy == *expected);
    }
    for send in &mut sends {
        trainer.wait_until(send, crate::soon())?.result()?;
    }
    assert_eq!(Arc::strong_count(&weights), 1);
    let refused = trainer.post_receive(trainer.me(), weights).err();
    assert_eq!(refused.map(|it| it.reason), Some(Error::ReadOnly));
    Ok(())
}

#[test]
fn one_set_of_weights_goes_to_four_workers_at_once() -> Outcome {
    let weights: Vec<u32> = (0..LARGE as u32).collect();
    fan_out(Arc::new(Mappable::from_slice(&weights)?), &weights)
}

#[test]
fn one_lease_goes_to_four_workers_at_once() -> Outcome {
    let expected: Vec<u32> = marks(7, 40)
        .flat_map(|(.., mark)| [mark; PAGE_LEN])
        .collect();
    fan_out(Arc::new(marked(&pool(64), 7, 40)), &expected)
}
