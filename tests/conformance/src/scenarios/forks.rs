//! Rule F5: a forked child has copies of its parent's descriptors and mappings.

use anyhow::Result;
use rustix::process::{WaitOptions, waitpid};
use tensorway::{Address, Cause, Endpoint, Event, MemoryKind};

use crate::harness::{
    Held, KINDS, Outcome, Rank, Role, assert_same, fork, lost, noise, scenarios, soon,
};

scenarios! {
    2 => a_child_that_drops_the_endpoint_does_not_harm_its_parent,
    2 => a_child_that_uses_the_endpoint_is_refused_and_does_not_harm_its_parent,
    2 => a_child_cannot_listen_or_connect_through_its_parents_endpoint,
    2 => a_child_does_not_hide_its_parents_death,
    2 => a_child_does_not_hide_the_death_of_a_parent_that_has_not_spoken,
}

const LARGE: usize = 3 << 20;

/// Rank 0 forks with transfers pending in both directions and a listener open. All of them work
/// after the child has gone.
fn survive(role: &Role, child: fn(Rank) -> Outcome) -> Outcome {
    let mut rank = role.join()?;
    let (other, address) = (rank.other(), role.spare_address(0)?);
    let mut requests = Vec::new();
    if rank.is_last() {
        rank.freeze()?;
    }
    for kind in KINDS {
        requests.push(rank.post_send((other, 0), Held::noise(kind, 8, LARGE))?);
        requests.push(rank.post_receive((other, 0), Held::zeroed(kind, LARGE))?);
    }
    if rank.is_first() {
        rank.listen(&address)?;
        let id;
        (rank, id) = fork(rank, child);
        let (_, status) = waitpid(Some(id), WaitOptions::empty())?.unwrap();
        assert_eq!(status.exit_status(), Some(0));
        rank.thaw(1)?;
    }
    for request in requests {
        assert_same(&rank.finish(request)?.into_result()?.0, &noise(8, LARGE), 0);
    }
    if rank.is_last() {
        Endpoint::new(role.config())?.connect(&address)?;
    }
    rank.barrier()?;
    rank.close()
}

fn a_child_that_drops_the_endpoint_does_not_harm_its_parent(role: Role) -> Outcome {
    survive(&role, |rank| {
        drop(rank);
        // These must not land on the parent's buffers, which the child has just freed.
        let _fresh = [0, 1].map(|seed| Held::noise(MemoryKind::Mappable, seed, LARGE));
        Ok(())
    })
}

fn a_child_that_uses_the_endpoint_is_refused_and_does_not_harm_its_parent(role: Role) -> Outcome {
    survive(&role, |mut rank| {
        let other = rank.other();
        let error = lost(other, Cause::Forked);
        assert!(!rank.try_send((other, 0), b"child"));
        assert_eq!(rank.send((other, 0), b"child"), Err(error));
        assert_eq!(rank.receive(other, &mut [0]), Err(error));
        rank.disconnect(other)?;
        let _ = rank.endpoint.close();
        Ok(())
    })
}

fn a_child_cannot_listen_or_connect_through_its_parents_endpoint(role: Role) -> Outcome {
    survive(&role, |mut rank| {
        let address = Address::random();
        for error in [
            rank.listen(&address).unwrap_err(),
            rank.connect(&address).unwrap_err(),
        ] {
            assert!(error.to_string().contains("forked"), "{error}");
        }
        Ok(())
    })
}

/// Rank 1 forks a child that stays for as long as rank 0 does, and rank 0 kills the parent.
fn orphan_a_child(rank: Rank) -> Result<Rank> {
    if rank.is_first() {
        rank.await_frozen(1)?;
        return rank.kill(1).map(|()| rank);
    }
    let (rank, _) = fork(rank, |rank| {
        while std::fs::exists(rank.directory(0))? {
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Ok(())
    });
    rank.freeze().map(|()| rank)
}

fn a_child_does_not_hide_its_parents_death(role: Role) -> Outcome {
    let mut rank = orphan_a_child(role.join()?)?;
    let other = rank.other();
    assert_eq!(rank.wait_event(soon())?, Event::Lost(other, Cause::Died));
    Ok(())
}

/// The second job is never used, so over TCP it has no connection.
fn a_child_does_not_hide_the_death_of_a_parent_that_has_not_spoken(role: Role) -> Outcome {
    let (mut rank, mut config) = (role.join()?, role.config());
    config.wiring.connect_at_join = false;
    rank.barrier()?;
    let mut unused = Endpoint::join_as(&role.joining()?, config)?;
    orphan_a_child(rank)?;
    let other = unused.peer(1);
    let error = unused.receive_until(other, &mut [0], soon());
    assert_eq!(error, Err(lost(other, Cause::Died)));
    Ok(())
}
