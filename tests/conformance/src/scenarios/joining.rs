//! Who is let into a job, on the links that Tensorway connects by itself.

use std::time::Duration;

use tensorway::{BootstrapError, Endpoint, Event, Key, SetupError};

use crate::harness::{Outcome, Role, scenarios};

scenarios! {
    3 => a_missing_rank_is_named,
    2 => a_wrong_key_is_refused_and_named,
}

fn a_missing_rank_is_named(role: Role) -> Outcome {
    if role.member.rank() == 1 {
        return Ok(());
    }
    let mut config = role.config();
    // Where the link is emulated, so is the start of a process.
    config.connect_timeout = Duration::from_millis(500) * role.link.slowness.min(12) as u32;
    let error = Endpoint::join_as(&role.joining()?, config).unwrap_err();
    let SetupError::Bootstrap(BootstrapError::Missing { ranks, .. }) = &error else {
        panic!("{error}");
    };
    // On a loaded machine ranks 0 and 2 may miss each other too, and then only rank 0 knows all.
    let is_named = ranks.contains(&1) || *ranks == [0];
    assert!(is_named && !ranks.contains(&role.member.rank()), "{error}");
    assert!(error.to_string().contains(&format!("{ranks:?}")), "{error}");
    Ok(())
}

fn a_wrong_key_is_refused_and_named(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let address = role.spare_address(0)?;
    if rank.is_first() {
        rank.listen(&address)?;
    } else {
        let mut config = role.config();
        config.key = Some(Key::new("another")?);
        let error = Endpoint::new(config)?.connect(&address).unwrap_err();
        assert!(error.to_string().contains("different key"), "{error}");
    }
    rank.barrier()?;
    let other = rank.other();
    assert!(rank.peers().all(|peer| peer == other));
    assert!(!matches!(rank.next_event(), Some(Event::Joined(_))));
    rank.close()
}
